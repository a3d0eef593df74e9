"""Toolboxes for Pydantic AI: `Agent(model, toolsets=[toolset()])`."""

from typing import Any

from pydantic_ai import AbstractToolset, FunctionToolset, RunContext, Tool
from pydantic_ai.toolsets import DynamicToolset

from agenthost import toolboxes
from agenthost.agents.turn import current_turn


def toolset() -> AbstractToolset[Any]:
    """Offers each run the tools of its own turn."""
    return DynamicToolset(_current_tools, per_run_step=False, id="agenthost-toolboxes")


async def _current_tools(_: RunContext[Any]) -> AbstractToolset[Any]:
    return FunctionToolset(
        [_function_tool(tool) for tool in (await toolboxes.tools_for(current_turn())).values()]
    )


def _function_tool(tool: toolboxes.Tool) -> Tool[Any]:
    async def run(**arguments: Any) -> str:
        return await tool.reply(arguments)

    made: Tool[Any] = Tool.from_schema(run, tool.name, tool.description, tool.parameters)
    made.requires_approval = tool.needs_approval
    return made
