"""The stored stream of a background turn."""

from collections.abc import Sequence

from sessions_app import clock, codec
from sessions_app.models import EventBatch, Turn
from sessions_app.scopes import Owner


def append(owner: Owner, turn: Turn, first: int, frames: Sequence[bytes], *, ends: bool = False) -> None:
    """Store frames numbered from `first`, in place of any that are stored from there on."""
    batch = EventBatch(
        end_user_id=owner.id,
        turn_id=turn.id,
        first=first,
        last=first + len(frames) - 1,
        ended_at=clock.now() if ends else None,
    )
    batch.frames = codec.stored(owner, batch, "frames", b"".join(frames))
    EventBatch.objects.of(owner).filter(turn_id=turn.id, last__gte=first).delete()
    batch.save()


def after(owner: Owner, turn_id: int, sequence: int, limit: int | None = None) -> list[EventBatch]:
    """The batches that hold a frame numbered above `sequence`."""
    return list(
        EventBatch.objects.of(owner).filter(turn_id=turn_id, last__gt=sequence).order_by("last")[:limit]
    )


def exist(owner: Owner, turn_id: int) -> bool:
    return EventBatch.objects.of(owner).filter(turn_id=turn_id).exists()


def count(owner: Owner, turn_id: int) -> int:
    """How many frames are stored."""
    last = (
        EventBatch.objects.of(owner)
        .filter(turn_id=turn_id)
        .order_by("-last")
        .values_list("last", flat=True)
        .first()
    )
    return 0 if last is None else last + 1
