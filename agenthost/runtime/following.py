"""Streams a background turn from the database, on any instance. Followers share one poll."""

import asyncio
import contextvars
import sys
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from weakref import WeakKeyDictionary

from django.db.models import OuterRef, Subquery

from agenthost.protocol.events import Batches, Event, error_event
from agenthost.runtime import failures, refusals
from sessions_app import budget, codec, db
from sessions_app.conf import conf
from sessions_app.models import EventBatch, Turn
from sessions_app.scopes import Owner, across_users, enter
from sessions_app.stores import events, turns

POLL_SECONDS = 0.05
BATCHES_PER_READ = 16


async def follow(owner: Owner, turn_id: int, after: int) -> Batches:
    """Every event numbered above `after`, to the end of the stream."""
    poll = _polls.setdefault(asyncio.get_running_loop(), _Poll())
    while True:
        try:
            found, has_more, ended = await db.read(_read, owner, turn_id, after)
        except (db.DatabaseUnavailable, budget.OverLimit, budget.ProcessFull):
            found, has_more, ended = [], False, False
            await asyncio.sleep(1)
        except codec.Tampered:
            await refusals.record_mismatch(owner)
            found, has_more, ended = (
                [_error(after, refusals.MISMATCH, failures.TAMPERED.message)],
                False,
                True,
            )
        if found:
            after = found[-1]["sequence_number"]
            yield found
        if ended:
            return
        if reservation := budget.current.get():
            reservation.clear()
        if not has_more and not await poll.more_after(turn_id, after):
            yield []


def can_replay(owner: Owner, turn: Turn) -> bool:
    # A legal hold keeps the events of what was deleted.
    return (
        turn.background
        and not turn.deleted_at
        and events.can_replay(owner, turn.id)
        and not turns.has_deleted_items(owner, turn.id)
    )


async def ended(turn_id: int) -> None:
    """Wait until a turn that any process runs has ended."""
    while not await _polls.setdefault(asyncio.get_running_loop(), _Poll()).more_after(turn_id, sys.maxsize):
        pass


def _error(after: int, code: str, message: str) -> Event:
    return error_event(
        after + 1, {"code": code, "message": message, "param": None, "type": "invalid_request_error"}
    )


def _read(owner: Owner, turn_id: int, after: int) -> tuple[list[Event], bool, bool]:
    """The next events, whether more may be stored already, and whether the stream ends with them."""
    enter(owner)
    gone = [_error(after, "not_found", "This stream was deleted or has expired.")], False, True
    # The turn first: if it had ended by then, its last batch is certainly there.
    turn = turns.by_id(owner, turn_id)
    if turn is None or turn.deleted_at or turn.session.deleted_at:
        return gone
    # A legal hold keeps the events of a deleted item.
    if turn.session.last_deletion_at and turns.has_deleted_items(owner, turn_id):
        return gone
    if not (batches := events.after(owner, turn_id, after, BATCHES_PER_READ)):
        return gone if turn.ended and not events.exist(owner, turn_id) else ([], False, turn.ended)
    if batches[0].first > after + 1:
        return gone
    budget.need(sum(codec.plain_size(batch.events) for batch in batches))
    found = [event for batch in batches for event in events.opened(owner, batch)]
    return found[after + 1 - batches[0].first :], len(batches) == BATCHES_PER_READ, bool(batches[-1].ended_at)


def _newest_events(turn_ids: Collection[int]) -> dict[int, int | None]:
    with across_users():
        newest = EventBatch.objects.filter(turn_id=OuterRef("id")).order_by("-last").values("last")[:1]
        unfinished = Turn.objects.filter(id__in=turn_ids, lease_expires_at__isnull=False)
        return dict(unfinished.values_list("id", Subquery(newest)))


class _Poll:
    def __init__(self) -> None:
        self._waiting: defaultdict[int, dict[asyncio.Event, int]] = defaultdict(dict)
        self._task: asyncio.Task[None] | None = None

    async def more_after(self, turn_id: int, after: int) -> bool:
        """Wait until the turn has newer events or has ended. False when it is time for a heartbeat."""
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
                newest = await db.read(_newest_events, asked)
                for turn_id in asked:
                    for woken, after in self._waiting.get(turn_id, {}).items():
                        if turn_id not in newest or (newest[turn_id] or 0) > after:
                            woken.set()


_polls: WeakKeyDictionary[asyncio.AbstractEventLoop, _Poll] = WeakKeyDictionary()
