"""Retrieves responses with the function behind `GET /responses/{id}`, at a fraction of a request's cost."""

import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import django

from tests.chaos.record import Ending


def endings(environment, turns):
    """The `Ending` of each turn, or None if its user cannot retrieve it."""
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), _set_up, [environment]) as pool:
        yield from pool.map(
            _ending, [seen.user for seen in turns], [seen.id for seen in turns], chunksize=100
        )


def _set_up(environment):
    os.environ.clear()
    os.environ.update(environment, DJANGO_SETTINGS_MODULE="agenthost.settings")
    django.setup()


def _ending(user, turn_id):
    from agenthost.agents.turn import Identity
    from agenthost.protocol.errors import ApiError
    from agenthost.protocol.wire import encode
    from agenthost.resources import responses
    from sessions_app.scopes import atomic

    try:
        with atomic():
            return Ending.of(json.loads(encode(responses.retrieve(Identity(user_id=user), turn_id))))
    except ApiError:
        return None
