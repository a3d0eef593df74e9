"""Keeps agents' MCP servers connected for as long as anything uses them."""

import asyncio
import contextvars
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from agents import Agent
from agents.mcp import MCPServer

from agenthost.adapters.openai_agents import handoffs

logger = logging.getLogger(__name__)


class _Connection:
    """In a task of its own, since the task that connects has to close, and turns end in any order."""

    def __init__(self, server: MCPServer, previous: "_Connection | None") -> None:
        self.users, self.closing = 0, asyncio.Event()
        self.ready: asyncio.Future[Exception | None] = asyncio.get_running_loop().create_future()
        # Other users' turns may share it, so it inherits nothing from this one.
        self.task = asyncio.create_task(self._hold(server, previous), context=contextvars.Context())
        self.task.add_done_callback(lambda _: self._forget(server))

    async def _hold(self, server: MCPServer, previous: "_Connection | None") -> None:
        if previous:
            await asyncio.wait([previous.task])
        try:
            await server.connect()  # type: ignore[no-untyped-call]
        except Exception as error:
            self.ready.set_result(error)
            return
        self.ready.set_result(None)
        try:
            await self.closing.wait()
        finally:
            self.closing.set()
            await server.cleanup()  # type: ignore[no-untyped-call]

    def _forget(self, server: MCPServer) -> None:
        if not self.ready.done():
            self.ready.set_result(ConnectionError("Connecting to an MCP server was cancelled."))
        if not self.task.cancelled() and (error := self.task.exception()):
            logger.error("An MCP server could not be closed", exc_info=error)
        if _connections.get(id(server)) is self:
            del _connections[id(server)]


# By the server's id. Agents that a function builds for each turn may all hold one server.
_connections: dict[int, _Connection] = {}


@asynccontextmanager
async def connected(first: Agent[Any]) -> AsyncIterator[None]:
    """The servers of every agent that `first` hands off to or uses as a tool. Lost ones connect again."""
    async with AsyncExitStack() as stack:
        for server in (server for agent in handoffs.with_inner_agents(first) for server in agent.mcp_servers):
            is_the_authors = id(server) not in _connections and getattr(server, "session", None) is not None
            if not is_the_authors:
                await stack.enter_async_context(_using(server))
        yield


@asynccontextmanager
async def _using(server: MCPServer) -> AsyncIterator[None]:
    connection = _connections.get(id(server))
    if connection is None or connection.closing.is_set():
        connection = _connections[id(server)] = _Connection(server, connection)
    connection.users += 1
    try:
        if error := await asyncio.shield(connection.ready):
            raise error
        yield
    finally:
        connection.users -= 1
        if not connection.users:
            connection.closing.set()
            if not connection.ready.done():
                connection.task.cancel()
            await asyncio.wait([connection.task])
