"""A reviewer's part, and what a user sees of it."""

from datetime import timedelta

import pytest
from django.db.models import F

from agenthost.governance import approvals, policy
from agenthost.governance.errors import Refused
from sessions_app.models import Approval, AuditEntry, EndUser, Tenant
from sessions_app.scopes import across_users
from tests.support.database import change, rows
from tests.support.servers import wait_until

WAITS, USED = (400, "approval_awaits_reviewer"), (400, "approval_already_used")


def refused(*arguments, **options):
    with pytest.raises(Refused) as caught:
        review(*arguments, **options)
    return caught.value.code


def owner():
    with across_users():
        return EndUser.objects.get().as_owner()


def waiting():
    """The ids of the pending approvals, oldest first."""
    return [row.public_id for row in rows(Approval, decided_at=None)]


def review(public_id, approve=True, reviewer="", tenant="default"):
    row = approvals.find(Tenant.objects.get(name=tenant), public_id)
    return approvals.decide(row, approve, actor="operator:rita", reason="Checked it", reviewer=reviewer)


def continued(caller, public_id):
    """The response with which the host went on, once it has ended."""
    found = wait_until(
        lambda: caller.get(f"/approvals/{public_id}")["next_response_id"], what="the next turn"
    )
    return caller.wait({"id": found})


def make_overdue():
    policy.change(Tenant.objects.get(name="default"), {"approval_seconds": 600}, actor="test")
    change(Approval, {"created_at": F("created_at") - timedelta(seconds=601)})


def decisions_logged():
    """The action, actor and decider of each audit entry about an approval, but for its request and use."""
    entries = AuditEntry.objects.filter(action__startswith="approval.").order_by("id")
    return [
        (entry.action.removeprefix("approval."), entry.actor, entry.details.get("decider"))
        for entry in entries.exclude(action__in=["approval.requested", "approval.used"])
    ]
