"""The tools of an agent, or of a workflow's agents, and whether each asks for approval."""

from collections.abc import Iterator
from typing import Any

from agent_framework import FunctionTool, HistoryProvider

from agenthost.adapters import KnownTool, ToolList
from agenthost.adapters.agent_framework import private
from agenthost.adapters.agent_framework.discovery import Parts, is_the_hosts

_CURE = 'Give it approval_mode="always_require".'
_CLIENTS = "It has no function, so the client would run it. Give it one, and have it ask for approval."
_MCP_CURE = "Have its MCP server's approval_mode ask for it."


def tools_of(parts: Parts) -> ToolList:
    tools = [tool for agent in parts.agents for tool in agent.default_options.get("tools", ())]
    servers = [server for agent in parts.agents for server in agent.mcp_tools]
    known = [_known(tool) for tool in tools if isinstance(tool, FunctionTool)]
    providers = [one for agent in parts.agents for one in agent.context_providers]
    may_add = any(not isinstance(one, HistoryProvider) and not is_the_hosts(one) for one in providers)
    return ToolList(
        [*known, *(tool for server in servers for tool in _named_by(server))],
        complete=len(known) == len(tools) and not servers and not may_add,
    )


def other_names(tool: FunctionTool) -> list[str]:
    return [private.mcp_remote_name(tool) or getattr(tool.func, "__name__", tool.name)]


def _known(tool: FunctionTool) -> KnownTool:
    cure = _CLIENTS if tool.declaration_only else None if tool.approval_mode == "always_require" else _CURE
    return KnownTool(tool.name, cure, other_names(tool))


def _named_by(server: Any) -> Iterator[KnownTool]:
    """A server is not connected yet, so only its rules name tools. They may leave out its prefix."""
    rules = server.approval_mode if isinstance(server.approval_mode, dict) else {}
    if not server.tool_name_prefix:
        asking = set(rules.get("always_require_approval") or ())
        yield from map(KnownTool, sorted(asking))
        unasked = set(rules.get("never_require_approval") or ()) - asking
        yield from (KnownTool(name, _MCP_CURE) for name in sorted(unasked))
