"""How much of a process one user may take up: requests under way, and the bytes that they hold."""

import asyncio
import gc
import math
import threading
import time
from collections import Counter
from collections.abc import Hashable
from contextvars import ContextVar

from sessions_app.conf import conf

# Up to this size a request is bounded by the count of requests alone, so a user's small ones always pass.
SMALL_BYTES = 64 * 2**10
MOST_WAITING = 64
BURST_SECONDS = 0.5
# A user who has had the process to themselves for this long delays nobody.
ALONE_SECONDS = 60
# More than an ordinary turn's transactions take.
CHEAP_SECONDS = 0.002
COLLECT_AFTER_BYTES = 32 * 2**20
# A collection stops every turn, so they may take only this share of the time.
COLLECTING_SHARE = 0.05
_POLL_SECONDS = 0.05


class OverLimit(Exception):
    """The caller has reached a limit of their own, or of their tenant."""

    def __init__(self, limit: str, seconds: float) -> None:
        self.limit = limit
        self.retry_after = max(math.ceil(seconds), 1)


class ProcessFull(Exception):
    """All users together hold as many bytes as the process may."""


class NoRoom(Exception):
    """A transaction needs more bytes than are free. It is rolled back, and run again once there is room."""


class Reservation:
    """What one request or background turn holds, until all who entered it have left."""

    __slots__ = ("_granted", "_holders", "needed", "user")

    def __init__(self, user: Hashable) -> None:
        self.user = user
        # What it has asked for, and what it has been granted, which may be more after a rollback.
        self.needed = self._granted = 0
        self._holders = 0

    def enter(self) -> None:
        with _lock:
            if not self._holders:
                if _requests[self.user] >= conf().max_user_requests:
                    raise OverLimit("AGENTHOST_MAX_USER_REQUESTS", 1)
                _requests[self.user] += 1
                _callers.note(self.user)
            self._holders += 1

    def leave(self) -> None:
        with _lock:
            self._holders -= 1
            if not self._holders:
                _lower(_requests, self.user, 1)
        if not self._holders:
            self.clear()

    def clear(self) -> None:
        """Give the bytes back."""
        with _lock:
            freed, self._granted, self.needed = self._granted, 0, 0
            _lower(_bytes, self.user, freed)
        if freed:
            _collector.note(freed)

    def need(self, size: int) -> None:
        """From a transaction, which must not wait."""
        self.needed += size
        if not self._grant():
            raise NoRoom

    def give_back(self, size: int) -> None:
        """For bytes that it turned out not to load. They no longer count against the user's rate."""
        with _lock:
            size = min(size, self._granted)
            self._granted, self.needed = self._granted - size, max(self.needed - size, 0)
            _lower(_bytes, self.user, size)
            if self.user in _paid_at:
                _paid_at[self.user] -= size / conf().user_bytes_per_second

    async def reserve(self, size: int = 0) -> None:
        """Wait briefly until `size` more bytes, and all that is needed already, are free."""
        self.needed += size
        if self._grant():
            return
        deadline = time.monotonic() + conf().room_seconds
        _waiting[self.user] += 1
        try:
            while _waiting[self.user] <= MOST_WAITING and time.monotonic() < deadline:
                await asyncio.sleep(_POLL_SECONDS)
                if self._grant():
                    return
        finally:
            _lower(_waiting, self.user, 1)
        with _lock:
            if self._over_own_limit():
                raise OverLimit("AGENTHOST_USER_BYTES_IN_FLIGHT", 1)
            if self._over_process_limit():
                raise ProcessFull
        raise OverLimit("AGENTHOST_USER_BYTES_PER_SECOND", self._seconds_early())

    def _grant(self) -> bool:
        if self.needed <= max(self._granted, SMALL_BYTES):
            return True
        with _lock:
            if self._over_own_limit() or self._seconds_early() or self._over_process_limit():
                return False
            more, now = self.needed - self._granted, time.monotonic()
            _bytes[self.user] += more
            self._granted = self.needed
            owed_until = _paid_at.pop(self.user, now)
            start = now if self._is_alone() else max(owed_until, now)
            while _paid_at and _paid_at[oldest := next(iter(_paid_at))] < now:
                del _paid_at[oldest]
            _paid_at[self.user] = start + more / conf().user_bytes_per_second
        return True

    def _seconds_early(self) -> float:
        """Copying and parsing hold the GIL, so a user's large requests are spread out in time."""
        if self._is_alone():
            return 0
        own = self._granted / conf().user_bytes_per_second
        return max(_paid_at.get(self.user, 0) - own - BURST_SECONDS - time.monotonic(), 0)

    def _is_alone(self) -> bool:
        """Only with one request open, so that the next user to come waits for no more than that."""
        return len(_requests) == _requests[self.user] == 1 and _callers.has_only(self.user)

    def _over_process_limit(self) -> bool:
        # One that is over a limit by itself may run, but only alone.
        others = _bytes.total() - self._granted
        return bool(others and others + self.needed > conf().bytes_in_flight)

    def _over_own_limit(self) -> bool:
        others = _bytes[self.user] - self._granted
        return bool(others and others + self.needed > conf().user_bytes_in_flight)


