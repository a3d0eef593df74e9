"""Has a WSGI process run background turns while there is no worker, as under `runserver`."""

import asyncio
from typing import Any
from weakref import WeakSet

from agenthost.health import workers
from agenthost.runtime.lease_keeper import surviving_errors
from agenthost.runtime.supervisor import Supervisor
from sessions_app import db

_standing_by: WeakSet[Supervisor] = WeakSet()


def stand_in_for_workers(supervisor: Supervisor) -> None:
    if supervisor not in _standing_by:
        _standing_by.add(supervisor)
        supervisor.keep_up(_stand_by(supervisor))


async def _stand_by(supervisor: Supervisor) -> None:
    jobs: list[asyncio.Task[Any]] = []
    while True:
        with surviving_errors():
            await supervisor.gate.require()
            if (await db.read(workers.survey)).alive:
                while jobs:
                    jobs.pop().cancel()  # The turns that they have started run on.
            elif not jobs:
                jobs = supervisor.take_background_turns()
        await asyncio.sleep(workers.BEAT_SECONDS)
