"""The turns with which the host went on after a reviewer's decision, of which a client may know nothing."""

from django.db.models import Q, QuerySet

from agenthost.runtime import pause_errors
from sessions_app.models import Approval, Item, Turn
from sessions_app.scopes import Owner
from sessions_app.stores import approvals, turns


def follow(owner: Owner, turn: Turn | None) -> Turn | None:
    """Where a request goes on that names `turn`. A branch from the pause would lose the agent's state."""
    while turn and turn.open_approvals:
        # Items that were posted to a conversation may lie between the two.
        is_next = Q(decided_by__parent_id=turn.id) | Q(open_at_id=turn.id, decided_by__parent__ran=False)
        rows = _continued(owner).filter(is_next, public_id__in=turn.open_approvals, decided_by_id__gt=turn.id)
        if running := rows.filter(decided_by__lease_expires_at__isnull=False).first():
            raise pause_errors.being_continued(running)
        kept = rows.filter(decided_by__kept=True, decided_by__deleted_at=None)
        if (next_id := kept.order_by("decided_by_id").values_list("decided_by_id", flat=True).last()) is None:
            break
        turn = turns.by_id(owner, next_id)
    return turn


def awaiting_reviewer(owner: Owner, decided: Approval) -> list[Approval]:
    """What the host's own turns have asked a reviewer since this decision."""
    last = follow(owner, turns.by_id(owner, decided.open_at_id or 0))
    open_there = approvals.by_ids(owner, (last and last.open_approvals) or ()).values()
    return [row for row in open_there if row.needs_reviewer and not row.decided_at]


def item_ids(owner: Owner, session_id: int) -> set[str]:
    its_turns = _continued(owner).filter(session_id=session_id).values("decided_by_id")
    return set(Item.objects.of(owner).filter(turn_id__in=its_turns).values_list("public_id", flat=True))


def _continued(owner: Owner) -> QuerySet[Approval]:
    return Approval.objects.of(owner).filter(continued_by_host=True)
