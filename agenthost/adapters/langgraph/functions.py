"""Stops an agent at a call of one of the client's functions, which its node for tools would reject."""

from typing import Any

from langchain_core.runnables import RunnableConfig, RunnableLambda
from langgraph.types import interrupt

from agenthost.adapters.langgraph.interrupts import CLIENT_FUNCTION
from agenthost.adapters.langgraph.steering import Steering
from agenthost.toolboxes import tools_for


def stopping_for_client(nodes: dict[str, Any], steering: Steering) -> dict[str, Any]:
    """The nodes of a `create_agent`. Nothing resumes this pause: the output comes as the next input."""
    if not steering.offers_functions or "tools" not in nodes:
        return nodes
    offered, tools = {tool["name"] for tool in steering.turn.tools}, nodes["tools"]

    async def run_or_stop(calls: Any, config: RunnableConfig) -> Any:
        # Each call has a task of its own.
        name = (calls[0] if isinstance(calls, list) else calls["tool_call"])["name"]
        if name in offered - steering.own_tools and name not in await tools_for(steering.turn):
            interrupt(CLIENT_FUNCTION)
        return await tools.bound.ainvoke(calls, config)

    return nodes | {"tools": tools.copy({"bound": RunnableLambda(run_or_stop)})}
