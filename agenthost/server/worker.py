"""A worker process: Celery takes the messages, and one long-lived event loop runs the turns."""

import asyncio
import logging
import signal
import sys
import threading
import time
import warnings
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from typing import Any

import uvloop
from celery import signals
from celery.beat import EmbeddedService, Scheduler
from celery.exceptions import SecurityWarning

from agenthost.celery import EMBEDDED, broker_url, cause_of, celery_app
from agenthost.health import workers
from agenthost.runtime.lease_keeper import surviving_errors
from agenthost.runtime.supervisor import supervisor
from agenthost.server import processes
from sessions_app import db
from sessions_app.conf import conf

logger = logging.getLogger(__name__)
POLL_SECONDS = 0.1


def run(*, beat: bool) -> None:
    """Work until SIGTERM or SIGINT, then drain."""
    app = celery_app()
    draining: list[Future[None]] = []

    def start_draining(sig: str = "", **_: Any) -> None:
        grace = 0 if sig == "SIGINT" else conf().drain_seconds
        processes.exit_within(grace + processes.CUTTING_OFF_SECONDS)
        draining.append(asyncio.run_coroutine_threadsafe(_drain(grace), _loop()))

    def start_schedule(**_: Any) -> None:
        schedule().start()

    signals.worker_shutting_down.connect(start_draining)
    signals.setup_logging.connect(_keep_djangos_logging)
    if beat:
        signals.worker_ready.connect(start_schedule)
    if broker_url().startswith(EMBEDDED):
        # The transport passes every option on to SQLAlchemy, so this one cannot be given as an option.
        from kombu.transport.sqlalchemy import Transport

        Transport.polling_interval = POLL_SECONDS
    # It concerns pickled messages, which this app does not accept.
    warnings.filterwarnings("ignore", category=SecurityWarning)
    app.set_current()
    quiet = {"quiet": True, "without_mingle": True, "without_gossip": True, "without_heartbeat": True}
    celery_worker = app.Worker(hostname=workers.own_name(), pool="threads", concurrency=2, **quiet)
    # Until Celery sets its own handler, which is after the first turns may have been taken.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        # Before the broker is reached, since turns can be found without it.
        asyncio.run_coroutine_threadsafe(_take_turns(), _loop())
        celery_worker.start()
    finally:
        if not draining:
            start_draining()
        draining[-1].result()


def schedule() -> threading.Thread:
    """Celery beat, as a thread. Its first run is now, or frequent restarts would mean none at all."""
    # The default scheduler would keep a file in the working directory.
    thread: threading.Thread = EmbeddedService(celery_app(), thread=True, scheduler_cls=_Scheduler)
    return thread


def nudge() -> None:
    _loop().call_soon_threadsafe(lambda: supervisor().nudge())


class _Scheduler(Scheduler):  # type: ignore[misc]
    """Celery's own stops for good after a jump of the clock, or once RabbitMQ has closed its connection."""

    _due = float("-inf")

    def tick(self) -> float:
        """Send the message if it is due by the monotonic clock, and give the seconds to sleep."""
        if not 0 < self._due - time.monotonic() <= conf().prune_interval_seconds:
            with self.app.connection_for_write() as broker:
                broker.ensure_connection(_log_retry, interval_max=5)
                self._due = time.monotonic() + conf().prune_interval_seconds
                self.apply_entry(self.schedule["prune"], producer=self.Producer(broker))
        return float(min(self._due - time.monotonic(), self.max_interval))


def _log_retry(error: Exception, _: float) -> None:
    logger.warning("The broker is unavailable (%s). The schedule will try again.", cause_of(error))


async def _take_turns() -> None:
    supervisor().on_hung = processes.exit_if_restarted
    supervisor().take_background_turns()
    while not supervisor().draining:
        with surviving_errors():
            await db.write(workers.beat)
        await asyncio.sleep(workers.BEAT_SECONDS)


async def _drain(grace: float) -> None:
    await supervisor().drain(grace)
    processes.exit_within(processes.TIDYING_SECONDS)
    with surviving_errors():
        await db.write(workers.sign_off)


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """One loop for the life of the process, since agents' clients bind to the loop that first used them."""
    loop = uvloop.new_event_loop()

    def run_for_ever() -> None:
        while True:
            # From an agent's callback. Tasks' are caught sooner.
            with suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()

    threading.Thread(target=run_for_ever, name="agenthost-turns", daemon=True).start()
    return loop


def _keep_djangos_logging(**_: Any) -> None:
    """Celery sets logging up itself unless this signal has a receiver."""
