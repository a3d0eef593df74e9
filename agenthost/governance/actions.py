"""The action record, as operators read it."""

from collections.abc import Iterator
from typing import Any

from django.db.models import F, QuerySet

from sessions_app.conf import conf
from sessions_app.models import Action, Turn
from sessions_app.scopes import across_users
from sessions_app.stores.actions import with_state


def recorded(**whose: Any) -> QuerySet[Action]:
    """Newest first, with what `describe` needs. Evaluate it inside `across_users()`."""
    with across_users():
        rows = with_state(Action.objects.filter(**whose), Turn.objects.all())
    return rows.annotate(user_id=F("end_user__user_id")).order_by("-id")


def describe(row: Any) -> dict[str, Any]:
    return {
        "id": row.id,
        "object": "action",
        "user": row.user_id or None,
        "agent": row.agent,
        "agent_version": row.agent_version,
        "session": row.session_id,
        "response_id": row.response_id,
        "server_label": row.server_label,
        "tool": row.tool,
        "approval_id": row.approval_id or None,
        "repeatable": row.repeatable,
        "outcome": row.state,
        "started_at": row.started_at,
        "finished_at": row.finished_at,
    }


def described(rows: QuerySet[Action]) -> Iterator[dict[str, Any]]:
    """Each of `recorded`'s rows, holding no transaction between pages."""
    rest = rows
    while True:
        with across_users():
            page = list(rest[: conf().batch_size])
        yield from map(describe, page)
        if len(page) < conf().batch_size:
            return
        rest = rows.filter(id__lt=page[-1].id)
