"""The time, by the database's clock, so that a host whose own is wrong can harm no lease, window or age.

SQLite has no clock but its machine's. sessions_app/clock_jumps.py notices when either kind jumps.
"""

import threading
import time
from datetime import UTC, date, datetime, timedelta
from typing import Any

from django.conf import settings

from sessions_app import cursors

READING = "date_part('epoch', clock_timestamp())"
# How far a clock may move before that counts as a jump, and a stored time as one in the future.
TOLERANCE = timedelta(hours=1)

# Each thread keeps its own reading, since one that another thread noted late would turn time back.
_thread = threading.local()
_last_offset = 0.0
# The latest time that is known to have come, in seconds since 1970.
trusted = 0.0


def note(asked_at: float, rows: list[tuple[Any, ...]]) -> None:
    """Take the rows of a statement that starts with READING, as each scoped transaction's first does."""
    global _last_offset
    [(reading, *_)], offset, _thread.read_at = rows, _last_offset, time.time()
    # It was read at some moment since it was asked for. A wait for a lock after it must not turn time back.
    if not reading - _thread.read_at <= offset <= reading - asked_at:
        offset = reading - _thread.read_at
    _thread.offset = _last_offset = offset


def now() -> datetime:
    seconds = time.time()
    if cursors.is_postgresql():
        if not 0 <= seconds - getattr(_thread, "read_at", 0) < 1:
            note(seconds, cursors.fetch(f"SELECT {READING}"))
            seconds = _thread.read_at
        seconds += _thread.offset
    return datetime.fromtimestamp(seconds, UTC if settings.USE_TZ else None)


def start_of(day: date) -> datetime:
    """When a UTC day begins. Like `now`, it is naive and local in a project without USE_TZ."""
    moment = datetime(day.year, day.month, day.day, tzinfo=UTC)
    return moment if settings.USE_TZ else datetime.fromtimestamp(moment.timestamp())


def activity() -> datetime:
    """`now`, for a time that retention counts from. A clock that was set back must not make data look old."""
    moment = now()
    return max(moment, datetime.fromtimestamp(trusted, moment.tzinfo))


def estimate() -> float:
    """Seconds since 1970 with no query, for the event loop. Nothing may be decided by it."""
    return time.time() + _last_offset
