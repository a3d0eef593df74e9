"""Which of a session's checkpoints can still be reached, and why."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from checkpoints_app.models import Checkpoint
from sessions_app.models import Session, Turn
from sessions_app.scopes import Owner
from sessions_app.stores import approvals

ENDS_A_TURN = "A stored turn ends on it"
RUNNING = "A running turn needs it"
BASE = "A kept checkpoint is stored as a difference from it"
HELD = "Its user is under legal hold"
_TURN_COLUMNS = (
    *("parent_id", "checkpoint", "state_checkpoint", "lease_expires_at"),
    *("deleted_at", "expired", "kept", "ran"),
)


class Entry(NamedTuple):
    """A checkpoint without its payload."""

    id: int
    position: int
    turn_id: int
    bases: list[int]
    stored_size: int
    created_at: datetime


@dataclass(frozen=True)
class Survey:
    entries: list[Entry]
    # By position. A checkpoint that is not here is obsolete.
    reasons: dict[int, str]
    # Turns that the tenant's `resumable_turns` no longer covers.
    expiring: list[int]


def survey(
    owner: Owner,
    session: Session,
    *,
    held: bool,
    resumable_turns: int | None,
    among: Collection[int] | None = None,
) -> Survey:
    """`among` limits it to some turns, for a display under `across_users()`. Pruning needs them all."""
    # Given both a user and turns, SQLite would walk all of the user's checkpoints.
    rows = (Checkpoint.objects.of(owner) if among is None else Checkpoint.objects.all()).order_by("position")
    rows = rows.filter(session_id=session.id) if among is None else rows.filter(turn_id__in=among)
    entries = [Entry(*row) for row in rows.values_list(*Entry._fields)]
    stored = Turn.objects.of(owner).filter(stored=True).only(*_TURN_COLUMNS).order_by("id")
    turns = list(stored.filter(session_id=session.id) if among is None else stored.filter(id__in=among))
    return _judged(owner, session, entries, turns, held, resumable_turns)


def surveys(sessions: Collection[Session]) -> dict[Session, Survey]:
    """Of several users' sessions, each loaded with its user and tenant. Needs `across_users()`."""
    entries, turns, ids = defaultdict(list), defaultdict(list), [session.id for session in sessions]
    rows = Checkpoint.objects.filter(session_id__in=ids).order_by("session_id", "position")
    for row in rows.values_list("session_id", *Entry._fields):
        entries[row[0]].append(Entry._make(row[1:]))
    stored = Turn.objects.filter(session_id__in=ids, stored=True).only("session_id", *_TURN_COLUMNS)
    for turn in stored.order_by("session_id", "id"):
        turns[turn.session_id].append(turn)
    found = {}
    for session in sessions:
        user = session.end_user
        policy = (user.held_since is not None, user.tenant.resumable_turns)
        found[session] = _judged(user.as_owner(), session, entries[session.id], turns[session.id], *policy)
    return found


def _judged(
    owner: Owner,
    session: Session,
    entries: list[Entry],
    turns: list[Turn],
    held: bool,
    resumable_turns: int | None,
) -> Survey:
    expiring = (
        _beyond_policy(owner, session, turns, resumable_turns) if resumable_turns and not held else set()
    )
    running = {turn.id for turn in turns if not turn.ended}

    reasons = {entry.position: RUNNING for entry in entries if entry.turn_id in running}
    for turn in turns:
        # A conversation goes on from its head even when that response was deleted.
        reachable = turn.deleted_at is None or turn.id == session.head_id
        for position in filter(None, (turn.checkpoint, turn.state_checkpoint)):
            if turn.id in running:
                reasons.setdefault(position, RUNNING)
            elif reachable and turn.id not in expiring:
                reasons[position] = ENDS_A_TURN
    for entry in [entry for entry in entries if entry.position in reasons]:
        for base in entry.bases:
            reasons.setdefault(base, BASE)
    if held:
        reasons = {entry.position: reasons.get(entry.position, HELD) for entry in entries}
    return Survey(entries, reasons, sorted(expiring))


def _beyond_policy(owner: Owner, session: Session, turns: list[Turn], keep: int) -> set[int]:
    """Old turns that are neither the tip of a branch nor paused."""
    kept = [turn for turn in turns if turn.kept and turn.deleted_at is None]
    if len(kept) <= keep:
        return set()
    continued = {turn.parent_id for turn in turns if turn.kept and turn.deleted_at is None}
    tips = {turn.id for turn in kept} - continued
    paused = approvals.unsettled(owner).filter(session_id=session.id).values_list("open_at_id", flat=True)
    spared = tips | set(paused) | {session.head_id}
    old = (turn for turn in turns if turn.id < kept[-keep].id and turn.ended and not turn.expired)
    return {turn.id for turn in old} - spared
