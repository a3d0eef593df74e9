"""Notices a database that hangs or takes no writes, and says why."""

import logging
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import psycopg
from django.db import InterfaceError, InternalError, OperationalError

from sessions_app.conf import conf
from sessions_app.database import current
from sessions_app.lanes import Job, Lane

logger = logging.getLogger("agenthost.database")

SILENT = "The database does not answer. Check DATABASE_URL and the server."
READ_ONLY = "The database is read-only. Check that it is no standby, and the rights on its files."
FULL = "The database cannot grow. Free some space on its disk."
_CAUSES = {
    "25006": READ_ONLY,
    "53100": FULL,
    "SQLITE_READONLY": READ_ONLY,
    "SQLITE_FULL": FULL,
    "SQLITE_IOERR": FULL,
}
# Before this, group_concat cuts a value off at its first NUL.
_OLDEST_SQLITE = (3, 37)
_TICK_SECONDS = 0.25
_LOG_EVERY_SECONDS = 10

# Set by a write that found no room. Smaller writes may still fit, so only readiness' own test clears it.
was_full = threading.Event()
_logged_at: dict[str, float] = {}


class DatabaseUnavailable(Exception):
    """The database could not be used. A write that ends so may or may not have been committed."""

    def __init__(self, cause: str = SILENT) -> None:
        super().__init__(cause)


def is_outage(error: Exception) -> bool:
    """Also for a transaction that the server ended while this process was frozen, and for a standby."""
    if isinstance(error, InternalError):
        # psycopg gives no code if a commit gets two errors: the server's, and then a pooler's.
        cause = error.__cause__
        return isinstance(cause, psycopg.InternalError) and cause.sqlstate in ("25P03", "25006", None)
    return isinstance(error, DatabaseUnavailable | OperationalError | InterfaceError)


def unavailable(error: Exception) -> DatabaseUnavailable:
    """Log the database's own words, which may name hosts, and return a cause that anyone may read."""
    code = (
        getattr(error.__cause__, "sqlstate", None) or getattr(error.__cause__, "sqlite_errorname", None) or ""
    )
    cause = next((cause for start, cause in _CAUSES.items() if code.startswith(start)), too_old() or SILENT)
    if cause == FULL:
        was_full.set()
    log(cause, str(error).partition("\n")[0])
    return DatabaseUnavailable(cause)


def too_old() -> str | None:
    database = current()
    if database.vendor == "sqlite" and (version := database.get_database_version()) < _OLDEST_SQLITE:
        return f"SQLite is {'.'.join(map(str, version))}, and must be 3.37 or later. Use a newer Python."
    return None


def log(cause: str, said: str = "") -> None:
    if time.monotonic() > _logged_at.get(cause, float("-inf")) + _LOG_EVERY_SECONDS:
        _logged_at[cause] = time.monotonic()
        logger.error("%s%s", cause, said and f" It said: {said}")


@dataclass(eq=False)
class _Watched:
    job: Job
    database: Any
    waited: float = 0


class Watchdog:
    """Ends the jobs that PostgreSQL leaves unanswered. A frozen server trips none of the time-outs of TCP."""

    def __init__(self) -> None:
        self._running: set[_Watched] = set()
        self._answered_at = time.monotonic()

    @contextmanager
    def watching(self, job: Job) -> Iterator[None]:
        self._running.add(watched := _Watched(job, current()))
        try:
            yield
        finally:
            self._running.discard(watched)

    def note_answer(self) -> None:
        self._answered_at = time.monotonic()

    def note_silence(self, lane: Lane) -> None:
        """Unless other jobs get answers, those in the queue would each wait as long in vain."""
        if time.monotonic() - self._answered_at > conf().database_seconds / 2:
            lane.fail_waiting(DatabaseUnavailable)

    def run(self, lane: Lane) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            self._check(lane)

    def _check(self, lane: Lane) -> None:
        # Counted in ticks, so that a pause of this whole process is not blamed on the database.
        running = list(self._running)
        for watched in running:
            raw = watched.database.connection
            if raw is None or raw.pgconn.transaction_status == psycopg.pq.TransactionStatus.ACTIVE:
                watched.waited += _TICK_SECONDS
            if watched.waited >= conf().database_seconds and watched.job.on_end:
                watched.job.end(unavailable(TimeoutError("nothing, for AGENTHOST_DATABASE_SECONDS")))
                _cut(raw)
                self.note_silence(lane)
        if len(running) == lane.threads and not any(watched.job.on_end for watched in running):
            lane.fail_waiting(DatabaseUnavailable)


def _cut(raw: Any) -> None:
    """Wakes the thread that waits on this connection."""
    with suppress(AttributeError, OSError, psycopg.Error), socket.socket(fileno=os.dup(raw.fileno())) as twin:
        twin.shutdown(socket.SHUT_RDWR)
