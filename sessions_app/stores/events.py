"""The stored stream of a background turn."""

from collections.abc import Sequence

from django.utils import timezone

from sessions_app.models import EventBatch, Turn
from sessions_app.scopes import Owner


def append(owner: Owner, turn: Turn, first: int, frames: Sequence[bytes], *, ends: bool = False) -> None:
    """Store frames numbered from `first`. Repeating a batch whose commit was in doubt does nothing."""
    batch = EventBatch(
        end_user_id=owner.id,
        turn_id=turn.id,
        first=first,
        last=first + len(frames) - 1,
        frames=b"".join(frames),
        ended_at=timezone.now() if ends else None,
    )
    EventBatch.objects.of(owner).bulk_create([batch], ignore_conflicts=True)


def after(owner: Owner, turn_id: int, sequence: int, limit: int | None = None) -> list[EventBatch]:
    """The batches that hold a frame numbered above `sequence`."""
    return list(
        EventBatch.objects.of(owner).filter(turn_id=turn_id, last__gt=sequence).order_by("last")[:limit]
    )


def exist(owner: Owner, turn_id: int) -> bool:
    return EventBatch.objects.of(owner).filter(turn_id=turn_id).exists()
