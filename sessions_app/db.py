"""Runs transactions for async code on a few shared threads, so that no request holds a connection."""

import asyncio
import concurrent.futures
import os
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import cache, partial
from typing import Any, ParamSpec, TypeVar
from weakref import WeakSet

import psycopg
from django.db import InterfaceError, InternalError, OperationalError
from psycopg import IsolationLevel
from psycopg.errors import IdleInTransactionSessionTimeout, LockNotAvailable

from sessions_app import budget, cursors, isolation, outages, scopes, wal
from sessions_app.conf import conf
from sessions_app.database import block, connection, current
from sessions_app.lanes import Blocked, Job, Lane
from sessions_app.outages import DatabaseUnavailable
from sessions_app.pipeline import Pipeline

__all__ = [
    "DatabaseUnavailable",
    "Locked",
    "ahead",
    "disconnect",
    "is_forked",
    "look_up",
    "read",
    "write",
    "write_blocking",
]

Params = ParamSpec("Params")
Result = TypeVar("Result")

# On SQLite, writes that are waiting join one commit, until it has held the lock for this long.
SHARED_COMMIT_SECONDS = 0.005
# On PostgreSQL, a job waits this long for a lock, and then gives its thread to the next user.
LOCK_MILLISECONDS = 50

_watchdog = outages.Watchdog()
_starting = threading.Lock()
# The id of the process that started the threads.
_started_in: set[int] = set()
_connected: WeakSet[psycopg.Connection] = WeakSet()
_thread = threading.local()


class Locked(DatabaseUnavailable):
    """Another transaction has kept a row that this one needs, usually its user's."""


async def write(work: Callable[Params, Result], *args: Params.args, **kwargs: Params.kwargs) -> Result:
    """Run `work` atomically, and return once that is on disk. `work` may be run several times."""
    return await _run(_lane(writing=True), partial(work, *args, **kwargs))


def write_blocking(work: Callable[Params, Result], *args: Params.args, **kwargs: Params.kwargs) -> Result:
    """`write` for sync code. It needs no event loop, since that code may be running on one."""
    future: concurrent.futures.Future[Result] = concurrent.futures.Future()
    job = Job(
        partial(work, *args, **kwargs), partial(_answer, future), future.cancelled, budget.current.get()
    )
    _lane(writing=True).submit(job)
    return future.result()


async def read(work: Callable[Params, Result], *args: Params.args, **kwargs: Params.kwargs) -> Result:
    """Run `work`, which writes nothing, without waiting for SQLite's write lock."""
    return await _run(_lane(writing=False), partial(work, *args, **kwargs))


async def look_up(work: Callable[[], Result]) -> Result:
    """Like `read`, for one statement on a table without row-level security, which needs no transaction."""
    return await _run(_lane(writing=False), work, atomic=False)


def ahead(work: Callable[[], Result], *, writing: bool) -> concurrent.futures.Future[Result]:
    """Run `work` before all that waits, so that a burst of turns cannot make leases run out."""
    future: concurrent.futures.Future[Result] = concurrent.futures.Future()
    _lane(writing=writing).submit(Job(work, partial(_answer, future), future.cancelled), urgent=True)
    return future


def is_forked() -> bool:
    """Whether the threads were left behind in this process's parent, so that no job would ever run."""
    return bool(_started_in - {os.getpid()})


def disconnect() -> None:
    """Close the threads' connections to PostgreSQL, once no job runs."""
    for one in list(_connected):
        one.close()


async def _run(lane: Lane, work: Callable[[], Result], *, atomic: bool = True) -> Result:
    loop, reservation = asyncio.get_running_loop(), budget.current.get()
    while True:
        future: asyncio.Future[Result] = loop.create_future()
        lane.submit(Job(work, partial(_answer_on, loop, future), future.cancelled, reservation, atomic))
        before = reservation.needed if reservation else 0
        try:
            return await future
        except budget.NoRoom:
            assert reservation is not None
        finally:
            del future  # Its error's traceback leads back to this frame, and would keep `work` alive.
        await reservation.reserve()
        reservation.needed = before


def _answer_on(loop: asyncio.AbstractEventLoop, future: Any, result: Any, error: Exception | None) -> None:
    with suppress(RuntimeError):  # Its loop has closed.
        loop.call_soon_threadsafe(_answer, future, result, error)


