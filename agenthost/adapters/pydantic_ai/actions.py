"""Puts each tool call on record before it starts."""

from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any

from pydantic_ai import RunContext, ToolDefinition
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred
from pydantic_ai.messages import ToolCallPart
from pydantic_core import to_jsonable_python

from agenthost import Action, Turn
from agenthost.adapters.pydantic_ai.known_tools import other_names

# In the metadata of a toolbox's tool, which records itself.
_TOOLBOX = "agenthost_toolbox"


def has_native_tools(agent: AbstractAgent[Any, Any]) -> bool:
    """A model service runs these unannounced. Every agent has the search for tools, which has no effect."""
    return any(
        getattr(tool, "kind", "") != "tool_search" for tool in agent.root_capability.get_native_tools()
    )


@dataclass
class _Call:
    blocks: AsyncExitStack = field(default_factory=AsyncExitStack)
    action: Action | None = None


@dataclass
class Recording(AbstractCapability[Any]):
    """Its hooks are the last before a tool and the first after it, so the author's cannot skew the record."""

    turn: Turn
    # By the identity of the call's part, since a model may use an id twice.
    calls: dict[int, _Call] = field(default_factory=dict)
    # The arguments of reviewed calls, before any hook of the author's has had them.
    validated: dict[int, Any] = field(default_factory=dict)

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def after_tool_validate(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any
    ) -> Any:
        if call.tool_name in self.turn.reviewed:
            self.validated[id(call)] = _as_json(args)
        return args

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any, handler: Any
    ) -> Any:
        running = self.calls[id(call)] = _Call()
        async with running.blocks:
            try:
                return await handler(args)
            except ApprovalRequired:
                if running.action:
                    running.action.withdraw()  # It is called again once it is approved.
                raise
            except CallDeferred:
                await running.blocks.aclose()  # It has handed its work on.
                raise
            finally:
                del self.calls[id(call)]

    async def before_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any
    ) -> Any:
        if _TOOLBOX not in (tool_def.metadata or {}):
            hints, running = tool_def.annotations, self.calls[id(call)]
            repeatable = bool(hints and (hints.read_only or hints.idempotent))
            name, arguments, names = call.tool_name, call.args_as_dict(), []
            if name in self.turn.reviewed:
                # A tool or toolset that asks by itself does so from inside, where nothing could stop it.
                if not ctx.tool_call_approved:
                    raise ApprovalRequired
                if (given := _as_json(args)) != self.validated.pop(id(call), given):
                    arguments = given
            elif self.turn.reviewed and ctx.tool_manager:
                names = list(other_names(ctx.tool_manager.toolset, name))
            action = self.turn.action(name, arguments, repeatable=repeatable, other_names=names)
            running.action = await running.blocks.enter_async_context(action)
        return args

    async def on_tool_execute_error(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: Any,
        error: Exception,
    ) -> Any:
        if action := self.calls[id(call)].action:
            action.fail(error)
        raise error

    async def after_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any, result: Any
    ) -> Any:
        running = self.calls[id(call)]
        running.action = None
        await running.blocks.aclose()
        return self.turn.send_files(result)


def _as_json(arguments: Any) -> Any:
    return to_jsonable_python(arguments, fallback=repr, bytes_mode="base64")
