"""Owns every turn that runs on an event loop: starts it, keeps its lease, and sees it end."""

import asyncio
import contextvars
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from agenthost.agents import lifetimes, registry
from agenthost.agents.registry import Agent
from agenthost.agents.turn import Identity
from agenthost.celery import nudge_workers
from agenthost.protocol.errors import ApiError
from agenthost.protocol.request import ResponseRequest
from agenthost.runtime import (
    access,
    continuations,
    event_loop,
    expiry,
    failures,
    history_cache,
    leases,
    queue,
    retries,
    telemetry,
    threads,
)
from agenthost.runtime.admission import Admitted, admit
from agenthost.runtime.callers import key_of
from agenthost.runtime.gate import Gate
from agenthost.runtime.lease_keeper import LeaseKeeper, surviving_errors, tick
from agenthost.runtime.run import CLEAN_UP_SECONDS, Run
from sessions_app import budget, clock_jumps, db
from sessions_app.conf import conf
from sessions_app.scopes import Owner

logger = logging.getLogger(__name__)
# How long a request waits for an agent that is being opened.
OPENING_SECONDS = 30
_supervisors: WeakKeyDictionary[asyncio.AbstractEventLoop, "Supervisor"] = WeakKeyDictionary()


def supervisor() -> "Supervisor":
    """The running event loop's supervisor, started on first use."""
    loop = asyncio.get_running_loop()
    if loop not in _supervisors:
        _supervisors[loop] = Supervisor()
    return _supervisors[loop]


async def close_if_started() -> None:
    if found := _supervisors.get(asyncio.get_running_loop()):
        await found.close()


def nudge_all() -> None:
    """From any thread: have this process's workers look for queued turns."""
    for loop, one in list(_supervisors.items()):
        loop.call_soon_threadsafe(one.nudge)