def need(size: int) -> None:
    """Count these bytes against whoever this transaction is for, or raise NoRoom."""
    if reservation := current.get():
        reservation.need(size)


def give_back(size: int) -> None:
    if size and (reservation := current.get()):
        reservation.give_back(size)


def rest_after(cpu_seconds: float) -> float:
    """How long a user's next database job waits after one that took this much of a busy process."""
    is_busy = _load.is_high()
    if cpu_seconds <= CHEAP_SECONDS or not is_busy:
        return 0
    return min((cpu_seconds - CHEAP_SECONDS) * min(max(len(_requests) - 1, 0), 16), 1)


def forget() -> None:
    """Let every user start at full speed, as on a new database."""
    with _lock:
        _paid_at.clear()
        _callers.clear()


def held_bytes() -> int:
    with _lock:
        return _bytes.total()


class _Callers:
    """Whose request came last, and when it last came after another user's."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._last: int | None = None  # A hash, since a user's id must not outlast their erasure.
        self._changed_at = -math.inf

    def note(self, user: Hashable) -> None:
        if self._last not in (None, hash(user)):
            self._changed_at = time.monotonic()
        self._last = hash(user)

    def has_only(self, user: Hashable) -> bool:
        return self._last == hash(user) and time.monotonic() > self._changed_at + ALONE_SECONDS


class _Load:
    """Whether the process has lately used most of the one core that the GIL allows it."""

    def __init__(self) -> None:
        self._since, self._is_high = (time.monotonic(), time.process_time()), False

    def is_high(self) -> bool:
        wall, cpu = self._since
        if (elapsed := time.monotonic() - wall) > 0.25:
            self._since = (time.monotonic(), time.process_time())
            self._is_high = self._since[1] - cpu > elapsed / 2
        return self._is_high


class _Collector:
    """Frameworks leave a turn's data in reference cycles, and Python collects by count and not by size."""

    def __init__(self) -> None:
        self._freed, self._not_before = 0, 0.0

    def note(self, freed: int) -> None:
        self._freed += freed
        if self._freed > COLLECT_AFTER_BYTES and (started := time.monotonic()) > self._not_before:
            self._freed = 0
            gc.collect()
            self._not_before = started + (time.monotonic() - started) / COLLECTING_SHARE


def _lower(counts: Counter[Hashable], user: Hashable, amount: int) -> None:
    counts[user] -= amount
    if not counts[user]:
        del counts[user]


current: ContextVar[Reservation | None] = ContextVar("agenthost_reservation", default=None)
_lock = threading.Lock()
_requests: Counter[Hashable] = Counter()
_bytes: Counter[Hashable] = Counter()
_waiting: Counter[Hashable] = Counter()
# When the bytes that each user was granted will have been spread over enough time.
_paid_at: dict[Hashable, float] = {}
_callers, _collector, _load = _Callers(), _Collector(), _Load()
