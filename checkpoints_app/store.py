"""Saving and loading checkpoints. Nothing here deletes one."""

from checkpoints_app.deltas import Payload
from checkpoints_app.models import Checkpoint
from sessions_app import budget, clock, codec
from sessions_app.models import Turn
from sessions_app.scopes import Owner
from sessions_app.sql import turn_path
from sessions_app.sql.rows import insert

# A small difference from a large payload is mostly the headers of its blocks, which compress again.
_COMPRESS_UP_TO = 2**17


def save(owner: Owner, turn: Turn, payload: Payload, parent: Payload | None, label: str = "") -> int:
    """Store a prepared payload, and return its position. Needs the run's lease."""
    row = Checkpoint(
        end_user_id=owner.id,
        session_id=turn.session_id,
        turn_id=turn.id,
        position=turn_path.next_checkpoint_position(owner, turn.session_id, clock.now()),
        parent=parent.position if parent else None,
        version=payload.version,
        bases=[base.position for base in payload.bases],
        codec=payload.codec,
        size=payload.size,
    )
    row.label = codec.stored(owner, row, "label", label.encode())
    again = payload.base is not None and len(payload.stored) <= _COMPRESS_UP_TO
    row.payload = codec.encode(owner, row.place("payload"), payload.stored, compress=again)
    row.stored_size = len(row.payload)
    insert(row)
    return row.position


def load(owner: Owner, session_id: int, position: int | None, *, is_branch: bool = False) -> Payload | None:
    """The checkpoint at `position`. Raises Tampered if it or a base is altered, moved or missing."""
    if position is None:
        return None
    rows = Checkpoint.objects.of(owner).filter(session_id=session_id)
    wanted = rows.filter(position=position).first()
    if wanted is None:
        raise codec.Tampered
    budget.need(wanted.size)
    bases = list(rows.filter(position__in=wanted.bases).order_by("position"))
    if len(bases) != len(wanted.bases):
        raise codec.Tampered
    payload = None
    for row in (*bases, wanted):
        payload = Payload(
            position=row.position,
            version=row.version,
            codec=row.codec,
            size=row.size,
            stored=codec.decode(owner, row.place("payload"), row.payload),
            base=payload,
            is_branch=is_branch,
        )
    return payload


def newest_of(owner: Owner, turn: Turn) -> int | None:
    """The position of the last checkpoint that this turn wrote."""
    written = Checkpoint.objects.of(owner).filter(turn_id=turn.id)
    return written.order_by("-position").values_list("position", flat=True).first()
