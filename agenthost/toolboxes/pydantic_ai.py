"""Toolboxes for Pydantic AI: `Agent(model, toolsets=[toolset()])`."""

from typing import Any

from pydantic_ai import AbstractToolset, BinaryContent, FunctionToolset, RunContext, Tool, ToolFailed
from pydantic_ai.toolsets import DynamicToolset

from agenthost import toolboxes
from agenthost.agents.turn import current_turn
from agenthost.toolboxes.results import File, is_image_or_pdf


def toolset() -> AbstractToolset[Any]:
    """Offers each run the tools of its own turn."""
    return DynamicToolset(_current_tools, per_run_step=False, id="agenthost-toolboxes")


async def _current_tools(_: RunContext[Any]) -> AbstractToolset[Any]:
    return FunctionToolset(
        [_function_tool(tool) for tool in (await toolboxes.tools_for(current_turn())).values()]
    )


def _function_tool(tool: toolboxes.Tool) -> Tool[Any]:
    async def run(**arguments: Any) -> Any:
        result = await tool.run_for_model(arguments, _is_media)
        if result.failed:
            raise ToolFailed(result.text)
        files = [BinaryContent(one.data, media_type=one.media_type) for one in result.for_model]
        return [result.text, *files] if files else result.text

    made: Tool[Any] = Tool.from_schema(run, tool.name, tool.description, tool.parameters)
    made.requires_approval = tool.needs_approval
    made.metadata = {"agenthost_toolbox": tool.server_label}  # The adapter then leaves the record to it.
    return made


def _is_media(file: File) -> bool:
    """The framework keeps these from a model that cannot take them."""
    return is_image_or_pdf(file) or file.media_type.startswith(("audio/", "video/"))
