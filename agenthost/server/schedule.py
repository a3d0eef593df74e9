"""Celery beat's scheduler."""

import logging
import threading
import time
from typing import Any

from celery.beat import EmbeddedService, Scheduler

from agenthost.broker_tls import cause_of
from agenthost.celery import app

logger = logging.getLogger(__name__)


def thread() -> threading.Thread:
    """Celery beat, as a thread that is not started yet."""
    app.loader.import_default_modules()
    service: threading.Thread = EmbeddedService(app, thread=True, scheduler_cls=MonotonicScheduler)
    return service


class MonotonicScheduler(Scheduler):  # type: ignore[misc]
    """Celery's own stops for good after a jump of the clock, or once RabbitMQ has closed its connection.

    This one keeps no file, so each entry's first run is now. Otherwise frequent restarts would mean none.
    """

    def __init__(self, *args: Any, **options: Any) -> None:
        self._due: dict[str, float] = {}
        super().__init__(*args, **options)

    def tick(self) -> float:
        """Send what is due, and give the seconds to sleep."""
        for name, entry in self.schedule.items():
            interval = entry.schedule.seconds
            if not 0 < self._due.get(name, float("-inf")) - time.monotonic() <= interval:
                with self.app.connection_for_write() as broker:
                    broker.ensure_connection(_log_retry, interval_max=5)
                    self._due[name] = time.monotonic() + interval
                    self.apply_entry(entry, producer=self.Producer(broker))
        return float(min(min(self._due.values()) - time.monotonic(), self.max_interval))


def _log_retry(error: Exception, _: float) -> None:
    logger.warning("The broker is unavailable (%s). The schedule will try again.", cause_of(error))
