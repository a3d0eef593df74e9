"""A response's steps, as they are stored."""

from sessions_app.models import Turn, TurnSteps
from sessions_app.scopes import across_users
from sessions_app.stores import steps
from tests.support.database import rows
from tests.support.servers import wait_until


def attempts(response):
    with across_users():
        found = TurnSteps.objects.filter(turn__response_id=response["id"]).order_by("id")
        return [steps.opened(row.end_user.as_owner(), row, row.turn.session_id) for row in found]


def record(response):
    """A turn that was ended from outside gets its steps a moment later."""
    [only] = wait_until(lambda: attempts(response), what="the steps")
    return only


def outline(response):
    return [(step["kind"], step["name"], step["outcome"]) for step in record(response)["steps"]]


def errors(response):
    return [step["error"] for step in record(response)["steps"] if "error" in step]


def page_of(response):
    [turn] = rows(Turn, response_id=response["id"])
    return f"/admin/sessions/{turn.session_id}/turns/{turn.id}/"
