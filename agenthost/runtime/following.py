"""Streams a background turn from the database, on any instance. Followers share one poll."""

import asyncio
import contextvars
from collections import defaultdict
from collections.abc import AsyncGenerator, Collection
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakKeyDictionary

from django.db.models import OuterRef, Subquery

from agenthost.protocol.events import DONE, HEARTBEAT, frame, split_frames
from agenthost.runtime import failures, refusals
from sessions_app import budget, codec, db
from sessions_app.conf import conf
from sessions_app.models import EventBatch, Turn
from sessions_app.scopes import Owner, across_users, enter
from sessions_app.stores import events, turns

POLL_SECONDS = 0.05
BATCHES_PER_READ = 16


class Batch(NamedTuple):
    first: int
    last: int
    frames: bytes
    ends: bool


async def follow(owner: Owner, turn_id: int, after: int) -> AsyncGenerator[bytes, None]:
    """Every frame numbered above `after`, to the end of the stream."""
    poll = _polls.setdefault(asyncio.get_running_loop(), _Poll())
    while True:
        try:
            batches, ended = await db.read(_read, owner, turn_id, after)
        except (db.DatabaseUnavailable, budget.OverLimit, budget.ProcessFull):
            batches, ended = [], False
            await asyncio.sleep(1)
        except codec.Tampered:
            await refusals.record_mismatch(owner)
            yield _error(after, refusals.MISMATCH, failures.TAMPERED.message)
            return
        if batches is None:
            yield _error(after, "not_found", "This stream was deleted or has expired.")
            return
        for batch in batches:
            frames = batch.frames
            yield frames if batch.first > after else b"".join(split_frames(frames)[after + 1 - batch.first :])
            after = batch.last
        if (ended and not batches) or (batches and batches[-1].ends):
            yield DONE
            return
        caught_up, batches = len(batches) < BATCHES_PER_READ, []
        if reservation := budget.current.get():
            reservation.clear()
        if caught_up and not await poll.more_after(turn_id, after):
            yield HEARTBEAT


def _error(after: int, code: str, message: str) -> bytes:
    error = {"code": code, "message": message, "param": None}
    return frame("error", after + 1, {**error, "error": {**error, "type": "invalid_request_error"}})


def _read(owner: Owner, turn_id: int, after: int) -> tuple[list[Batch] | None, bool]:
    enter(owner)
    # The turn first: if it had ended by then, its last batch is certainly there.
    turn = turns.by_id(owner, turn_id)
    if turn is None or turn.deleted_at or turn.session.deleted_at:
        return None, True
    batches = events.after(owner, turn_id, after, BATCHES_PER_READ)
    budget.need(sum(codec.plain_size(batch.frames) for batch in batches))
    gap = batches[0].first > after + 1 if batches else turn.ended and not events.exist(owner, turn_id)
    opened = [
        Batch(row.first, row.last, codec.read(owner, row, "frames"), bool(row.ended_at)) for row in batches
    ]
    return None if gap else opened, turn.ended


def _newest_frames(turn_ids: Collection[int]) -> dict[int, int | None]:
    with across_users():
        newest = EventBatch.objects.filter(turn_id=OuterRef("id")).order_by("-last").values("last")[:1]
        unfinished = Turn.objects.filter(id__in=turn_ids, lease_expires_at__isnull=False)
        return dict(unfinished.values_list("id", Subquery(newest)))


class _Poll:
    def __init__(self) -> None:
        self._waiting: defaultdict[int, dict[asyncio.Event, int]] = defaultdict(dict)
        self._task: asyncio.Task[None] | None = None

    async def more_after(self, turn_id: int, after: int) -> bool:
        """Wait until the turn has newer frames or has ended. False when it is time for a heartbeat."""
        woken = asyncio.Event()
        self._waiting[turn_id][woken] = after
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run(), context=contextvars.Context())
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(woken.wait(), conf().heartbeat_seconds)
            return woken.is_set()
        finally:
            del self._waiting[turn_id][woken]
            if not self._waiting[turn_id]:
                del self._waiting[turn_id]

    async def _run(self) -> None:
        while self._waiting:
            await asyncio.sleep(POLL_SECONDS)
            asked = list(self._waiting)
            with suppress(db.DatabaseUnavailable):
                newest = await db.read(_newest_frames, asked)
                for turn_id in asked:
                    for woken, after in self._waiting.get(turn_id, {}).items():
                        if turn_id not in newest or (newest[turn_id] or 0) > after:
                            woken.set()


_polls: WeakKeyDictionary[asyncio.AbstractEventLoop, _Poll] = WeakKeyDictionary()
