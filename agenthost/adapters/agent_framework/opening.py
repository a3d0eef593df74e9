"""Enters agents as `async with` does, but closes nothing that is still needed afterwards.

Closing an agent closes its client for good, and a function that builds agents often gives all the same one.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import wraps
from typing import Any
from weakref import WeakKeyDictionary

from agent_framework import (
    BaseAgent,
    BaseChatClient,
    MCPStdioTool,
    MCPStreamableHTTPTool,
    MCPWebsocketTool,
    RawAgent,
)

from agenthost import Turn, current_turn
from agenthost.adapters.agent_framework import private

_WATCHED = (BaseAgent, BaseChatClient, MCPStdioTool, MCPStreamableHTTPTool, MCPWebsocketTool)
# The ids of those that each turn has built.
_built: WeakKeyDictionary[Turn, set[int]] = WeakKeyDictionary()


@dataclass
class _Shared:
    resource: Any
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    is_entered: bool = False


_shared: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[int, _Shared]] = WeakKeyDictionary()


@asynccontextmanager
async def opened(things: Iterable[object], agents: Sequence[RawAgent[Any]]) -> AsyncIterator[None]:
    """`agents` are the chat agents in `things`. Those that their author has entered are left alone."""
    stacks = {id(agent): _AgentStack(agent) for agent in agents if not private.is_entered(agent)}
    for its in stacks.values():
        private.set_exit_stack(its.agent, its)
    async with AsyncExitStack() as stack:
        for thing in {id(one): one for one in things}.values():
            if isinstance(thing, AbstractAsyncContextManager) and not isinstance(thing, RawAgent):
                await _enter(stack, thing)
        for its in stacks.values():
            if not its.is_used:  # A wrapper may have entered it.
                await _enter(stack, its.agent)
        yield


async def _enter(stack: AsyncExitStack, resource: Any) -> None:
    turn = _running_turn()
    if turn is None or id(resource) in _built.get(turn, ()) or not isinstance(resource, _WATCHED):
        await AsyncExitStack.enter_async_context(stack, resource)
        return
    # It is older than this turn, so others use it too.
    shared = _shared.setdefault(asyncio.get_running_loop(), {}).setdefault(id(resource), _Shared(resource))
    async with shared.lock:
        if not getattr(resource, "is_connected", shared.is_entered):
            await shared.resource.__aenter__()
            shared.is_entered = True


class _AgentStack(AsyncExitStack):
    """Takes the place of the stack on which an agent enters its client and its MCP tools."""

    def __init__(self, agent: RawAgent[Any]) -> None:
        super().__init__()
        self.agent, self.is_used = agent, False
        self._is_registered = _running_turn() is None

    async def enter_async_context(self, cm: Any) -> Any:
        self.is_used = True
        if cm is not self.agent.client and not any(cm is tool for tool in self.agent.mcp_tools):
            return await super().enter_async_context(cm)
        if self._can_skip(cm):
            return cm
        if self._is_registered:
            return await super().enter_async_context(cm)
        await _enter(self, cm)
        return cm

    def _can_skip(self, resource: Any) -> bool:
        turn = _running_turn()
        if type(resource).__aenter__ is BaseChatClient.__aenter__:
            # It needs no entering and cannot be opened again, as the next test's host would need.
            return turn is None or id(resource) not in _built.get(turn, ())
        # Headers may depend on the caller, so the first turn connects such a tool.
        waits = turn is None and private.computes_headers(resource)
        return waits or getattr(resource, "is_connected", False)


def _running_turn() -> Turn | None:
    with suppress(RuntimeError):
        return current_turn()
    return None


def _watch(kind: Any) -> None:
    init = kind.__init__

    @wraps(init)
    def watched(built: object, *arguments: Any, **keywords: Any) -> None:
        init(built, *arguments, **keywords)
        if turn := _running_turn():
            _built.setdefault(turn, set()).add(id(built))

    kind.__init__ = watched


for _kind in _WATCHED:
    _watch(_kind)
