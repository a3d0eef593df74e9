"""Timers that every open stream has. Those of one length share one of the loop's, which takes 700 bytes."""

import asyncio
import contextvars
from collections import OrderedDict
from collections.abc import Callable
from weakref import WeakValueDictionary


class Timer:
    """Like `loop.call_later`, for a callback that needs no context."""

    __slots__ = ("_line", "at", "callback")

    def __init__(self, seconds: float, callback: Callable[[], object]) -> None:
        loop = asyncio.get_running_loop()
        if (line := _lines.get((id(loop), seconds))) is None:
            line = _lines[id(loop), seconds] = _Line(loop)
        self._line, self.at, self.callback = line, loop.time() + seconds, callback
        line.add(self)

    def cancel(self) -> None:
        self._line.timers.pop(self, None)


class _Line:
    """Timers of one length, which are therefore due in the order of their making."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop, self._is_set = loop, False
        self.timers: OrderedDict[Timer, None] = OrderedDict()

    def add(self, timer: Timer) -> None:
        self.timers[timer] = None
        if not self._is_set:
            self._set_for(timer.at)

    def _set_for(self, at: float) -> None:
        self._is_set = True
        self.loop.call_at(at, self._ring, at, context=contextvars.Context())

    def _ring(self, at: float) -> None:
        now = max(at, self.loop.time())  # A loop may be a little early.
        try:
            while self.timers and next(iter(self.timers)).at <= now:
                self.timers.popitem(last=False)[0].callback()
        finally:
            self._is_set = False
            if self.timers:
                self._set_for(next(iter(self.timers)).at)


# A line lives for as long as its loop has it scheduled.
_lines: WeakValueDictionary[tuple[int, float], _Line] = WeakValueDictionary()
