"""Where a run's frames go: to the client that is waiting, or into the database for followers."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress

from agenthost.protocol.events import DONE, HEARTBEAT
from agenthost.runtime.flag import Flag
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
        self.frames: list[bytes] = []
        self.size = 0
        self._filled = Flag()

    def send(self, frame: bytes) -> None:
        self.frames.append(frame)
        self.size += len(frame)
        self._filled.set()


class LiveStream(Buffer):
    """Hands frames to one reader, joining those that are ready together."""

    def __init__(self) -> None:
        super().__init__()
        self.read_at = time.monotonic()
        self._emptied: Flag | None = None
        self._ended = False

    def end(self, frames: list[bytes]) -> None:
        self.frames += frames
        self.send(DONE)
        self._ended = True

    async def make_room(self) -> None:
        self._emptied = Flag()
        await self._emptied.wait()

    async def chunks(self, on_close: Callable[[], None]) -> AsyncGenerator[bytes, None]:
        loop = asyncio.get_running_loop()
        try:
            await asyncio.sleep(0)  # What the agent says at once then shares the first write.
            while self.frames or not self._ended:
                if not self.frames:
                    self._filled.clear()
                    silence = loop.call_later(conf().heartbeat_seconds, self._filled.set)
                    await self._filled.wait()
                    silence.cancel()
                chunk, self.frames, self.size = b"".join(self.frames), [], 0
                self.read_at = time.monotonic()
                if self._emptied:
                    self._emptied.set()
                yield chunk or HEARTBEAT
        finally:
            on_close()


class StoredStream(Buffer):
    """Writes frames in batches, under the run's lease."""

    def __init__(self, owner: Owner, turn: Turn, first: int) -> None:
        super().__init__()
        # The number of `frames[0]`.
        self.first = first
        self._owner, self._turn = owner, turn
        self._writing = asyncio.Lock()
        self._last_batch: list[bytes] = []
        self._in_doubt = 0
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
        await asyncio.shield(self._write_all())

    async def close(self) -> None:
        """Stop writing. What is left in `frames` is certainly not stored."""
        self._closed = True
        self._filled.set()
        async with self._writing:
            if self._in_doubt:
                await self._write_batch()

    async def _write_all(self) -> None:
        async with self._writing:
            if self._in_doubt:
                await self._write_batch()
            if self.frames and not self._closed:
                await self._write_batch()

    async def _write_batch(self) -> None:
        # A batch that failed is sent again exactly as it was, in case it did land.
        self._in_doubt = self._in_doubt or len(self.frames)
        batch = self.frames[: self._in_doubt]
        joined = self._last_batch + batch
        await db.write(self._append, self.first - len(self._last_batch), joined)
        self._last_batch = joined if sum(map(len, joined)) < FULL_BATCH_BYTES else []
        del self.frames[: len(batch)]
        self.first, self.size, self._in_doubt = self.first + len(batch), self.size - sum(map(len, batch)), 0

    def _append(self, first: int, batch: list[bytes]) -> None:
        turns.hold(self._owner, self._turn)
        events.append(self._owner, self._turn, first, batch)
