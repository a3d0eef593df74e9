"""agenthost's own Celery app, with a queue of its own, so that it can sit beside a project's."""

import logging
import sqlite3
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import cache
from typing import Any

from celery import Celery
from celery.app.amqp import AMQP
from django.conf import settings
from kombu.connection import Connection

from sessions_app.conf import conf
from sessions_app.file_lock import setting_up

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
        "agenthost",
        broker=broker_url(),
        amqp=_VerifyingAMQP,
        set_as_current=False,
        include=["agenthost.tasks"],
        fixups=[],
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
        # RabbitMQ times `expiration` itself. `expires` is a date, which a worker judges by its own clock.
        beat_schedule={
            "prune": {"task": "agenthost.prune", "schedule": interval, "options": {"expiration": interval}}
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


def cause_of(error: BaseException) -> str:
    """Why the broker failed, for the log. Other errors give only a type: their text may quote the URL."""
    link: BaseException | None = error
    while link:
        if isinstance(link, ssl.SSLCertVerificationError):
            return f"its certificate was refused: {link.verify_message}"
        link = link.__cause__ or link.__context__
    return type(error).__name__


class _VerifyingConnection(Connection):
    """Checks the broker's certificate and name. Kombu checks neither for Redis, and no name for AMQP."""

    # Kombu calls this for every connection, copy and failover. Celery's `broker_use_ssl` would not do,
    # since any TLS option in the URL replaces all of it.
    def _init_params(self, *args: Any, **params: Any) -> None:
        transport, given = params["transport"], params["ssl"]
        options = given if isinstance(given, dict) else {}
        if transport == "rediss" or (given and transport == "redis"):
            params["ssl"] = _redis_tls(options)
        elif transport == "amqps" or (given and transport in ("amqp", "pyamqp")):
            params["ssl"] = _amqp_tls(options, params["hostname"] or "localhost")
        super()._init_params(*args, **params)  # type: ignore[no-untyped-call]


class _VerifyingAMQP(AMQP):  # type: ignore[misc]
    Connection = _VerifyingConnection


def _redis_tls(given: dict[str, Any]) -> dict[str, Any]:
    options = {"ssl_cert_reqs": ssl.CERT_REQUIRED, **given}
    return {"ssl_check_hostname": options["ssl_cert_reqs"] != ssl.CERT_NONE, **options}


def _amqp_tls(given: dict[str, Any], host: str) -> dict[str, Any]:
    # Kombu reads a URL's options under Redis's names, and py-amqp takes them without the prefix.
    options = {name.removeprefix("ssl_"): value for name, value in given.items()}
    if options.setdefault("cert_reqs", ssl.CERT_REQUIRED) == ssl.CERT_NONE:
        return options
    # Kombu replaces `localhost` with its address when it connects, and later copies start from that.
    if (options.get("server_hostname"), host) != ("localhost", "127.0.0.1"):
        options["server_hostname"] = host
    return options


def _send_nudge() -> None:
    _nudge_waiting.clear()
    started = time.thread_time()
    try:
        # A connection that never retries, so that a dead broker cannot keep this process from exiting.
        options = {"max_retries": 0, "socket_timeout": 2, "socket_connect_timeout": 2}
        with celery_app().connection_for_write(
            transport_options={} if _transport_options() else options
        ) as broker:
            celery_app().send_task("agenthost.nudge", connection=broker, expiration=60)
    except Exception as error:
        logger.warning("The broker is unavailable (%s). Workers will find the turn.", cause_of(error))
    # Sending holds the GIL for milliseconds. The turns of a flood share the next nudge.
    time.sleep(min(20 * (time.thread_time() - started), 0.25))


def _transport_options() -> dict[str, object]:
    return {"connect_args": {"timeout": 20}} if broker_url().startswith(EMBEDDED) else {}
