"""What became of one of the caller's approvals."""

from typing import Any

from django.db.models import QuerySet

from agenthost.agents.turn import Identity
from agenthost.protocol.errors import not_found
from agenthost.runtime import callers
from sessions_app.models import Approval, EndUser
from sessions_app.stores import approvals


def retrieve(identity: Identity, public_id: str) -> dict[str, Any]:
    if (user := callers.existing(identity)) is None or not public_id.isprintable():
        raise not_found("approval")
    own = Approval.objects.of(user.as_owner())
    visible = own.filter(is_question=False, item_deleted=False, session__deleted_at=None)
    if (row := with_turns(visible).filter(public_id=public_id).first()) is None:
        raise not_found("approval")
    return described(user, row)


def with_turns(rows: QuerySet[Approval], *more: str) -> QuerySet[Approval]:
    """Loads only what `described` reads, and `more`."""
    own = ("public_id", "is_question", "tool", "needs_reviewer", "status", "decider", "unused")
    of_turns = ("turn__response_id", "decided_by__response_id", "decided_by__deleted_at")
    return rows.select_related("turn", "decided_by").only(*own, "created_at", "decided_at", *of_turns, *more)


def described(user: EndUser, row: Approval) -> dict[str, Any]:
    """It does not name the reviewer, or give their reason."""
    is_overdue, after = row.is_overdue(user.tenant.approval_seconds), row.decided_by
    return {
        "id": row.public_id,
        "tool": approvals.tool_of(user.as_owner(), row),
        "needs_reviewer": row.needs_reviewer,
        "status": Approval.Status.EXPIRED if is_overdue else row.status,
        "decider": Approval.Decider.EXPIRY if is_overdue else row.decider or None,
        "created_at": row.created_at,
        "decided_at": row.decided_at,
        "response_id": row.turn.response_id,
        "next_response_id": after.response_id if after and not after.deleted_at else None,
        "awaits_turn": row.unused,
    }
