"""Where a run's events go: to the client that is waiting, or into the database for followers."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from agenthost.protocol.events import Batches, Event
from agenthost.protocol.wire import encode
from agenthost.runtime.flag import Flag
from agenthost.runtime.timers import Timer
from sessions_app import db
from sessions_app.conf import conf
from sessions_app.models import Turn
from sessions_app.scopes import Owner
from sessions_app.stores import events, turns

# Past this many unsent bytes, the agent waits.
BUFFER_BYTES = 256 * 1024
BATCH_SECONDS = 0.05
# A stored batch is joined to the next until it has this size, or a slow stream would cost a row a word.
FULL_BATCH_BYTES = 32 * 1024


class Buffer:
    def __init__(self) -> None:
        self.events: list[Event] = []
        # About the size of their JSON.
        self.size = 0
        self._filled = Flag()

    def send(self, event: Event) -> None:
        self.events.append(event)
        self.size += 200 + len(event["delta"]) if "delta" in event else len(encode(event))
        self._filled.set()


class LiveStream(Buffer):
    """Hands events to one reader."""

    def __init__(self) -> None:
        super().__init__()
        self.read_at = time.monotonic()
        self._emptied: Flag | None = None
        self._ended = False

    def end(self, last: list[Event]) -> None:
        self.events += last
        self._ended = True
        self._filled.set()

    async def make_room(self) -> None:
        self._emptied = Flag()
        await self._emptied.wait()

    async def batches(self, on_leaving: Callable[[], None]) -> Batches:
        """`on_leaving` is called if the reader stops before it has been given the end."""
        try:
            await asyncio.sleep(0)  # What the agent says at once then shares the first write.
            while self.events or not self._ended:
                if not self.events:
                    self._filled.clear()
                    silence = Timer(conf().heartbeat_seconds, self._filled.set)
                    await self._filled.wait()
                    silence.cancel()
                batch, self.events, self.size = self.events, [], 0
                self.read_at = time.monotonic()
                if self._emptied:
                    self._emptied.set()
                yield batch
        finally:
            if self.events or not self._ended:
                on_leaving()


class StoredStream(Buffer):
    """Writes events in batches, under the run's lease."""

    def __init__(self, owner: Owner, turn: Turn) -> None:
        super().__init__()
        self._owner, self._turn = owner, turn
        self._writing = asyncio.Lock()
        self._last_batch: list[Event] = []
        self._last_size = 0
        # The count and size of the events in a write that has not been confirmed.
        self._in_doubt: tuple[int, int] | None = None
        self._closed = False

    async def keep_writing(self, on_lost: Callable[[], None]) -> None:
        try:
            while not self._closed:
                await self._filled.wait()
                self._filled.clear()
                with suppress(db.DatabaseUnavailable):
                    await self.make_room()
                await asyncio.sleep(BATCH_SECONDS)
        except turns.LeaseLost:
            on_lost()

    async def make_room(self) -> None:
        # Shielded, so that stopping the agent cannot leave a batch written and not accounted for.
        writing = asyncio.create_task(self._write_all())
        # If nobody is left to take its error, `close` meets the same one, and asyncio need not log it.
        writing.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.shield(writing)

    async def close(self) -> None:
        """Stop writing. What is left in `events` is certainly not stored."""
        self._closed = True
        self._filled.set()
        async with self._writing:
            if self._in_doubt:
                await self._write_batch()

    async def _write_all(self) -> None:
        async with self._writing:
            if self._in_doubt:
                await self._write_batch()
            if self.events and not self._closed:
                await self._write_batch()

    async def _write_batch(self) -> None:
        # A batch that failed is sent again exactly as it was, in case it did land.
        count, size = self._in_doubt = self._in_doubt or (len(self.events), self.size)
        joined, joined_size = self._last_batch + self.events[:count], self._last_size + size
        await db.write(self._append, joined)
        self._last_batch, self._last_size = (
            (joined, joined_size) if joined_size < FULL_BATCH_BYTES else ([], 0)
        )
        del self.events[:count]
        self.size, self._in_doubt = self.size - size, None

    def _append(self, batch: list[Event]) -> None:
        turns.check_lease(self._owner, self._turn)
        events.append(self._owner, self._turn, batch)
