"""The stored stream of a background turn."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

import msgspec

from sessions_app import clock, codec
from sessions_app.conf import conf
from sessions_app.models import EventBatch, Turn
from sessions_app.scopes import Owner


def append(owner: Owner, turn: Turn, events: Sequence[dict[str, Any]], *, ends: bool = False) -> None:
    """Store consecutive events, in place of any that are stored under their numbers or later ones."""
    batch = EventBatch(
        end_user_id=owner.id,
        turn_id=turn.id,
        first=events[0]["sequence_number"],
        last=events[-1]["sequence_number"],
        ended_at=clock.now() if ends else None,
    )
    encoded = msgspec.json.encode(events, enc_hook=str.__str__)  # An agent's text may be of a subclass.
    batch.events = codec.stored(owner, batch, "events", encoded)
    EventBatch.objects.of(owner).filter(turn_id=turn.id, last__gte=batch.first).delete()
    batch.save()


def opened(owner: Owner, batch: EventBatch) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = msgspec.json.decode(
        codec.decode(owner, batch.place("events"), batch.events)
    )
    return found


def read_all(owner: Owner, turn_id: int) -> list[dict[str, Any]]:
    return [event for batch in after(owner, turn_id, -1) for event in opened(owner, batch)]


def after(owner: Owner, turn_id: int, sequence: int, limit: int | None = None) -> list[EventBatch]:
    """The batches that hold an event numbered above `sequence`."""
    return list(
        EventBatch.objects.of(owner).filter(turn_id=turn_id, last__gt=sequence).order_by("last")[:limit]
    )


def exist(owner: Owner, turn_id: int) -> bool:
    return EventBatch.objects.of(owner).filter(turn_id=turn_id).exists()


def expiry_cutoff() -> datetime:
    """The events of a stream that ended by then can no longer be replayed."""
    return clock.now() - timedelta(seconds=conf().event_seconds)


def can_replay(owner: Owner, turn_id: int) -> bool:
    """Time decides and not pruning, or a user could tell from their old streams that they are held."""
    batches = EventBatch.objects.of(owner).filter(turn_id=turn_id).order_by("-last")
    newest = batches.values_list("ended_at").first()
    return newest is not None and (newest[0] is None or newest[0] > expiry_cutoff())


def count(owner: Owner, turn_id: int) -> int:
    """How many events are stored."""
    last = (
        EventBatch.objects.of(owner)
        .filter(turn_id=turn_id)
        .order_by("-last")
        .values_list("last", flat=True)
        .first()
    )
    return 0 if last is None else last + 1
