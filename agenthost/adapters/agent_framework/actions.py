"""Puts each tool call on record before it starts, whichever of a turn's agents makes it."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from agent_framework import (
    Agent,
    AgentResponse,
    AgentResponseUpdate,
    FunctionInvocationContext,
    FunctionTool,
    RawAgent,
)
from agent_framework.exceptions import UserInputRequiredException

from agenthost import ToolCall, Turn
from agenthost.adapters.agent_framework import model_calls, private
from agenthost.adapters.agent_framework.discovery import is_the_hosts
from agenthost.adapters.agent_framework.known_tools import other_names
from agenthost.adapters.agent_framework.replies import Reply

_recording: ContextVar[Turn] = ContextVar("agenthost_recording")


def record_tools(turn: Turn) -> None:
    """And model calls, for the rest of the running turn."""
    _recording.set(turn)


def has_unseen_effects(agent: Any) -> bool:
    """A wrapper or a subclass may do anything, and a model service runs its own tools unannounced."""
    if type(agent) not in (Agent, RawAgent):
        return True
    tools = agent.default_options.get("tools", ())
    return not all(isinstance(tool, FunctionTool) for tool in tools)


async def record_hosted(turn: Turn, response: AgentResponse[Any]) -> list[ToolCall]:
    """For a workflow's agents, whose calls the client is not shown.

    Returns the calls to report: those with files for the client, and those of reviewed tools, which an
    action would take for not yet started.
    """
    reply, reported = Reply(), []
    for message in response.messages:
        about_tools = [one for one in message.contents if one.type.endswith(("_call", "_result"))]
        for call in reply.take(AgentResponseUpdate(contents=about_tools)):
            if not isinstance(call, ToolCall):
                continue
            if call.record and call.name in turn.reviewed:
                reported.append(call)
                continue
            if call.record:
                async with turn.action(call.name, call.arguments, server_label=call.server_label) as action:
                    if call.error is not None:
                        action.fail(call.error)
            if call.attachments and turn.caller.sees_results:
                reported.append(replace(call, record=False))
    return reported


async def _recorded(tool: FunctionTool, arguments: dict[str, Any], run: Callable[[], Awaitable[Any]]) -> Any:
    # The host's own tools are refusals, and toolboxes, which record themselves.
    if (turn := _recording.get(None)) is None or is_the_hosts(tool.func):
        return await run()
    hints = private.mcp_annotations(tool)
    repeatable = bool(hints and (hints.read_only_hint or hints.idempotent_hint))
    if tool.name in turn.reviewed:
        arguments = _as_approved(turn, tool, arguments)
    async with turn.action(
        tool.name, arguments, repeatable=repeatable, other_names=other_names(tool)
    ) as action:
        try:
            return turn.send_files(await run())
        except UserInputRequiredException:
            action.withdraw()  # It is called again once the user has answered.
            raise


def _as_approved(turn: Turn, tool: FunctionTool, given: dict[str, Any]) -> dict[str, Any]:
    """The approved arguments of which the framework has made `given`, by converting them to their types."""
    given = {key: one for key, one in given.items() if not isinstance(one, FunctionInvocationContext)}
    for decision in turn.approvals:
        with suppress(TypeError):
            is_its = decision.approved and decision.name == tool.name
            if is_its and private.prepared_arguments(tool, decision.arguments) == given:
                return decision.arguments
    return given


private.wrap_tool_calls(_recorded)
model_calls.watch_clients(_recording)
