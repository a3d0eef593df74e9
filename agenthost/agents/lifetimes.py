"""Opens what agents share, once on each event loop that runs turns, and closes it when that loop stops."""

import asyncio
import contextvars
import logging
from collections.abc import Callable, Hashable
from contextlib import AbstractAsyncContextManager
from typing import Any
from weakref import WeakKeyDictionary

logger = logging.getLogger(__name__)

Opener = Callable[[], AbstractAsyncContextManager[Any]]
CLOSE_SECONDS = 5


class _Held:
    """In a task of its own, since MCP clients must be closed by the task that opened them."""

    def __init__(self, opener: Opener) -> None:
        self.opened: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.release = asyncio.Event()
        # It outlives the request that happened to open it, and must inherit nothing from that.
        self.task = asyncio.create_task(self._hold(opener), context=contextvars.Context())

    async def _hold(self, opener: Opener) -> None:
        try:
            async with opener():
                self.opened.set_result(None)
                await self.release.wait()
        except Exception as error:
            if self.opened.done():
                logger.exception("A shared resource failed")
            else:
                self.opened.set_exception(error)
        finally:
            if not self.opened.done():
                self.opened.set_exception(ConnectionError("Opening was cancelled."))


_held: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[Hashable, _Held]] = WeakKeyDictionary()


async def keep_open(key: Hashable, opener: Opener) -> None:
    """Return once it is open. What could not be opened, or has failed since, is opened anew."""
    held = _held.setdefault(asyncio.get_running_loop(), {})
    if key not in held or held[key].task.done():
        held[key] = _Held(opener)
    opened = held[key].opened
    await (opened if opened.done() else asyncio.shield(opened))


async def close_all() -> None:
    """In the reverse of the order of opening."""
    for one in reversed(_held.pop(asyncio.get_running_loop(), {}).values()):
        one.release.set()
        if one.opened.done():
            await asyncio.wait([one.task], timeout=CLOSE_SECONDS)
        one.task.cancel()
