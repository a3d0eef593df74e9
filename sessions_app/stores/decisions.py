"""Every change of an approval's status, with its webhook and its audit entry. Each needs the owner's lock.

Each also locks the audit chain, so it comes last in its transaction.
"""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sessions_app import audit, clock
from sessions_app.models import Approval, Turn
from sessions_app.scopes import Owner
from sessions_app.stores import approvals, usage, webhooks

Status, Decider = Approval.Status, Approval.Decider


class Verdict(NamedTuple):
    row: Approval
    status: str
    decider: str
    # A reviewer's.
    name: str = ""


def announce(owner: Owner, rows: Sequence[Approval]) -> None:
    """That these were asked for."""
    for row in rows:
        if not row.is_question:
            webhooks.emit(owner, "approval.requested", row.public_id)
    for row in rows:
        if row.needs_reviewer:
            record(owner, row, "requested")


def decide(
    owner: Owner,
    verdicts: Sequence[Verdict],
    *,
    turn: Turn | None = None,
    actor: str = "",
    reason: str = "",
    at: datetime | None = None,
) -> bool:
    """Close pending approvals, for the `turn` that acts on them. False if any was no longer pending.

    `at` is the time of a decision that is repeated after a restore, which nothing acts on again.
    """
    for row, status, decider, name in verdicts:
        is_unused = decider == Decider.REVIEWER and not at
        values: dict[str, Any] = {"status": status, "decider": decider, "decider_name": name}
        values |= {"tool": approvals.tool_of(owner, row), "decided_at": at or clock.now()}
        if turn and status != Status.EXPIRED:
            values["decided_by_id"] = turn.id
        if is_unused:
            values |= {"unused": True, "due_at": clock.now()}
        elif not (turn and status == Status.APPROVED):  # That one may yet be released.
            values["asker"] = b""
        if not Approval.objects.of(owner).filter(id=row.id, decided_at=None).update(**values):
            return False
        vars(row).update(values)
    for row, status, decider, _ in () if at else verdicts:
        if status == Status.DENIED and decider != Decider.MESSAGE:
            usage.count(owner, row.session.agent, denials=1)
        if not row.is_question:
            webhooks.emit(owner, "approval.decided", row.public_id)
    for row, status, decider, _ in verdicts:
        event = "superseded" if (status, decider) == (Status.DENIED, Decider.MESSAGE) else status
        own_actor = audit.END_USER if decider == Decider.USER else audit.SYSTEM
        # A repeated decision's entry has the time of the restore.
        made = at.isoformat(timespec="seconds") if at else ""
        record(owner, row, event, actor=actor or own_actor, reason=reason, decided_at=made)
    return True


def close(owner: Owner, rows: Iterable[Approval], decider: str) -> None:
    """End these unsettled approvals, since their paused run is gone."""
    rows = list(rows)
    status = Status.EXPIRED if decider == Decider.EXPIRY else Status.ABANDONED
    unused = [row for row in rows if row.unused]
    decide(owner, [Verdict(row, status, decider) for row in rows if not row.decided_at])
    drop(owner, unused, decider)


def close_all(owner: Owner, decider: str, **which: Any) -> None:
    close(
        owner,
        approvals.unsettled(owner).filter(**which).select_related("session").defer("item", "ref"),
        decider,
    )


def drop(owner: Owner, rows: Sequence[Approval], cause: str) -> None:
    """Give up reviewers' decisions that no turn has taken. Their tools never run."""
    _update(owner, rows, unused=False, due_at=None, asker=b"", not_run=True)
    for row in rows:
        if row.status == Status.APPROVED:
            record(owner, row, "not_run", cause=cause)


def take(owner: Owner, turn: Turn, rows: Sequence[Approval], *, by_host: bool = False) -> None:
    """Give reviewers' decisions to the turn that acts on them. For a queued one, `note_start` follows."""
    _update(owner, rows, unused=False, due_at=None, decided_by_id=turn.id, continued_by_host=by_host)
    for row in () if turn.background else rows:
        if row.status == Status.APPROVED:
            record(owner, row, "used")


def give_back(owner: Owner, turn: Turn, public_ids: Collection[str]) -> list[Approval]:
    """Make decisions due again that the host gave to this turn, which certainly has not acted on them."""
    taken = Approval.objects.of(owner).filter(
        public_id__in=public_ids, decided_by_id=turn.id, decided_by__lease=turn.lease, continued_by_host=True
    )
    rows = list(taken.select_related("session"))
    _update(owner, rows, unused=True, due_at=clock.now(), decided_by_id=None, continued_by_host=False)
    return rows


def note_start(owner: Owner, public_ids: Collection[str]) -> None:
    """Audit that a queued turn now uses its claims, or a backup from before would run it again."""
    for row in approvals.by_ids(owner, public_ids).values():
        record(owner, row, "used")


def release(owner: Owner, turn: Turn, public_ids: Collection[str]) -> None:
    """Make approvals that `turn` claimed pending again. Only for calls that certainly have not run."""
    claimed = Approval.objects.of(owner).filter(
        decided_by_id=turn.id, decided_by__lease=turn.lease, status=Status.APPROVED, result=b""
    )
    rows = list(claimed.filter(public_id__in=public_ids).select_related("session"))
    pending = {"status": Status.PENDING, "decided_by_id": None, "decided_at": None}
    _update(owner, rows, **pending, decider="", decider_name="", continued_by_host=False)
    for row in rows:
        if row.needs_reviewer:
            webhooks.emit(owner, "approval.requested", row.public_id)
    for row in rows:
        record(owner, row, "released")


def record(
    owner: Owner, row: Approval, event: str, *, actor: str = audit.SYSTEM, reason: str = "", **more: str
) -> None:
    """It names the turn by its row, since a response's id must not outlast its user."""
    version = Turn.objects.of(owner).filter(id=row.turn_id).values_list("agent_version", flat=True).first()
    about: dict[str, Any] = {
        "approval": row.public_id,
        "session": row.session_id,
        "turn": row.turn_id,
        "agent": row.session.agent,
        "agent_version": version,
        "tool": row.tool,
        "decider": row.decider,
        "reviewer": row.decider_name,
    }
    details = {key: value for key, value in (about | more).items() if value}
    audit.record(
        f"approval.{event}", actor=actor, tenant=owner.tenant, subject=owner.id, reason=reason, **details
    )


def _update(owner: Owner, rows: Sequence[Approval], **values: Any) -> None:
    if rows:
        Approval.objects.of(owner).filter(id__in=[row.id for row in rows]).update(**values)
    for row in rows:
        vars(row).update(values)
