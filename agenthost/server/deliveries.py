"""Has a Celery worker send webhooks. The table of deliveries is the queue, so that needs no broker."""

import random
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from celery import bootsteps

from agenthost import tasks
from agenthost.runtime import gate, schema
from agenthost.runtime.lease_keeper import surviving_errors
from agenthost.webhooks import attempts
from sessions_app import db

POLL_SECONDS = 0.5
# Requests at once in one worker. A tenant's ten webhooks can take less than half of them.
THREADS, THREADS_FOR_EACH = 100, 4


class SendWebhooks(bootsteps.StartStopStep):  # type: ignore[misc]
    """Runs each task on a thread of its own. In Celery's pool, two slow receivers would stop every task."""

    def __init__(self, worker: Any, **_: Any) -> None:
        self._stopped = threading.Event()
        self._poller = threading.Thread(target=self._poll, name="agenthost-webhooks", daemon=True)
        # Each with the id of its webhook.
        self._senders: dict[threading.Thread, int] = {}

    def start(self, worker: Any) -> None:
        self._poller.start()

    def stop(self, worker: Any) -> None:
        """What is still under way after a moment is sent again by the next worker."""
        self._stopped.set()
        until = time.monotonic() + 1
        for thread in [self._poller, *self._senders]:
            if thread.is_alive():
                thread.join(max(until - time.monotonic(), 0))

    terminate = stop

    def _poll(self) -> None:
        while not self._stopped.wait(POLL_SECONDS):
            with surviving_errors():
                self._round()

    def _round(self) -> None:
        self._senders = {thread: one for thread, one in self._senders.items() if thread.is_alive()}
        waiting = _read(_webhooks_with_work)
        # A restore may have brought back a webhook that was removed.
        if not waiting or gate.state(_read).problem:
            return
        busy = Counter(self._senders.values())
        waiting.sort(key=lambda one: (busy[one], random.random()))
        for webhook_id in waiting[: THREADS - len(self._senders)]:
            if busy[webhook_id] < THREADS_FOR_EACH:
                sender = threading.Thread(
                    target=tasks.deliver.apply, args=[[webhook_id]], name="agenthost-webhook", daemon=True
                )
                sender.start()
                self._senders[sender] = webhook_id


def _webhooks_with_work() -> list[int]:
    """A worker may start before the migration has run."""
    return [] if schema.missing_migrations(own=True) else attempts.webhooks_with_work()


def _read(work: Callable[[], Any]) -> Any:
    return db.ahead(work, writing=False).result()