def _answer(future: Any, result: Any, error: Exception | None) -> None:
    with suppress(asyncio.InvalidStateError, concurrent.futures.InvalidStateError):  # It was cancelled.
        future.set_exception(error) if error else future.set_result(result)


def _lane(*, writing: bool) -> Lane:
    with _starting:
        return _lanes()[writing]


@cache
def _lanes() -> tuple[Lane, Lane]:
    """For reading, and for writing."""
    _started_in.add(os.getpid())
    if connection.vendor == "sqlite":
        readers = Lane(conf().database_threads, _without_transaction, one_each=True)
        return readers, Lane(1, _in_shared_commit, one_each=False)
    lane = Lane(conf().database_threads, _in_own_transaction, one_each=True)
    threading.Thread(target=_watchdog.run, args=[lane], name="agenthost-db-watchdog", daemon=True).start()
    return lane, lane


def _do(job: Job) -> None:
    scopes.on_shared_thread.set(True)
    token = budget.current.set(job.reservation)
    try:
        job.result = job.work()
    finally:
        budget.current.reset(token)


def _in_own_transaction(lane: Lane, jobs: list[Job], *, is_retry: bool = False) -> None:
    [job], database, pipeline, committing = jobs, current(), getattr(_thread, "pipeline", None), False
    was_connected = pipeline is not None and pipeline.connection is database.connection
    blocked_since, job.blocked_since = job.blocked_since, None
    scopes.lock_milliseconds.set(LOCK_MILLISECONDS)
    try:
        with _watchdog.watching(job):
            if not pipeline or not was_connected:
                pipeline = _thread.pipeline = _connect()
            with cursors.pipelined(pipeline), block() if job.atomic else nullcontext():
                if job.on_end:  # The watchdog has not given up on it.
                    _do(job)
                committing = True
                if not database.needs_rollback:
                    with database.wrap_database_errors:
                        pipeline.commit()
        _watchdog.note_answer()
    except (OperationalError, InterfaceError, InternalError) as error:
        if isinstance(error.__cause__, LockNotAvailable):
            job.blocked_since = blocked_since or time.monotonic()
            raise (
                Blocked if time.monotonic() < job.blocked_since + conf().database_seconds else Locked
            ) from None
        # The connection may only have gone stale, as after a restart or a pooler's timeout. The last
        # class covers a transaction that the server ended for idling, and a server that is now a standby.
        connection.close()
        may_heal = was_connected or isinstance(error.__cause__, IdleInTransactionSessionTimeout)
        if may_heal and not (is_retry or committing) and job.on_end:
            return _in_own_transaction(lane, jobs, is_retry=True)
        if "timeout" in str(error):
            _watchdog.note_silence(lane)
        raise outages.unavailable(error) from error


def _connect() -> Pipeline:
    """Checked for each connection, so that no way of starting the host gets round it."""
    try:
        isolation.require()
    except isolation.NotIsolated:
        connection.close()
        raise
    connection.ensure_connection()
    _connected.add(connection.connection)
    connection.connection.isolation_level = IsolationLevel.READ_COMMITTED  # See scopes.atomic.
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        # A pooler makes up the process id that it announces, and may not carry prepared statements.
        prepares = cursor.fetchone()[0] == connection.connection.info.backend_pid
    if wanted := str(conf().prepared_statements).lower():
        prepares = wanted not in ("0", "false", "no", "off")
    return Pipeline(connection.connection, prepares=prepares)


def _in_shared_commit(lane: Lane, jobs: list[Job]) -> None:
    """One flush for many jobs. Each has a savepoint, so that one's refusal does not undo another's work."""
    try:
        wal.checkpoint_if_due()
        with block():
            deadline = time.monotonic() + SHARED_COMMIT_SECONDS
            for job in jobs:
                _in_savepoint(job)
                if time.monotonic() < deadline and (following := lane.take(wait=False)):
                    jobs.append(following)
    except OperationalError as error:
        connection.close()
        raise outages.unavailable(error) from error


def _in_savepoint(job: Job) -> None:
    connection.clean_savepoints()  # Their names then repeat, so SQLite compiles each statement once.
    try:
        with block():
            _do(job)
    except OperationalError:
        raise  # A full disk, for one, has rolled the whole transaction back.
    except Exception as error:
        job.error = error


def _without_transaction(_: Lane, jobs: list[Job]) -> None:
    try:
        _do(jobs[0])
    except OperationalError as error:
        connection.close()
        raise outages.unavailable(error) from error
