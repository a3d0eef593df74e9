"""Saving and loading checkpoints. Nothing here deletes one."""

from dataclasses import dataclass
from functools import cached_property

from django.utils import timezone

from checkpoints_app import deltas
from checkpoints_app.models import Checkpoint
from sessions_app import budget, seals, sql
from sessions_app.models import Session, Turn
from sessions_app.scopes import Owner
from sessions_app.stores import sessions, turns


@dataclass(kw_only=True, eq=False)
class Payload:
    """A checkpoint in memory, linked to those that it is a difference from. Its seal has been checked."""

    position: int = 0
    version: int
    codec: str
    stored: bytes
    base: "Payload | None"

    @cached_property
    def data(self) -> bytes:
        return deltas.decompress(self.stored, self.base.data if self.base else b"")

    @property
    def bases(self) -> list["Payload"]:
        return [*self.base.bases, self.base] if self.base else []


def prepare(latest: Payload | None, codec: str, data: bytes) -> Payload:
    """The payload that follows `latest`. This is the costly part of a save, and needs no transaction."""
    version, base = 0, None
    if latest and latest.codec == codec and len(data) >= deltas.SMALL:
        version = latest.version + 1
        base = [*latest.bases, latest][deltas.bases_needed(version) - 1]
    stored = deltas.compress(data, base.data if base else b"")
    payload = Payload(version=version, codec=codec, stored=stored, base=base)
    payload.data = data
    return payload


def save(owner: Owner, turn: Turn, payload: Payload, parent: Payload | None, label: str) -> int:
    """Store a prepared payload under the run's lease, and return its position."""
    turns.hold(owner, turn)
    row = Checkpoint(
        end_user_id=owner.id,
        session_id=turn.session_id,
        turn_id=turn.id,
        position=sql.next_checkpoint_position(owner, turn.session_id, timezone.now()),
        parent=parent.position if parent else None,
        version=payload.version,
        bases=[base.position for base in payload.bases],
        codec=payload.codec,
        label=label,
        size=len(payload.data),
        stored_size=len(payload.stored) + seals.SIZE,
    )
    row.payload = seals.seal(_place(owner, turn.session, row), payload.stored)
    sql.insert(row)
    return row.position


def load(owner: Owner, session: Session, position: int | None) -> Payload | None:
    """The checkpoint at `position`. Raises BrokenSeal if it or a base is altered, moved or missing."""
    if position is None:
        return None
    rows = Checkpoint.objects.of(owner).filter(session_id=session.id)
    wanted = rows.filter(position=position).first()
    if wanted is None:
        raise seals.BrokenSeal
    budget.need(wanted.size)
    stored = seals.unseal(_place(owner, session, wanted), wanted.payload)
    bases = list(rows.filter(position__in=wanted.bases).order_by("position"))
    if len(bases) != len(wanted.bases):
        raise seals.BrokenSeal
    base = None
    for row in bases:
        base = _payload(row, seals.unseal(_place(owner, session, row), row.payload), base)
    return _payload(wanted, stored, base)


def newest_of(owner: Owner, turn: Turn) -> int | None:
    """The position of the last checkpoint that this turn wrote."""
    written = Checkpoint.objects.of(owner).filter(turn_id=turn.id)
    return written.order_by("-position").values_list("position", flat=True).first()


def _payload(row: Checkpoint, stored: bytes, base: Payload | None) -> Payload:
    return Payload(position=row.position, version=row.version, codec=row.codec, stored=stored, base=base)


def _place(owner: Owner, session: Session, row: Checkpoint) -> seals.Place:
    return sessions.place(owner, session, "checkpoint", row.position, row.version, row.codec, str(row.bases))
