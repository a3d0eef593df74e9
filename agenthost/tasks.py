"""Celery tasks. Neither carries data: what is owed stands in the database."""

import logging
import threading

from django.db import connection

from agenthost.celery import celery_app, purge_embedded_broker
from agenthost.governance import pruning
from agenthost.protocol.errors import ApiError
from agenthost.server import worker

logger = logging.getLogger(__name__)
_pruning = threading.Lock()


def nudge() -> None:
    worker.nudge()


def prune() -> None:
    if not _pruning.acquire(blocking=False):
        return  # The last run is still going.
    try:
        pruning.prune(scheduled=True)
        purge_embedded_broker()
    except ApiError as refusal:
        logger.error("Nothing is pruned. %s", refusal.message)
    finally:
        _pruning.release()
        connection.close()


celery_app().task(nudge, name="agenthost.nudge", shared=False)
celery_app().task(prune, name="agenthost.prune", shared=False)
