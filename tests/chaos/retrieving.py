"""Retrieves responses with the function behind `GET /responses/{id}`, at a fraction of a request's cost."""

import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress

import django

from tests.chaos.client import tries
from tests.chaos.record import Ending

BATCH = 50


def endings(environment, wanted):
    """For each pair of a user and a turn's id, the `Ending`, or None if that user cannot retrieve it."""
    batches = [wanted[at : at + BATCH] for at in range(0, len(wanted), BATCH)]
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), _set_up, [environment]) as pool:
        for batch in pool.map(_endings, batches):
            yield from batch


def _set_up(environment):
    os.environ.clear()
    os.environ.update(environment, DJANGO_SETTINGS_MODULE="agenthost.settings")
    django.setup()


def _endings(batch):
    """On the host's own database threads, which prepare their statements."""
    from sessions_app import db

    for _ in tries():
        with suppress(db.DatabaseUnavailable):
            return db.write_blocking(lambda: [_ending(*one) for one in batch])
    raise TimeoutError("The database never answered.")


def _ending(user, turn_id):
    from agenthost.agents.turn import Identity
    from agenthost.protocol.errors import ApiError
    from agenthost.protocol.wire import encode
    from agenthost.resources import responses

    try:
        return Ending.of(json.loads(encode(responses.retrieve(Identity(user_id=user), turn_id))))
    except ApiError:
        return None
