"""Toolboxes for the OpenAI Agents SDK: `Agent(name=..., mcp_servers=[server()])`."""

from typing import Any

import mcp_types as types
from agents.mcp import MCPServer

from agenthost.agents.turn import current_turn
from agenthost.toolboxes import tools_for


def server() -> MCPServer:
    """Offers each run the tools of its own turn. It needs no connecting or cleaning up."""
    return _Toolboxes(require_approval=_needs_approval)


async def _needs_approval(_context: object, _agent: object, tool: types.Tool) -> bool:
    return (await tools_for(current_turn()))[tool.name].needs_approval


class _Toolboxes(MCPServer):
    @property
    def name(self) -> str:
        return "toolboxes"

    async def list_tools(self, run_context: object = None, agent: object = None) -> list[types.Tool]:
        return [
            types.Tool(name=tool.name, description=tool.description, input_schema=tool.parameters)
            for tool in (await tools_for(current_turn())).values()
        ]

    async def call_tool(
        self, tool_name: str, arguments: dict[str, Any] | None, meta: dict[str, Any] | None = None
    ) -> types.CallToolResult:
        tool = (await tools_for(current_turn()))[tool_name]
        # The SDK would show its model any other file as Base64 text.
        result = await tool.run_for_model(arguments or {}, lambda file: file.is_image)
        images = (types.ImageContent(data=one.base64, mime_type=one.media_type) for one in result.for_model)
        content: list[types.ContentBlock] = [types.TextContent(text=result.text), *images]
        return types.CallToolResult(content=content, is_error=result.failed)

    async def list_prompts(self) -> types.ListPromptsResult:
        return types.ListPromptsResult(prompts=[])

    async def get_prompt(self, name: str, arguments: dict[str, Any] | None = None) -> types.GetPromptResult:
        raise LookupError("Toolboxes offer tools, and no prompts.")

    async def connect(self) -> None:
        """The host connects for each turn."""

    async def cleanup(self) -> None:
        """The host disconnects when the turn ends."""
