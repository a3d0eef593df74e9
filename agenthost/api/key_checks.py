"""Looks up API keys. A back end sends one key with all its users' requests, so they share look-ups."""

import asyncio
import contextvars
from functools import partial

from sessions_app import db
from sessions_app.stores import keys

# By event loop and key, those who wait for the next look-up. A key is here while one is under way.
_waiting: dict[tuple[asyncio.AbstractEventLoop, str], list[asyncio.Future[str | None]]] = {}
_tasks: set[asyncio.Task[None]] = set()


async def tenant_of(key: str) -> str | None:
    """By a look-up that starts after this call, so that no revocation is missed."""
    loop = asyncio.get_running_loop()
    answer: asyncio.Future[str | None] = loop.create_future()
    if (loop, key) in _waiting:
        _waiting[loop, key].append(answer)
    else:
        _waiting[loop, key] = [answer]
        _tasks.add(task := loop.create_task(_look_up(loop, key), context=contextvars.Context()))
        task.add_done_callback(_tasks.discard)
    return await answer


async def _look_up(loop: asyncio.AbstractEventLoop, key: str) -> None:
    try:
        while answers := _waiting[loop, key]:
            _waiting[loop, key] = []
            try:
                tenant = await db.look_up(partial(keys.tenant_of, key))
            except Exception as error:
                # Those who came meanwhile would only wait as long again.
                for answer in (*answers, *_waiting[loop, key]):
                    if not answer.done():
                        answer.set_exception(error)
                return
            for answer in answers:
                if not answer.done():
                    answer.set_result(tenant)
    finally:
        del _waiting[loop, key]
