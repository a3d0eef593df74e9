"""A worker process: Celery takes the messages, and one long-lived event loop runs the turns."""

import asyncio
import os
import socket
import threading
import warnings
from concurrent.futures import Future
from datetime import UTC, datetime
from functools import cache
from typing import Any

import uvloop
from celery import signals
from celery.beat import EmbeddedService, Scheduler
from celery.exceptions import SecurityWarning

from agenthost.celery import EMBEDDED, broker_url, celery_app
from agenthost.runtime.supervisor import supervisor
from sessions_app.conf import conf

POLL_SECONDS = 0.1


def run(*, beat: bool) -> None:
    """Work until SIGTERM or SIGINT, then drain."""
    app = celery_app()
    draining: list[Future[None]] = []

    def start_draining(sig: str = "", **_: Any) -> None:
        grace = 0 if sig == "SIGINT" else conf().drain_seconds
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
    name = f"agenthost-{os.getpid()}@{socket.gethostname()}"
    quiet = {"quiet": True, "without_mingle": True, "without_gossip": True, "without_heartbeat": True}
    celery_worker = app.Worker(hostname=name, pool="threads", concurrency=2, **quiet)
    # Before the broker is reached, since turns can be found without it.
    _loop().call_soon_threadsafe(lambda: supervisor().take_background_turns())
    try:
        celery_worker.start()
    finally:
        if not draining:
            start_draining()
        draining[-1].result()


def schedule() -> threading.Thread:
    """Celery beat, as a thread. Its first run is now, or frequent restarts would mean none at all."""
    app = celery_app()
    app.conf.beat_schedule["prune"]["last_run_at"] = datetime(2000, 1, 1, tzinfo=UTC)
    # The default scheduler would keep a file in the working directory.
    thread: threading.Thread = EmbeddedService(app, thread=True, scheduler_cls=Scheduler)
    return thread


def nudge() -> None:
    _loop().call_soon_threadsafe(lambda: supervisor().nudge())


async def _drain(grace: float) -> None:
    await supervisor().drain(grace)


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """One loop for the life of the process, since agents' clients bind to the loop that first used them."""
    loop = uvloop.new_event_loop()
    threading.Thread(target=loop.run_forever, name="agenthost-turns", daemon=True).start()
    return loop


def _keep_djangos_logging(**_: Any) -> None:
    """Celery sets logging up itself unless this signal has a receiver."""
