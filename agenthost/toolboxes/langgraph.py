"""Toolboxes for LangGraph: bind `await tools_for(current_turn())` to the model, and add a `tool_node()`."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from langchain_core import messages
from langgraph.func import task
from langgraph.prebuilt.tool_node import AsyncToolCallWrapper, ToolCallRequest, ToolNode
from langgraph.types import interrupt

from agenthost import toolboxes
from agenthost.agents.outputs import ApprovalRequest
from agenthost.agents.turn import Turn, current_turn, denial

Execute = Callable[[ToolCallRequest], Awaitable[Any]]


async def tools_for(turn: Turn) -> list[dict[str, Any]]:
    """The turn's tools, as `bind_tools` takes them."""
    return [
        {
            "type": "function",
            "function": {"name": name, "description": tool.description, "parameters": tool.parameters},
        }
        for name, tool in (await toolboxes.tools_for(turn)).items()
    ]


def tool_node(
    tools: Sequence[Any] = (), *, awrap_tool_call: AsyncToolCallWrapper | None = None, **options: Any
) -> ToolNode:
    """A `ToolNode` with these arguments that also runs the toolboxes' tools."""

    async def wrap(request: ToolCallRequest, execute: Execute) -> Any:
        return await _run(
            request, (lambda own: awrap_tool_call(own, execute)) if awrap_tool_call else execute
        )

    return ToolNode(tools, awrap_tool_call=wrap, **options)


def middleware() -> Any:
    """For LangChain's `create_agent(model, middleware=[middleware()])`."""
    from langchain.agents.middleware import AgentMiddleware

    class Toolboxes(AgentMiddleware):
        async def awrap_model_call(self, request: Any, handler: Any) -> Any:
            return await handler(request.override(tools=[*request.tools, *await tools_for(current_turn())]))

        async def awrap_tool_call(self, request: ToolCallRequest, handler: Execute) -> Any:
            return await _run(request, handler)

    return Toolboxes()


async def _run(request: ToolCallRequest, run_own_tool: Execute) -> Any:
    # A node starts over when it resumes, and would repeat its other calls if they were not tasks.
    @task
    async def toolbox_call() -> Any:
        call = request.tool_call
        tool = None if request.tool else (await toolboxes.tools_for(current_turn())).get(call["name"])
        return await (_answer(call, tool) if tool else run_own_tool(request))

    return await toolbox_call()


async def _answer(call: messages.ToolCall, tool: toolboxes.Tool) -> messages.ToolMessage:
    message = partial(messages.ToolMessage, name=tool.name, tool_call_id=call["id"])
    if tool.needs_approval and not interrupt(ApprovalRequest(tool.name, call["args"], ref=call["id"])):
        # The LangGraph adapter records the tool call's id in the ref of its approval.
        decisions = [one for one in current_turn().approvals if isinstance(one.ref, dict)]
        reasons = (one.reason for one in decisions if one.ref.get("call_id") == call["id"])
        return message(denial(next(reasons, None)), status="error")
    return message(await tool.reply(call["args"]))
