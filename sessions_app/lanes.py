"""A queue of database jobs in which users take turns, and the threads that work it."""

import heapq
import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from sessions_app.budget import Reservation, rest_after

_POLL_SECONDS = 0.02


@dataclass(eq=False)
class Job:
    work: Callable[[], Any]
    # Called once, from any thread, with the result and the error.
    on_end: Callable[[Any, Exception | None], None] | None
    is_cancelled: Callable[[], bool]
    reservation: Reservation | None = None
    atomic: bool = True
    result: Any = None
    error: Exception | None = None
    # Since when another transaction's lock has kept it, or its user's jobs before it, from running.
    blocked_since: float | None = None

    @property
    def user(self) -> Hashable:
        return self.reservation and self.reservation.user

    def end(self, error: Exception | None = None) -> None:
        on_end, self.on_end = self.on_end, None
        # An error's traceback leads back to this job, and `is_cancelled` to the future that holds the error.
        error, self.error, self.is_cancelled = error or self.error, None, lambda: False
        if on_end:
            on_end(self.result, error)


class Blocked(Exception):
    """The job met a lock. It is to be run again later, and not to hold a thread meanwhile."""


class Lane:
    """With `one_each`, a user has at most one job running, so that they cannot occupy every thread."""

    RETRY_SECONDS = 0.25

    def __init__(self, threads: int, run: Callable[["Lane", list[Job]], None], *, one_each: bool) -> None:
        self.threads, self._run, self._one_each = threads, run, one_each
        self._changed = threading.Condition()
        self._urgent: deque[Job] = deque()
        # Lists, since a deque takes 760 bytes and 10,000 users may be waiting.
        self._queues: dict[Hashable, list[Job]] = {}
        # The users whose next job may start, in order. None stands for the host's own work.
        self._ready: deque[Hashable] = deque()
        self._blocked: deque[tuple[float, Job]] = deque()
        self._order = itertools.count()
        # A heap of the users whose last job was costly, by when their next may start.
        self._resting: list[tuple[float, int, Hashable]] = []
        for _ in range(threads):
            threading.Thread(target=self._work, name="agenthost-db", daemon=True).start()

    def submit(self, job: Job, *, urgent: bool = False) -> None:
        with self._changed:
            if urgent:
                self._urgent.append(job)
            elif job.user in self._queues:
                self._queues[job.user].append(job)
            else:
                self._queues[job.user] = [job]
                self._ready.append(job.user)
            self._changed.notify()

    def take(self, *, wait: bool) -> Job | None:
        with self._changed:
            while True:
                job = self._next()
                if job and job.is_cancelled():
                    self._release(job)
                elif job or not wait:
                    return job
                else:
                    self._changed.wait(_POLL_SECONDS if self._blocked or self._resting else None)

    def fail_waiting(self, error: Callable[[], Exception]) -> None:
        with self._changed:
            waiting = [*self._urgent, *(job for queue in self._queues.values() for job in queue)]
            self._urgent.clear()
            for queue in self._queues.values():
                queue.clear()
            while self._ready:
                del self._queues[self._ready.pop()]
        for job in waiting:
            job.end(error())

    def _next(self) -> Job | None:
        if self._urgent:
            return self._urgent.popleft()
        if self._blocked and self._blocked[0][0] <= time.monotonic():
            return self._blocked.popleft()[1]
        while self._resting and self._resting[0][0] <= time.monotonic():
            self._advance(heapq.heappop(self._resting)[2])
        if not self._ready:
            return None
        job = self._queues[user := self._ready.popleft()].pop(0)
        if not self._is_exclusive(job):
            self._advance(user)
        return job

    def _is_exclusive(self, job: Job) -> bool:
        return self._one_each and job.user is not None

    def _advance(self, user: Hashable) -> None:
        if self._queues[user]:
            self._ready.append(user)
        else:
            del self._queues[user]

    def _release(self, job: Job, rest: float = 0) -> None:
        if self._is_exclusive(job):
            if self._queues[job.user] and job.blocked_since:
                self._queues[job.user][0].blocked_since = job.blocked_since
            if rest:
                heapq.heappush(self._resting, (time.monotonic() + rest, next(self._order), job.user))
            else:
                self._advance(job.user)

    def _work(self) -> None:
        while job := self.take(wait=True):
            jobs, failure, started = [job], None, time.thread_time()
            try:
                self._run(self, jobs)
            except Blocked:
                with self._changed:
                    self._blocked.append((time.monotonic() + self.RETRY_SECONDS, job))
                continue
            except Exception as error:
                failure = error
            rest = rest_after(time.thread_time() - started)
            with self._changed:
                for job in jobs:
                    self._release(job, rest)
            for job in jobs:
                job.end(failure)
            del job, jobs, failure  # An idle thread must not keep a turn's data alive.
