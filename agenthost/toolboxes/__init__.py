"""MCP servers that the operator registers for an agent. Nothing here imports Django."""

from agenthost.toolboxes.tools import Tool, tools_for

__all__ = ["Tool", "tools_for"]
