"""A worker process: Celery takes the messages, and one long-lived event loop runs the turns."""

import asyncio
import logging
import warnings
from concurrent.futures import Future
from typing import Any

from celery import bootsteps, signals
from celery.exceptions import SecurityWarning

from agenthost.agents import lifetimes, registry
from agenthost.celery import app, has_broker
from agenthost.health import workers
from agenthost.runtime import turn_loop
from agenthost.runtime.lease_keeper import surviving_errors
from agenthost.runtime.supervisor import supervisor
from agenthost.server import processes, schedule, startup
from sessions_app import db, isolation
from sessions_app.conf import conf
from sessions_app.database import connection

# With no broker to bring a nudge, a worker looks for queued turns this often.
POLL_SECONDS = 0.1


def run(*, beat: bool, takes_turns: bool) -> None:
    """What `celery -A agenthost worker` does, quietly and under a name of its own."""
    if beat:
        signals.worker_ready.connect(lambda **_: schedule.thread().start(), weak=False)
    # It concerns pickled messages, which this app does not accept.
    warnings.filterwarnings("ignore", category=SecurityWarning)
    app.set_current()
    quiet = {"quiet": True, "without_mingle": True, "without_gossip": True, "without_heartbeat": True}
    worker = app.Worker(
        hostname=workers.own_name(), loglevel=logging.getLogger().level, takes_turns=takes_turns, **quiet
    )
    worker.start()


class TakeTurns(bootsteps.StartStopStep):  # type: ignore[misc]
    """Has a Celery worker run background turns. It starts before the broker, which they do not need."""

    def __init__(self, worker: Any, takes_turns: bool = True, **_: Any) -> None:
        if takes_turns:
            startup.use_agents(None)
        startup.prepare_database(create=True)
        isolation.require()
        connection.close()
        self._draining: Future[None] | None = None
        signals.worker_shutting_down.connect(self._start_draining)

    def start(self, worker: Any) -> None:
        asyncio.run_coroutine_threadsafe(_take_turns(), turn_loop.own())

    def stop(self, worker: Any) -> None:
        (self._draining or self._start_draining()).result()

    terminate = stop

    def _start_draining(self, sig: str = "", **_: Any) -> Future[None]:
        grace = 0 if sig in ("SIGINT", "SIGQUIT") else conf().drain_seconds
        processes.exit_within(grace + processes.CUTTING_OFF_SECONDS)
        self._draining = asyncio.run_coroutine_threadsafe(_drain(grace), turn_loop.own())
        return self._draining


async def _take_turns() -> None:
    supervisor().on_hung = processes.exit_if_restarted
    if registry.agents:
        supervisor().take_background_turns(None if has_broker() else POLL_SECONDS)
    while not supervisor().draining:
        with surviving_errors():
            await db.write(workers.beat)
        await asyncio.sleep(workers.BEAT_SECONDS)


async def _drain(grace: float) -> None:
    await supervisor().drain(grace)
    processes.exit_within(processes.TIDYING_SECONDS)
    with surviving_errors():
        await db.write(workers.sign_off)
    await lifetimes.close_all()
