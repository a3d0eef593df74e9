"""Opens what agents share, once on each event loop that runs turns, and closes it when that loop stops."""

import asyncio
import contextvars
import logging
import time
from collections.abc import Callable, Hashable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from typing import Any
from weakref import WeakKeyDictionary

logger = logging.getLogger(__name__)

Opener = Callable[[], AbstractAsyncContextManager[Any]]
OPEN_SECONDS = 120
RETRY_SECONDS = 5
CLOSE_SECONDS = 3


class _Held:
    """In a task of its own, since MCP clients must be closed by the task that opened them."""

    def __init__(self, name: str, opener: Opener) -> None:
        self.problem: str | None = f"{name} is still being opened."
        self.settled, self.release = asyncio.Event(), asyncio.Event()
        self.retry_at = float("inf")
        # It outlives the request that happened to open it, and must inherit nothing from that.
        self.task = asyncio.create_task(self._hold(name, opener), context=contextvars.Context())

    async def _hold(self, name: str, opener: Opener) -> None:
        try:
            async with AsyncExitStack() as stack:
                async with asyncio.timeout(OPEN_SECONDS):
                    await stack.enter_async_context(opener())
                self.problem = None
                self.settled.set()
                await self.release.wait()
        except BaseException as error:  # A broken MCP connection cancels its task, and a library may exit.
            if not (self.release.is_set() and isinstance(error, asyncio.CancelledError)):
                logger.exception("%s failed", name)
            self.problem = f"{name} raised {type(error).__name__}. The server's log has the traceback."
            self.retry_at = time.monotonic() + (0 if self.settled.is_set() else RETRY_SECONDS)
            self.settled.set()


_held: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[Hashable, _Held]] = WeakKeyDictionary()


async def keep_open(key: Hashable, name: str, opener: Opener, patience: float) -> str | None:
    """Why it is not open after `patience` seconds, or None. What has failed is opened anew."""
    held = _held.setdefault(asyncio.get_running_loop(), {})
    if key not in held or held[key].retry_at <= time.monotonic():
        held[key] = _Held(name, opener)
    one = held[key]
    if not one.settled.is_set():
        with suppress(TimeoutError):
            await asyncio.wait_for(one.settled.wait(), patience)
    return one.problem


async def close_all() -> None:
    """In the reverse of the order of opening."""
    for one in reversed(_held.pop(asyncio.get_running_loop(), {}).values()):
        one.release.set()
        if one.settled.is_set():
            await asyncio.wait([one.task], timeout=CLOSE_SECONDS)
        one.task.cancel()
