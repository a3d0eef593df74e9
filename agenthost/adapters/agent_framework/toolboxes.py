"""A turn's toolboxes as Agent Framework tools. The adapter adds them to each run."""

from typing import Any

from agent_framework import FunctionTool

from agenthost import toolboxes
from agenthost.agents.turn import Turn


async def tools_for(turn: Turn) -> list[FunctionTool]:
    return [_function_tool(tool) for tool in (await toolboxes.tools_for(turn)).values()]


def _function_tool(tool: toolboxes.Tool) -> FunctionTool:
    async def run(**arguments: Any) -> str:
        return await tool.reply(arguments)

    return FunctionTool(
        name=tool.name,
        description=tool.description,
        input_model=tool.parameters,
        approval_mode="always_require" if tool.needs_approval else "never_require",
        func=run,
    )
