"""Runs transactions for async code on a few shared threads, so that no request holds a connection."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import ParamSpec, TypeVar

from django.db import InterfaceError, OperationalError, connection, transaction

from sessions_app.conf import conf
from sessions_app.scopes import limit_idle_time

Params = ParamSpec("Params")
Result = TypeVar("Result")


class DatabaseUnavailable(Exception):
    """The database could not be reached. A write that ends so may or may not have been committed."""


async def write(work: Callable[Params, Result], *args: Params.args, **kwargs: Params.kwargs) -> Result:
    """Run `work` in one transaction, and return once that is on disk. `work` may be run twice."""
    loop = asyncio.get_running_loop()
    return await loop.run_in_executor(_threads(True), _attempt, partial(work, *args, **kwargs), True)


async def read(work: Callable[Params, Result], *args: Params.args, **kwargs: Params.kwargs) -> Result:
    """Run `work`, which writes nothing, without waiting for SQLite's write lock."""
    loop = asyncio.get_running_loop()
    return await loop.run_in_executor(_threads(False), _attempt, partial(work, *args, **kwargs), False)


@cache
def _threads(writing: bool) -> ThreadPoolExecutor:
    one_writer = writing and connection.vendor == "sqlite"
    return ThreadPoolExecutor(1 if one_writer else conf().database_threads, "agenthost-db")


def _attempt(work: Callable[[], Result], writing: bool, retry: bool = True) -> Result:
    committing = False
    try:
        if not writing and connection.vendor == "sqlite":
            return work()
        with transaction.atomic():
            limit_idle_time()
            result = work()
            committing = True
        return result
    except (OperationalError, InterfaceError) as error:
        connection.close()
        if committing or not retry:
            raise DatabaseUnavailable from error
    return _attempt(work, writing, retry=False)
