"""Runs transactions for async code on a few shared threads, so that no request holds a connection."""

import asyncio
import itertools
import queue
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, ParamSpec, TypeVar

from django.db import InterfaceError, InternalError, OperationalError, connection, transaction

from sessions_app import isolation
from sessions_app.conf import conf

Params = ParamSpec("Params")
Result = TypeVar("Result")

# On SQLite, writes that are waiting join one commit, until it has held the lock for this long.
SHARED_COMMIT_SECONDS = 0.005


class DatabaseUnavailable(Exception):
    """The database could not be reached. A write that ends so may or may not have been committed."""


async def write(work: Callable[Params, Result], *args: Params.args, **kwargs: Params.kwargs) -> Result:
    """Run `work` atomically, and return once that is on disk. `work` may be run twice."""
    return await _lane(writing=True).submit(partial(work, *args, **kwargs))


async def write_first(work: Callable[[], Result]) -> Result:
    """Like `write`, ahead of the queue, so that a burst of turns cannot make leases run out."""
    return await _lane(writing=True).submit(work, priority=0)


async def read(work: Callable[Params, Result], *args: Params.args, **kwargs: Params.kwargs) -> Result:
    """Run `work`, which writes nothing, without waiting for SQLite's write lock."""
    return await _lane(writing=False).submit(partial(work, *args, **kwargs))


async def look_up(work: Callable[[], Result]) -> Result:
    """Like `read`, for one statement on a table without row-level security, which needs no transaction."""
    return await _lane(writing=False).submit(work, atomic=False)


@dataclass
class _Job:
    work: Callable[[], Any]
    future: asyncio.Future[Any]
    atomic: bool
    result: Any = None
    error: Exception | None = None

    def answer(self) -> None:
        if self.future.cancelled():
            return
        if self.error:
            self.future.set_exception(self.error)
        else:
            self.future.set_result(self.result)


class _Lane:
    """A queue of jobs and the threads that work it, each with a connection of its own."""

    def __init__(self, threads: int, run: Callable[["_Lane", list[_Job]], None]) -> None:
        self._waiting: queue.PriorityQueue[tuple[int, int, _Job]] = queue.PriorityQueue()
        self._arrivals = itertools.count()
        for _ in range(threads):
            threading.Thread(target=self._work, args=[run], name="agenthost-db", daemon=True).start()

    def submit(
        self, work: Callable[[], Result], priority: int = 1, atomic: bool = True
    ) -> asyncio.Future[Result]:
        future = asyncio.get_running_loop().create_future()
        self._waiting.put((priority, next(self._arrivals), _Job(work, future, atomic)))
        return future

    def take(self, *, wait: bool) -> _Job | None:
        with suppress(queue.Empty):
            while (job := self._waiting.get(wait)[2]).future.cancelled():
                pass
            return job
        return None

    def _work(self, run: Callable[["_Lane", list[_Job]], None]) -> None:
        while job := self.take(wait=True):
            jobs = [job]
            try:
                run(self, jobs)
            except Exception as error:
                for job in jobs:
                    job.error = error
            for job in jobs:
                with suppress(RuntimeError):  # Its loop has closed.
                    job.future.get_loop().call_soon_threadsafe(job.answer)
            del job, jobs  # An idle thread must not keep a turn's data alive.


@cache
def _lane(*, writing: bool) -> _Lane:
    if connection.vendor != "sqlite":
        return _Lane(conf().database_threads, _in_own_transaction)
    return _Lane(1, _in_shared_commit) if writing else _Lane(conf().database_threads, _without_transaction)


def _in_own_transaction(_: _Lane, jobs: list[_Job], retry: bool = True) -> None:
    committing = False
    try:
        if connection.connection is None:
            _connect()
        with transaction.atomic() if jobs[0].atomic else nullcontext():
            jobs[0].result = jobs[0].work()
            committing = True
    except (OperationalError, InterfaceError, InternalError) as error:
        # The connection may only have gone stale, as after a restart or a pooler's timeout. The last
        # class covers a transaction that the server ended for idling, and a server that is now a standby.
        connection.close()
        if committing or not retry:
            raise DatabaseUnavailable from error
        _in_own_transaction(_, jobs, retry=False)


def _connect() -> None:
    """Checked for each connection, so that no way of starting the host gets round it."""
    try:
        isolation.require()
    except isolation.NotIsolated:
        connection.close()
        raise


def _in_shared_commit(lane: _Lane, jobs: list[_Job]) -> None:
    """One flush for many jobs. Each has a savepoint, so that one's refusal does not undo another's work."""
    try:
        with transaction.atomic():
            deadline = time.monotonic() + SHARED_COMMIT_SECONDS
            for job in jobs:
                _in_savepoint(job)
                if time.monotonic() < deadline and (following := lane.take(wait=False)):
                    jobs.append(following)
    except OperationalError as error:
        connection.close()
        raise DatabaseUnavailable from error


def _in_savepoint(job: _Job) -> None:
    transaction.clean_savepoints()  # Their names then repeat, so SQLite compiles each statement once.
    try:
        with transaction.atomic():
            job.result = job.work()
    except OperationalError:
        raise  # A full disk, for one, has rolled the whole transaction back.
    except Exception as error:
        job.error = error


def _without_transaction(_: _Lane, jobs: list[_Job]) -> None:
    try:
        jobs[0].result = jobs[0].work()
    except OperationalError as error:
        connection.close()
        raise DatabaseUnavailable from error
