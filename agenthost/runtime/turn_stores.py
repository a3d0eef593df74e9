"""`turn.checkpoints` and `turn.memory`, bound to one run's owner and lease."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from agenthost.agents.stores import AnonymousUserError, Checkpoints
from agenthost.protocol.wire import lossless_json
from agenthost.runtime import refusals, threads
from agenthost.runtime.admission import Admitted
from checkpoints_app import deltas, store
from sessions_app import db
from sessions_app.codec import Tampered
from sessions_app.conf import conf
from sessions_app.models import Turn
from sessions_app.scopes import Owner, enter
from sessions_app.stores import memory, turns

# It ends with a key and its value.
Entry = TypeVar("Entry", bound=tuple[Any, ...])
# Compressing more than this on the event loop would delay other users' streams.
_INLINE_BYTES = 32 * 1024
# Decompressing this much takes less time than starting a thread.
_INLINE_READ_BYTES = 256 * 1024


class TurnCheckpoints(Checkpoints):
    def __init__(
        self,
        admitted: Admitted,
        before_save: Callable[[], Awaitable[None]],
        on_failure: Callable[[Exception], None],
    ) -> None:
        self.newest = admitted.checkpoint
        self._owner, self._turn = admitted.owner, admitted.turn
        self._before_save, self._on_failure = before_save, on_failure
        self._one_at_a_time = asyncio.Lock()

    def close(self) -> None:
        """Let go of the run and its data, which an agent that keeps its `Turn` would otherwise keep too."""
        self.newest, self._before_save, self._on_failure = None, _too_late, lambda _: None

    async def save(self, value: Any, *, label: str = "") -> None:
        try:
            await super().save(value, label=label)
        except Exception as error:
            self._on_failure(error)
            raise

    async def save_bytes(self, codec: str, data: bytes, *, label: str = "") -> None:
        await self._save(codec, data, "".join(filter(str.isprintable, label[:100])), at_once=True)

    async def save_last(self, codec: str, data: bytes) -> None:
        # Before the commit, only another attempt at this turn could read it.
        await self._save(codec, data, "", at_once=self._turn.attempts_left > 0)

    async def _save(self, codec: str, data: bytes, label: str, *, at_once: bool) -> None:
        try:
            async with self._one_at_a_time:
                self.newest = await self._store(codec, data, label, at_once)
        except Exception as error:
            # Some frameworks swallow this error and carry on, so the run is stopped from outside.
            self._on_failure(error)
            raise

    async def latest_bytes(self, codec: str) -> bytes | None:
        newest = self.newest
        if newest is None or newest.codec != codec:
            return None
        is_costly = newest.base and sum(one.size for one in (newest, *newest.bases)) > _INLINE_READ_BYTES
        return await threads.for_host(lambda: newest.data) if is_costly else newest.data

    async def _store(self, codec: str, data: bytes, label: str, at_once: bool) -> deltas.Payload:
        if len(data) > conf().max_checkpoint_bytes:
            raise ValueError(f"A checkpoint of {len(data)} bytes is over AGENTHOST_MAX_CHECKPOINT_BYTES.")
        if self._turn.stored and self.newest and not self.newest.position:  # It was not the last after all.
            await self._before_save()
            self.newest.position = await db.write(self._write, self.newest, "")
        payload = await prepared(deltas.prepare, self.newest, codec, data)
        payload.parent = self.newest.position if self.newest else None
        if self._turn.stored and at_once:
            await self._before_save()
            payload.position = await db.write(self._write, payload, label)
        return payload

    def _write(self, payload: deltas.Payload, label: str) -> int:
        turns.check_lease(self._owner, self._turn)
        return store.save(self._owner, self._turn, payload, label)


async def prepared(prepare: Callable[..., deltas.Payload], *arguments: Any) -> deltas.Payload:
    """Call `prepare`, whose last argument is the data, on a thread if that is large."""
    if len(arguments[-1]) > _INLINE_BYTES:
        return await threads.for_host(prepare, *arguments)
    return prepare(*arguments)


async def _too_late() -> None:
    raise turns.LeaseLost


@dataclass(slots=True, eq=False, repr=False)
class TurnMemory:
    _owner: Owner
    _turn: Turn
    # For the turn's steps, whose instructions may quote these.
    keys_read: set[str] | None = None

    async def get(self, key: str, default: Any = None) -> Any:
        self._check(key)
        found = await self._read(memory.entries, key)
        return found[0][1] if found else default

    async def put(self, key: str, value: Any, *, folder: Sequence[str] = ()) -> None:
        self._check(key)
        entry = lossless_json([key, value], "A memory")
        if len(entry) > conf().max_state_bytes:
            raise ValueError(f"A memory of {len(entry)} bytes is over AGENTHOST_MAX_STATE_BYTES.")
        await db.write(self._write, key, entry, folder)

    async def delete(self, key: str) -> None:
        self._check(key)
        await db.write(self._write, key, None, ())

    async def items(self) -> list[tuple[str, Any]]:
        self._check("")
        return await self._read(memory.entries, None)

    async def newest(self, folder: Sequence[str], batch: int) -> AsyncGenerator[list[tuple[str, Any]], None]:
        self._check("")
        before = None
        while found := await self._read(memory.newest, folder, before, batch):
            yield [(key, value) for _, key, value in found]
            before, batch = found[-1][0], min(4 * batch, 1000)

    def _check(self, key: object) -> None:
        if not self._owner.user_id:
            raise AnonymousUserError("Memory needs a user. Send the x-agent-user-id header.")
        if not isinstance(key, str):
            raise TypeError(f"A memory key is a str, not {type(key).__name__}.")

    async def _read(self, query: Callable[..., list[Entry]], *arguments: Any) -> list[Entry]:
        def read() -> list[Entry]:
            enter(self._owner)
            return query(self._owner, self._turn.session.agent, *arguments)

        try:
            found = await db.read(read)
        except Tampered:
            await refusals.record_mismatch(self._owner)  # Here, since the agent may swallow it.
            raise
        self.keys_read = self.keys_read or set()
        self.keys_read.update([entry[-2] for entry in found])
        return found

    def _write(self, key: str, entry: bytes | None, folder: Sequence[str]) -> None:
        held = turns.check_lease(self._owner, self._turn)
        memory.replace(self._owner, self._turn.session.agent, key, entry, folder, held=held)
        Turn.objects.of(self._owner).filter(id=self._turn.id).update(changed_memory=True)
