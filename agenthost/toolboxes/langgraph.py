"""Toolboxes for LangGraph: bind `await tools_for(current_turn())` to the model, and add a `tool_node()`."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.func import task
from langgraph.types import interrupt

from agenthost import toolboxes
from agenthost.agents.outputs import ApprovalRequest
from agenthost.agents.turn import Turn, current_turn


async def tools_for(turn: Turn) -> list[BaseTool]:
    return [_structured_tool(tool) for tool in (await toolboxes.tools_for(turn)).values()]


def tool_node(*own_tools: BaseTool) -> Callable[..., Awaitable[dict[str, list[ToolMessage]]]]:
    """A node that runs the newest AI message's calls to the toolboxes and to `own_tools`.

    A resumed node starts over. So each call is a task, whose result is kept while another one waits.
    """

    @task
    async def call_tool(call: ToolCall) -> ToolMessage:
        tools = {tool.name: tool for tool in [*await tools_for(current_turn()), *own_tools]}
        if call["name"] not in tools:
            refusal = f"Error: there is no tool {call['name']!r}."
            return ToolMessage(refusal, name=call["name"], tool_call_id=call["id"], status="error")
        result: ToolMessage = await tools[call["name"]].ainvoke({**call, "type": "tool_call"})
        return result

    async def run_tools(state: Any) -> dict[str, list[ToolMessage]]:
        messages = state["messages"] if isinstance(state, dict) else state.messages
        asking = next(message for message in reversed(messages) if isinstance(message, AIMessage))
        return {"messages": list(await asyncio.gather(*map(call_tool, asking.tool_calls)))}

    return run_tools


def _structured_tool(tool: toolboxes.Tool) -> BaseTool:
    async def run(**arguments: Any) -> str:
        if tool.needs_approval and not interrupt(ApprovalRequest(tool.name, arguments)):
            return "The user denied this call."
        return await tool.reply(arguments)

    return StructuredTool(
        name=tool.name, description=tool.description, args_schema=tool.parameters, coroutine=run
    )
