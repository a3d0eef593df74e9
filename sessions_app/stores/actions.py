"""The action record: one row for each call of a server-run tool."""

from dataclasses import asdict, dataclass

from django.db.models import Case, Exists, F, OuterRef, QuerySet, Value, When

from sessions_app import clock
from sessions_app.models import Action, AuditEntry, Turn
from sessions_app.models.actions import MAX_NAME
from sessions_app.scopes import Owner
from sessions_app.sql import rows

RUNNING = "running"


@dataclass(frozen=True, kw_only=True)
class Call:
    """The columns that a run supplies."""

    uid: str
    agent_version: str
    server_label: str
    tool: str
    approval_id: str
    repeatable: bool


def storable(name: str) -> str:
    """A tool's or a server's name, as a column can hold it."""
    return "".join(filter(str.isprintable, name[:MAX_NAME]))


def has_unrepeatable(owner: Owner, turn_id: int) -> bool:
    """Whether this turn has started a tool that a retry must not run again."""
    return Action.objects.of(owner).filter(turn_id=turn_id, repeatable=False).exists()


def has_unapproved(owner: Owner, turn_id: int) -> bool:
    """The same, but for the tools that an approval lets run only once."""
    return Action.objects.of(owner).filter(turn_id=turn_id, repeatable=False, approval_id="").exists()


def has_any(owner: Owner, turn_id: int) -> bool:
    return Action.objects.of(owner).filter(turn_id=turn_id).exists()


def start(owner: Owner, turn: Turn, call: Call) -> None:
    rows.insert(_new(owner, turn, call))


def finish(owner: Owner, turn: Turn, call: Call, outcome: str) -> None:
    """Close an action, or add one that was not announced. Needs the owner's lock, and no lease."""
    ending = {"outcome": outcome, "finished_at": clock.now()}
    if not _row(owner, turn, call).update(**ending) and not _is_erased(owner, turn):
        row = _new(owner, turn, call)
        row.outcome, row.finished_at = outcome, row.started_at
        rows.insert(row)


def withdraw(owner: Owner, turn: Turn, call: Call) -> None:
    """Only for a call that certainly has not run."""
    _row(owner, turn, call).delete()


def with_state(actions: QuerySet[Action], their_turns: QuerySet[Turn]) -> QuerySet[Action]:
    """Adds `state`: the outcome, or RUNNING while the attempt that started the tool may still learn it."""
    alive = their_turns.filter(
        id=OuterRef("turn_id"), lease=OuterRef("lease"), status=Turn.Status.IN_PROGRESS
    )
    running = When(Exists(alive), finished_at=None, then=Value(RUNNING))
    return actions.annotate(state=Case(running, default=F("outcome")))


def _row(owner: Owner, turn: Turn, call: Call) -> QuerySet[Action]:
    return Action.objects.of(owner).filter(turn_id=turn.id, uid=call.uid)


def _new(owner: Owner, turn: Turn, call: Call) -> Action:
    return Action(
        end_user_id=owner.id,
        tenant_id=owner.tenant_id,
        session_id=turn.session_id,
        turn_id=turn.id,
        lease=turn.lease,
        response_id=turn.response_id,
        agent=turn.session.agent,
        **asdict(call),
    )


def _is_erased(owner: Owner, turn: Turn) -> bool:
    """A tool may end after its session is gone. Only the audit log tells an erasure from a deletion."""
    if Turn.objects.of(owner).filter(id=turn.id).exists():
        return False
    erasures = AuditEntry.objects.filter(subject=owner.id, action="erase.session")
    return erasures.filter(details__session=turn.session_id).exists()
