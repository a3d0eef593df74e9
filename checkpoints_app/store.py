"""Saving and loading checkpoints. Nothing here deletes one."""

from checkpoints_app.deltas import Payload
from checkpoints_app.models import Checkpoint
from sessions_app import budget, codec
from sessions_app.cursors import fetch
from sessions_app.models import Turn
from sessions_app.scopes import Owner
from sessions_app.sql import rows, turn_path

# A small difference from a large payload is mostly the headers of its blocks, which compress again.
_COMPRESS_UP_TO = 2**17


def save(owner: Owner, turn: Turn, payload: Payload, label: str = "") -> int:
    """Store a prepared payload, and return its position. Needs the run's lease."""
    row = rows.unsaved(Checkpoint)
    row.end_user_id, row.session_id, row.turn_id = owner.id, turn.session_id, turn.id
    row.position = turn_path.next_checkpoint_position(owner, turn.session_id, row.created_at)
    row.bases = [base.position for base in payload.bases]
    row.parent = payload.parent or (row.bases[-1] if row.bases else None)
    row.version, row.codec, row.size = payload.version, payload.codec, payload.size
    row.label = codec.stored(owner, row, "label", label.encode())
    again = payload.base is not None and len(payload.stored) <= _COMPRESS_UP_TO
    row.payload = codec.encode(owner, row.place("payload"), payload.stored, compress=again)
    row.stored_size = len(row.payload)
    rows.insert_without_id(row)
    return row.position


def position_of(owner: Owner, turn: Turn, payload: Payload | None) -> int | None:
    """Stores it first, if it is not stored yet. Needs the run's lease."""
    return (payload.position or save(owner, turn, payload)) if payload else None


def load(owner: Owner, session_id: int, position: int | None, *, is_branch: bool = False) -> Payload | None:
    """The checkpoint at `position`. Raises Tampered if it or a base is altered, moved or missing."""
    if position is None:
        return None
    wanted = next(iter(_at(owner, session_id, [position])), None)
    if wanted is None:
        raise codec.Tampered
    budget.need(wanted.size)
    bases = _at(owner, session_id, wanted.bases) if wanted.bases else []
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


def _at(owner: Owner, session_id: int, positions: list[int]) -> list[Checkpoint]:
    """In SQL, since every turn of a framework's agent runs it twice."""
    found = fetch(
        f"SELECT {rows.columns(Checkpoint, 'c')} FROM checkpoints_app_checkpoint c WHERE end_user_id = %s"
        f" AND session_id = %s AND position IN ({', '.join(['%s'] * len(positions))}) ORDER BY position",
        *(owner.id, session_id, *positions),
        binary=True,
    )
    return [rows.instance(Checkpoint, one) for one in found]


def newest_of(owner: Owner, turn: Turn) -> int | None:
    """The position of the last checkpoint that this turn wrote."""
    written = Checkpoint.objects.of(owner).filter(turn_id=turn.id)
    return written.order_by("-position").values_list("position", flat=True).first()
