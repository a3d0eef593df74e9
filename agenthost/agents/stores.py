"""`turn.checkpoints` and `turn.memory`."""

import json
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Sequence
from typing import Any, Protocol

from agenthost.protocol.wire import lossless_json


class AnonymousUserError(RuntimeError):
    """Memory was used in a turn that has no user."""


class Checkpoints(ABC):
    """A sequence of saved states. Each save is whole, and replaces the one before it as the latest."""

    @abstractmethod
    async def save_bytes(self, codec: str, data: bytes, *, label: str = "") -> None:
        """Store `data` durably, or stop the run. The admin shows `label` after a reveal."""

    @abstractmethod
    async def latest_bytes(self, codec: str) -> bytes | None:
        """This turn's newest save, else its nearest ancestor's; None if another codec wrote it."""

    async def save_last(self, codec: str, data: bytes) -> None:
        """For the host's own last step of a run. `data` may wait for the turn's commit."""
        await self.save_bytes(codec, data)

    async def save(self, value: Any, *, label: str = "") -> None:
        """Store a JSON value durably."""
        await self.save_bytes("json", lossless_json(value, "A checkpoint"), label=label)

    async def latest(self) -> Any:
        """This turn's newest value, else its nearest ancestor's, else None."""
        data = await self.latest_bytes("json")
        return None if data is None else json.loads(data)


class Memory(Protocol):
    """JSON values kept per user and agent, across sessions."""

    async def get(self, key: str, default: Any = None) -> Any: ...

    async def put(self, key: str, value: Any, *, folder: Sequence[str] = ()) -> None: ...

    async def delete(self, key: str) -> None: ...

    async def items(self) -> list[tuple[str, Any]]:
        """Every key and value, sorted by key."""

    def newest(self, folder: Sequence[str], batch: int) -> AsyncGenerator[list[tuple[str, Any]], None]:
        """The entries that may have been put in `folder` or below it, newest first, in growing batches."""
