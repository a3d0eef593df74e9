"""A turn's toolboxes as Agent Framework tools. The adapter adds them to each run."""

from typing import Any

from agent_framework import Content, FunctionTool

from agenthost import Turn
from agenthost.toolboxes import Tool, tools_for


async def toolbox_tools(turn: Turn) -> list[FunctionTool]:
    return [_function_tool(tool) for tool in (await tools_for(turn)).values()]


def _function_tool(tool: Tool) -> FunctionTool:
    async def run(**arguments: Any) -> list[Content]:
        result = await tool.run_for_model(arguments)
        files = (Content.from_data(one.data, one.media_type, name=one.filename) for one in result.for_model)
        return [Content.from_text(result.text), *files]

    return FunctionTool(
        name=tool.name,
        description=tool.description,
        input_model=tool.parameters,
        approval_mode="always_require" if tool.needs_approval else "never_require",
        func=run,
    )
