"""Owns every turn that runs on an event loop: starts it, keeps its lease, and sees it end."""

import asyncio
import contextvars
import logging
import time
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from agenthost.agents import registry
from agenthost.agents.registry import Agent
from agenthost.agents.turn import Identity
from agenthost.celery import nudge_workers
from agenthost.protocol.errors import ApiError
from agenthost.protocol.request import ResponseRequest
from agenthost.runtime import failures, leases, queue
from agenthost.runtime.admission import Admitted, admit
from agenthost.runtime.run import CLEAN_UP_SECONDS, Run
from sessions_app import db
from sessions_app.conf import conf

logger = logging.getLogger(__name__)
_supervisors: WeakKeyDictionary[asyncio.AbstractEventLoop, "Supervisor"] = WeakKeyDictionary()


def supervisor() -> "Supervisor":
    """The running event loop's supervisor, started on first use."""
    loop = asyncio.get_running_loop()
    if loop not in _supervisors:
        _supervisors[loop] = Supervisor()
    return _supervisors[loop]


class Supervisor:
    def __init__(self) -> None:
        self.draining = False
        self._tasks: set[asyncio.Task[None]] = set()
        self._runs: dict[int, Run] = {}
        self._work_waiting = asyncio.Event()
        self._chores = [_detached(self._keep_leases()), _detached(self._reap())]

    async def start(
        self, identity: Identity, agent: Agent, request: ResponseRequest, trace: dict[str, str]
    ) -> Run | Admitted:
        """Admit a turn. A foreground one is now running, and a background one is queued."""
        self._check_room()
        started: asyncio.Future[Run | Admitted] = asyncio.get_running_loop().create_future()
        self._spawn(self._admit_and_run(started, identity, agent, request, trace))
        try:
            return await started
        except asyncio.CancelledError:
            if (
                not started.cancelled()
                and not started.exception()
                and isinstance(run := started.result(), Run)
            ):
                run.stop()
            raise

    def take_background_turns(self) -> None:
        """Make this loop a worker."""
        self._chores.append(_detached(self._work()))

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
        for chore in self._chores:
            chore.cancel()
        _supervisors.pop(asyncio.get_running_loop(), None)

    def _check_room(self) -> None:
        if self.draining:
            raise ApiError(503, "server_draining", "This server is shutting down.", retry_after=1)
        if len(self._tasks) >= conf().max_running_turns:
            raise ApiError(503, "server_busy", "This server is running all the turns it may.", retry_after=1)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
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
            inspection = await agent.inspection()
            if inspection.problems:
                message = f"This agent fails the readiness check {next(iter(inspection.problems))}."
                raise ApiError(503, "agent_not_ready", message, param="model")
            admitted = await db.write(admit, identity, agent, inspection, request, trace)
        except Exception as error:
            if not started.cancelled():
                started.set_exception(error)
            return
        run = None if request.background else Run(admitted, agent, stream=request.stream)
        if not started.cancelled():
            started.set_result(run or admitted)
        elif run:
            run.stop()
        if run:
            await self._execute(run)
        else:
            nudge_workers()

    async def _execute(self, run: Run) -> None:
        lease = run.row.lease or 0
        self._runs[lease] = run
        try:
            await run.execute()
        finally:
            del self._runs[lease]

    async def _keep_leases(self) -> None:
        renew_at = 0.0
        while True:
            await asyncio.sleep(_tick())
            now = time.monotonic()
            for run in self._runs.values():
                if (
                    run.live
                    and now - run.live.read_at > conf().stalled_reader_seconds + conf().heartbeat_seconds
                ):
                    run.stop()
            with _surviving_errors():
                if self._runs and now >= renew_at:
                    runs = dict(self._runs)
                    held = await db.write_first(partial(leases.renew, list(runs)))
                    renew_at = now + conf().lease_seconds / 3 - _tick() / 2
                else:  # Between renewals, look only for background turns that were cancelled.
                    runs = {lease: run for lease, run in self._runs.items() if run.row.background}
                    held = await db.read(leases.still_held, list(runs)) if runs else set()
                for lease in runs.keys() - held:
                    runs[lease or 0].stop(failures.INTERRUPTED)

    async def _reap(self) -> None:
        """Every process ends other processes' dead turns, so that this needs no worker or schedule."""
        while True:
            await asyncio.sleep(_tick())
            with _surviving_errors():
                dead = [
                    (owner, id_)
                    for owner, id_, lease in await db.read(leases.overdue)
                    if lease not in self._runs
                ]
                await asyncio.gather(*(db.write(leases.reap, *turn) for turn in dead))

    async def _work(self) -> None:
        while not self.draining:
            self._work_waiting.clear()
            with _surviving_errors():
                await self._claim_waiting()
            with suppress(TimeoutError):  # The sweep: it finds the turns whose nudge was lost.
                await asyncio.wait_for(self._work_waiting.wait(), _tick())

    async def _claim_waiting(self) -> None:
        room = conf().worker_turns - len(self._tasks)
        ready = [
            name for name, agent in list(registry.agents.items()) if not (await agent.inspection()).problems
        ]
        for owner, turn_id in await db.read(queue.waiting, ready, room) if room > 0 else ():
            if not self.draining and (admitted := await db.write(queue.claim, owner, turn_id)):
                self._spawn(self._run_claimed(admitted))

    async def _run_claimed(self, admitted: Admitted) -> None:
        await self._execute(Run(admitted, registry.agents[admitted.turn.session.agent]))
        if len(self._tasks) >= conf().worker_turns:
            asyncio.get_running_loop().call_soon(self.nudge)


@contextmanager
def _surviving_errors() -> Iterator[None]:
    """A chore has to outlive an outage, or any other error in one of its rounds."""
    try:
        yield
    except db.DatabaseUnavailable:
        logger.warning("The database is unavailable")
    except Exception:
        logger.exception("A round of upkeep failed")


def _tick() -> float:
    return min(1.0, conf().lease_seconds / 6)


def _detached(chore: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    """A task that inherits nothing from the request that happened to start it."""
    return asyncio.create_task(chore, context=contextvars.Context())