class Supervisor:
    def __init__(self) -> None:
        self.draining = False
        self._tasks: set[asyncio.Task[None]] = set()
        self._runs: dict[int, Run] = {}
        # Called from another thread once the loop has been blocked for longer than any turn may take.
        self.on_hung: Callable[[], None] = lambda: None
        self._loop = asyncio.get_running_loop()
        self._keeper = LeaseKeeper(
            lambda: list(self._runs), lambda lost: self._loop.call_soon_threadsafe(self._stop_lost, lost)
        )
        self._work_waiting = asyncio.Event()
        # The queued turns that are being claimed, and by owner the count of those and of running ones.
        self._claiming: set[int] = set()
        self._shares: Counter[int] = Counter()
        self._reaping: set[int] = set()
        event_loop.protect(self._loop)
        self.gate = Gate()
        self._upkeep = [_detached(job()) for job in (self.gate.run, self._watch, self._reap, self._note_time)]
        self._upkeep += map(_detached, (expiry.keep_expiring(self.gate), history_cache.keep_sweeping()))

    async def start(
        self, identity: Identity, agent: Agent, request: ResponseRequest, trace: dict[str, str]
    ) -> Run | Admitted:
        """Admit a turn. A foreground one is now running, and a background one is queued."""
        self._check_room(identity, agent)
        started: asyncio.Future[Run | Admitted] = asyncio.get_running_loop().create_future()
        reservation = budget.current.get() or budget.Reservation(key_of(identity))
        self._spawn(reservation, partial(self._admit_and_run, started, identity, agent, request, trace))
        try:
            return await started
        except asyncio.CancelledError:
            if (
                not started.cancelled()
                and not started.exception()
                and isinstance(run := started.result(), Run)
            ):
                self.note_leaving(run)
            raise

    def note_leaving(self, run: Run) -> None:
        """Its client has left without the response. A stream is cancelled, and any other turn runs on."""
        if run.live or not conf().retry_seconds:
            run.stop()
        if conf().retry_seconds:
            self._upkeep.append(_detached(self._await_retry(run)))

    def run_with(self, lease: int | None) -> Run | None:
        return self._runs.get(lease or 0)

    def open_agents(self) -> None:
        """Start on it now, so that the first turn need not wait."""
        self._upkeep.append(_detached(registry.open_all(lifetimes.OPEN_SECONDS)))

    def take_background_turns(self, poll_seconds: float | None = None) -> list[asyncio.Task[Any]]:
        """Make this loop a worker, until these tasks are cancelled."""
        jobs = (self._work(poll_seconds), continuations.keep_starting(self.gate, self.nudge))
        return [self.keep_up(job) for job in jobs]

    def keep_up(self, job: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Run a job until this supervisor closes."""
        self._upkeep.append(task := _detached(job))
        return task

    def nudge(self) -> None:
        self._work_waiting.set()

    async def drain(self, grace: float) -> None:
        """Take no more turns, give the running ones `grace` seconds, and then end them."""
        self.draining = True
        deadline = time.monotonic() + grace
        while self._tasks and time.monotonic() < deadline + CLEAN_UP_SECONDS + 2:
            for run in self._runs.values() if time.monotonic() >= deadline else ():
                run.stop(failures.SHUTDOWN)
            await asyncio.wait(self._tasks, timeout=0.1)

    async def close(self) -> None:
        await self.drain(0)
        for job in self._upkeep:
            job.cancel()
        await lifetimes.close_all()
        _supervisors.pop(asyncio.get_running_loop(), None)

    def refuse_if_draining(self) -> None:
        if self.draining:
            raise ApiError(503, "server_draining", "This server is shutting down.", retry_after=1)

    def _check_room(self, identity: Identity, agent: Agent) -> None:
        self.refuse_if_draining()
        if len(self._tasks) >= conf().max_running_turns:
            raise ApiError(503, "server_busy", "This server is running all the turns it may.", retry_after=1)
        match threads.stuck_limit(agent.name, key_of(identity)):
            case "user":
                raise budget.OverLimit("AGENTHOST_STUCK_THREADS", 5)
            case "agent":
                raise ApiError(503, "agent_stuck", "Too many of this agent's turns are stuck.", retry_after=5)

    def _spawn(self, reservation: budget.Reservation, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        reservation.enter()
        context = contextvars.copy_context()
        context.run(budget.current.set, reservation)
        task = asyncio.create_task(work(), context=context)
        self._tasks.add(task)
        task.add_done_callback(partial(self._forget, reservation))

    def _forget(self, reservation: budget.Reservation, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        reservation.leave()
        if not task.cancelled() and task.exception():
            logger.error("A turn could not be committed", exc_info=task.exception())

    async def _admit_and_run(
        self,
        started: "asyncio.Future[Run | Admitted]",
        identity: Identity,
        agent: Agent,
        request: ResponseRequest,
        trace: dict[str, str],
    ) -> None:
        try:
            inspection = await agent.opened(OPENING_SECONDS)
            if inspection.problems:
                message = f"This agent fails the readiness check {next(iter(inspection.problems))}."
                raise ApiError(503, "agent_not_ready", message, param="model")
            admitted = await self._leasing(partial(admit, identity, agent, inspection, request, trace))
            assert admitted is not None
        except Exception as error:
            if not started.cancelled():
                started.set_exception(error)
            return
        run = None if request.background else Run(admitted, agent, stream=request.stream)
        if run is None:
            admitted.history.give_back_unused()
        if not started.cancelled():
            started.set_result(run or admitted)
        elif run:
            self.note_leaving(run)
        del request, started  # An open stream needs neither.
        if run:
            await self._execute(run)
        else:
            nudge_workers()

    async def _leasing(self, work: Callable[[], Admitted | None]) -> Admitted | None:
        """Run a transaction that takes a lease, which is kept from then on even if the loop is blocked."""
        tried: list[Admitted] = []

        def work_and_keep() -> Admitted | None:
            if admitted := work():
                tried.append(admitted)
            if admitted and (lease := admitted.turn.lease):
                limit = _agent_of(admitted).time_limit or conf().turn_seconds
                self._keeper.deadlines[lease] = time.monotonic() + limit + conf().lease_seconds
            return admitted

        admitted = None
        try:
            return (admitted := await db.write(work_and_keep))
        except db.DatabaseUnavailable:
            # Only the commit's reply may have been lost. Its turn would then wait for a lease to run out.
            if not tried or not await db.write(leases.has_landed, tried[-1].owner, tried[-1].turn):
                raise
            return (admitted := tried[-1])
        finally:
            for one in tried:
                if one is not admitted:
                    self._keeper.deadlines.pop(one.turn.lease or 0, None)

    async def _execute(self, run: Run) -> None:
        lease = run.row.lease or 0
        self._runs[lease] = run
        try:
            if run.admitted.pauses.decisions or run.admitted.pauses.answers:
                await self._tell_ledger(run)
            await run.execute()
        finally:
            del self._runs[lease], self._keeper.deadlines[lease]

    async def _await_retry(self, run: Run) -> None:
        """A client whose time-out has closed the connection tries again, perhaps on another instance."""
        budget.current.set(budget.Reservation(key_of(run.owner)))
        with surviving_errors(), suppress(db.DatabaseUnavailable):
            await db.write(retries.keep_running, run.owner, run.row.id, is_waiting=False)
            seconds = conf().retry_seconds
            while seconds > 0 and not (await asyncio.wait([run.result], timeout=seconds))[0]:
                seconds = await db.read(retries.seconds_awaited, run.owner, run.row.id)
        run.stop()

    async def _tell_ledger(self, run: Run) -> None:
        """Before a tool starts, so that no restore can reopen its approval. Otherwise stop the run."""
        deadline = time.monotonic() + conf().lease_seconds
        with surviving_errors():
            while time.monotonic() < deadline:
                with suppress(db.DatabaseUnavailable):
                    if await self.gate.catch_up():
                        run.stop(failures.RESTORED)
                    return
                await asyncio.sleep(0.2)
        run.stop(failures.NOT_STARTED)

    def _stop_lost(self, lost: set[int]) -> None:
        for lease in lost & self._runs.keys():
            self._runs[lease].stop(failures.INTERRUPTED)

    async def _watch(self) -> None:
        """Run the threads that must not depend on this loop, and cancel the streams that nobody reads."""
        stopped = threading.Event()
        for name, watch in (
            ("leases", self._keeper.run),
            ("monitor", partial(self._watch_for_blocking, event_loop.BlockingMonitor())),
        ):
            threading.Thread(target=watch, args=[stopped], name=f"agenthost-{name}", daemon=True).start()
        try:
            running_since = woke_at = time.monotonic()
            while True:
                await asyncio.sleep(2 * tick())
                # While the loop was blocked, no client had anything to read.
                running_since = time.monotonic() if time.monotonic() - woke_at > 3 else running_since
                woke_at = time.monotonic()
                unread_since = woke_at - conf().stalled_reader_seconds - conf().heartbeat_seconds
                for run in self._runs.values() if running_since < unread_since else ():
                    if run.live and run.live.read_at < unread_since:
                        run.stop()
        finally:
            stopped.set()

    def _watch_for_blocking(self, monitor: event_loop.BlockingMonitor, stopped: threading.Event) -> None:
        while not stopped.wait(tick() / 2) and not self._loop.is_closed():
            with surviving_errors():
                blocked = monitor.blocked_seconds()
                telemetry.show_stuck(threads.stuck())
                last = (
                    max(dict(self._keeper.deadlines).values(), default=0)
                    if blocked > conf().lease_seconds
                    else None
                )
                if last is not None and last < time.monotonic():
                    self.on_hung()

    async def _reap(self) -> None:
        """Every process ends other processes' dead turns, so that this needs no worker or schedule."""
        reaper = leases.Reaper()
        while True:
            await asyncio.sleep(min(1.0, conf().lease_seconds / 6))
            with surviving_errors():
                await self.gate.require()
                for owner, turn_id, lease in await db.read(reaper.overdue):
                    if (
                        self._keeper.deadlines.get(lease or 0, 0) < time.monotonic()
                        and turn_id not in self._reaping
                    ):
                        self._reaping.add(turn_id)
                        self._upkeep.append(_detached(self._reap_one(owner, turn_id)))
                self._upkeep = [job for job in self._upkeep if not job.done()]

    async def _reap_one(self, owner: Owner, turn_id: int) -> None:
        """In its user's place in the queue, so that a locked user holds up nobody else's."""
        budget.current.set(budget.Reservation(key_of(owner)))
        with surviving_errors():
            await db.write(leases.reap, owner, turn_id)
        self._reaping.discard(turn_id)

    async def _note_time(self) -> None:
        while True:
            with surviving_errors():
                await self.gate.require()
                await db.write(clock_jumps.check)
            await asyncio.sleep(60)

    async def _work(self, poll_seconds: float | None) -> None:
        while not self.draining:
            self._work_waiting.clear()
            with surviving_errors():
                await self.gate.require()
                await self._claim_waiting()
            with suppress(TimeoutError):  # Polling finds the turns whose nudge was lost.
                await asyncio.wait_for(
                    self._work_waiting.wait(), poll_seconds or min(1.0, conf().lease_seconds / 6)
                )

    async def _claim_waiting(self) -> None:
        room = conf().worker_turns - self._shares.total()
        found = await registry.open_all(patience=0.05)
        ready = [one for one in found if not found[one].problems and not threads.stuck_limit(one.name)]
        for owner, turn_id in (
            await db.read(queue.waiting, ready, room, +self._shares, set(self._claiming)) if room > 0 else ()
        ):
            if not self.draining:
                with suppress(budget.OverLimit):
                    self._spawn(
                        budget.Reservation(key_of(owner)), partial(self._claim_and_run, owner, turn_id)
                    )
                    self._claiming.add(turn_id)
                    self._shares[owner.id] += 1

    async def _claim_and_run(self, owner: Owner, turn_id: int) -> None:
        try:
            try:
                admitted = await self._leasing(partial(queue.claim, owner, turn_id))
            finally:
                self._claiming.discard(turn_id)
            if admitted:
                run = Run(admitted, _agent_of(admitted))
                if not await access.may_use(admitted.identity, run.agent):
                    run.stop()
                    with suppress(db.DatabaseUnavailable):  # They then stay used, which is the safe side.
                        await db.write(continuations.hand_back, admitted)
                await self._execute(run)
                self.nudge()
        except (db.DatabaseUnavailable, budget.OverLimit, budget.ProcessFull):
            pass  # It stays queued.
        finally:
            self._shares -= Counter([owner.id])


def _agent_of(admitted: Admitted) -> Agent:
    agent = registry.find(admitted.turn.session.agent, admitted.turn.agent_version)
    assert agent is not None
    return agent


def _detached(job: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
    """A task that inherits nothing from the request that happened to start it."""
    return asyncio.create_task(job, context=contextvars.Context())
