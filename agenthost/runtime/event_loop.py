"""Protects the event loop that all turns share from what one agent does on it."""

import asyncio
import logging
import sys
import threading
import time
import traceback
from collections.abc import Coroutine
from typing import Any
from weakref import WeakKeyDictionary

from agenthost.agents.objects import is_authors
from agenthost.runtime import threads

logger = logging.getLogger(__name__)

BLOCKED_SECONDS = 1
_agent_of: WeakKeyDictionary[asyncio.Task[Any], str] = WeakKeyDictionary()


def protect(loop: asyncio.AbstractEventLoop) -> None:
    if getattr(loop.get_task_factory(), "__module__", None) == __name__:
        return
    loop.set_default_executor(threads.DefaultExecutor())
    factory: Any = loop.get_task_factory() or (
        lambda loop, work, **options: asyncio.Task(work, loop=loop, **options)
    )

    def create_task(loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> Any:
        context = options.get("context")
        turn = threads.current.get() if context is None else context.get(threads.current)
        if turn is None:
            return factory(loop, work, **options)
        task = factory(loop, _without_exit(work), **options)
        # A task that is cancelled before its first step never awaits `work`, of which Python would warn.
        task.add_done_callback(lambda _: work.close())
        _agent_of[task] = turn.agent
        return task

    loop.set_task_factory(create_task)


def note_task(task: asyncio.Task[Any], agent: str) -> None:
    _agent_of[task] = agent


async def _without_exit(work: Coroutine[Any, Any, Any]) -> Any:
    """asyncio lets these two out of any task, and out of the loop."""
    try:
        return await work
    except (SystemExit, KeyboardInterrupt) as error:
        raise RuntimeError(f"A task of the agent raised {type(error).__name__}.") from error


class BlockingMonitor:
    """Tells another thread whether the loop runs. Make it on the loop's thread."""

    def __init__(self) -> None:
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self._asked_at: float | None = None
        self._warned = False

    def blocked_seconds(self) -> float:
        """For how long the loop has not run. It warns once each time that this is long."""
        if (asked_at := self._asked_at) is None:
            self._asked_at, self._warned = time.monotonic(), False
            self._loop.call_soon_threadsafe(setattr, self, "_asked_at", None)
            return 0
        seconds = time.monotonic() - asked_at
        task = asyncio.current_task(self._loop)
        if seconds > BLOCKED_SECONDS and not self._warned and task and task in _agent_of:
            self._warned = True
            logger.warning(
                "Agent %s has blocked the event loop for %.0f s at %s, and all other turns wait. Await "
                "instead, or use asyncio.to_thread.",
                *(_agent_of[task], seconds, self._place()),
            )
        return seconds

    def _place(self) -> str:
        """The innermost line of the author's own code, or else the innermost."""
        frames = list(traceback.walk_stack(sys._current_frames()[self._thread]))
        own = (found for found in frames if is_authors(found[0].f_globals.get("__name__")))
        frame, line = next(own, frames[0])
        return f"{frame.f_code.co_filename}:{line}"
