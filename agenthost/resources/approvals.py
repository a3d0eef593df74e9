"""What became of one of the caller's approvals."""

from typing import Any

from agenthost.agents.turn import Identity
from agenthost.protocol.errors import not_found
from agenthost.runtime import callers
from sessions_app.models import Approval
from sessions_app.stores import approvals


def retrieve(identity: Identity, public_id: str) -> dict[str, Any]:
    """It does not name the reviewer, or give their reason."""
    if (user := callers.existing(identity)) is None or not public_id.isprintable():
        raise not_found("approval")
    own = Approval.objects.of(owner := user.as_owner()).select_related("turn", "decided_by")
    visible = own.filter(is_question=False, item_deleted=False, session__deleted_at=None)
    wanted = ("tool", "needs_reviewer", "status", "decider", "created_at", "decided_at", "unused")
    columns = visible.only(*wanted, "turn__response_id", "decided_by__response_id", "decided_by__deleted_at")
    if (row := columns.filter(public_id=public_id).first()) is None:
        raise not_found("approval")
    is_overdue, after = row.is_overdue(user.tenant.approval_seconds), row.decided_by
    return {
        "id": public_id,
        "tool": approvals.tool_of(owner, row),
        "needs_reviewer": row.needs_reviewer,
        "status": Approval.Status.EXPIRED if is_overdue else row.status,
        "decider": Approval.Decider.EXPIRY if is_overdue else row.decider or None,
        "created_at": row.created_at,
        "decided_at": row.decided_at,
        "response_id": row.turn.response_id,
        "next_response_id": after.response_id if after and not after.deleted_at else None,
        "awaits_turn": row.unused,
    }
