"""Keeps a database from serving while it has another schema or is behind its ledger, and feeds that."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from agenthost.protocol.errors import ApiError
from agenthost.runtime import schema, threads
from sessions_app import db
from sessions_app.ledger import outbox
from sessions_app.ledger.outbox import LedgerState, Reader

logger = logging.getLogger(__name__)
ROUND_SECONDS = 1
NOT_MIGRATED = "The database is not migrated. Run `agenthost migrate` first."


def state(read: Reader = lambda work: work()) -> LedgerState:
    if problem := read(_schema_problem):
        return LedgerState(problem)
    return outbox.catch_up(read)


def _schema_problem() -> str:
    return NOT_MIGRATED if schema.missing_migrations(own=True) else schema.upgraded_problem()


async def fresh_state() -> LedgerState:
    return await threads.for_host(state, _ahead)


def require() -> None:
    """For an operator's request or command, which may block."""
    _refuse_at(state())


class Gate:
    """For an event loop. Requests go by the last round, so that a slow ledger delays none of them."""

    def __init__(self) -> None:
        # None until the first round, and after an outage, in which the database may have been replaced.
        self._state: LedgerState | None = None
        self._asked = asyncio.Event()
        self._this_round: asyncio.Future[LedgerState | Exception] | None = None
        self._next_round: asyncio.Future[LedgerState | Exception] = asyncio.Future()

    async def require(self) -> None:
        if (await self.latest()).problem:  # It may have been mended since.
            _refuse_at(await self._result(None))

    async def latest(self) -> LedgerState:
        return self._state or await self._result(self._this_round)

    async def catch_up(self) -> str:
        """Return once the ledger has what is committed, or cannot take it. Gives the problem, if any."""
        return (await self._result(None)).problem

    async def run(self) -> None:
        try:
            while True:
                self._asked.clear()
                self._this_round, self._next_round = self._next_round, asyncio.Future()
                self._this_round.set_result(await self._round())
                self._this_round = None
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._asked.wait(), ROUND_SECONDS)
        finally:
            for waited_for in filter(None, (self._this_round, self._next_round)):
                waited_for.set_result(db.DatabaseUnavailable())

    async def _round(self) -> LedgerState | Exception:
        try:
            found = await fresh_state()
        except Exception as error:
            self._state = None
            return error
        if found.problem and found.problem != (self._state or LedgerState()).problem:
            logger.error(found.problem)
        self._state = found
        return found

    async def _result(self, running: "asyncio.Future[LedgerState | Exception] | None") -> LedgerState:
        if running is None:
            self._asked.set()
        if isinstance(found := await asyncio.shield(running or self._next_round), Exception):
            raise found
        return found


def _ahead(work: Callable[[], Any]) -> Any:
    return db.ahead(work, writing=False).result()


def _refuse_at(found: LedgerState) -> None:
    if found.problem:
        raise ApiError(503, "not_ready", found.problem, retry_after=5)
