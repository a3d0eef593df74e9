"""agenthost's own Celery app, with a queue of its own, so that it can sit beside a project's."""

import logging
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import cache

from celery import Celery
from django.conf import settings

from agenthost.processes import setting_up
from sessions_app.conf import conf

logger = logging.getLogger(__name__)
EMBEDDED = "sqla+sqlite:///"
QUEUE = "agenthost"

_sender = ThreadPoolExecutor(1, "agenthost-nudge")
_nudge_waiting = threading.Event()


def broker_url() -> str:
    return getattr(settings, "CELERY_BROKER_URL", "") or "memory://"


@cache
def celery_app() -> Celery:
    app = Celery(
        "agenthost", broker=broker_url(), set_as_current=False, include=["agenthost.tasks"], fixups=[]
    )
    interval = conf().prune_interval_seconds
    app.conf.update(
        task_default_queue=QUEUE,
        task_ignore_result=True,
        task_publish_retry=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_transport_options=_transport_options(),
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
        worker_prefetch_multiplier=0,
        beat_schedule={
            "prune": {"task": "agenthost.prune", "schedule": interval, "options": {"expires": interval}}
        },
    )
    if broker_url().startswith(EMBEDDED):
        # The transport makes its tables and its queue on first use, and a worker that loses that race dies.
        with setting_up(broker_url().removeprefix(EMBEDDED)), app.connection_for_write() as broker:
            broker.default_channel.queue_declare(QUEUE)
    return app


def nudge_workers() -> None:
    """Ask a worker to look at the queue now. It never blocks or fails: workers also look by themselves."""
    if not _nudge_waiting.is_set():
        _nudge_waiting.set()
        _sender.submit(_send_nudge)


def purge_embedded_broker() -> None:
    """The SQLAlchemy transport keeps every message that it has delivered."""
    if broker_url().startswith(EMBEDDED):
        path = broker_url().removeprefix(EMBEDDED)
        with closing(sqlite3.connect(path, timeout=20)) as broker, suppress(sqlite3.OperationalError), broker:
            broker.execute("DELETE FROM kombu_message WHERE NOT visible")


def _send_nudge() -> None:
    _nudge_waiting.clear()
    started = time.thread_time()
    try:
        # A connection that never retries, so that a dead broker cannot keep this process from exiting.
        options = {"max_retries": 0, "socket_timeout": 2, "socket_connect_timeout": 2}
        with celery_app().connection_for_write(
            transport_options={} if _transport_options() else options
        ) as broker:
            celery_app().send_task("agenthost.nudge", connection=broker, expires=60)
    except Exception as error:
        logger.warning("The broker is unavailable (%s). Workers will find the turn.", type(error).__name__)
    # Sending holds the GIL for milliseconds. The turns of a flood share the next nudge.
    time.sleep(min(20 * (time.thread_time() - started), 0.25))


def _transport_options() -> dict[str, object]:
    return {"connect_args": {"timeout": 20}} if broker_url().startswith(EMBEDDED) else {}
