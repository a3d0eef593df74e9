"""The Celery app, for `celery -A agenthost`. It has its own queue, so that it can sit beside a project's."""

import logging
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import django
from celery import Celery, signals
from django.apps import apps
from django.conf import settings

from agenthost.broker_tls import VerifyingAMQP, cause_of
from sessions_app.conf import conf

if not settings.configured:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "agenthost.settings")

logger = logging.getLogger(__name__)
# Celery's own Django fixup would also act on a project's workers, and on every web process's import path.
app = Celery("agenthost", amqp=VerifyingAMQP, set_as_current=False, include=["agenthost.tasks"], fixups=[])
app.steps["worker"].add("agenthost.server.worker:TakeTurns")
app.steps["worker"].add("agenthost.server.deliveries:SendWebhooks")

_sender = ThreadPoolExecutor(1, "agenthost-sender")
_nudge_waiting = threading.Event()


def has_broker() -> bool:
    """Without one, a task runs in the process that sends it."""
    return bool(getattr(settings, "CELERY_BROKER_URL", ""))


def send_soon(task: str, *arguments: object) -> None:
    """Never blocks or fails. What is owed stands in the database, so a lost message only delays it."""
    _sender.submit(_send, task, arguments)


def nudge_workers() -> None:
    """Ask a worker to look for queued turns now. Workers also look by themselves."""
    if has_broker() and not _nudge_waiting.is_set():
        _nudge_waiting.set()
        _sender.submit(_send_nudge)


def _send(task: str, arguments: tuple[object, ...], **options: Any) -> None:
    # A connection that never retries, so that a dead broker cannot keep this process from exiting.
    impatient = {"max_retries": 0, "socket_timeout": 2, "socket_connect_timeout": 2}
    try:
        with app.connection_for_write(transport_options=impatient) as broker:
            app.send_task(task, arguments, connection=broker, retry=False, **options)
    except Exception as error:
        logger.warning("The broker is unavailable (%s). Workers will find the work.", cause_of(error))


def _send_nudge() -> None:
    _nudge_waiting.clear()
    started = time.thread_time()
    _send("agenthost.nudge", (), expiration=60)
    # Sending holds the GIL for milliseconds. The turns of a flood share the next nudge.
    time.sleep(min(20 * (time.thread_time() - started), 0.25))


def _configuration() -> dict[str, Any]:
    interval = conf().prune_interval_seconds
    return {
        "broker_url": settings.CELERY_BROKER_URL if has_broker() else "memory://localhost",
        "broker_connection_retry_on_startup": True,
        "broker_connection_max_retries": None,
        "task_always_eager": not has_broker(),
        "task_default_queue": "agenthost",
        "control_exchange": "agenthost",
        "task_ignore_result": True,
        "result_expires": None,
        # Threads, since a nudge has to reach the process that runs the turns.
        "worker_pool": "threads",
        "worker_concurrency": 2,
        # So that the batches of a prune spread over the workers.
        "worker_prefetch_multiplier": 1,
        "worker_hijack_root_logger": False,
        "worker_redirect_stdouts": False,
        "beat_scheduler": "agenthost.server.schedule:MonotonicScheduler",
        # RabbitMQ times `expiration` itself. `expires` is a date, which a worker judges by its own clock.
        "beat_schedule": {
            "prune": {"task": "agenthost.prune", "schedule": interval, "options": {"expiration": interval}}
        },
    }


def _set_up_django(**_: Any) -> None:
    if not apps.ready:
        django.setup()


app.add_defaults(_configuration)
signals.import_modules.connect(_set_up_django, sender=app)
