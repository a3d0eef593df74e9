"""The tools of every agent that a run can reach, and whether each asks for approval."""

from collections.abc import Iterator
from typing import Any

from agents import Agent, FunctionTool, HostedMCPTool

from agenthost.adapters import KnownTool, ToolList
from agenthost.adapters.openai_agents import handoffs, private

_CURE = "Give it needs_approval=True, and no on_approval."
_HANDOFF = "A handoff cannot ask. Review the tools of the agent that it leads to."
_HOSTED = "The model service runs it. Have require_approval ask for it, with no on_approval_request."


def tools_of(first: Agent[Any]) -> ToolList:
    agents = handoffs.with_inner_agents(first)
    has_servers = any(
        agent.mcp_servers or any(isinstance(tool, HostedMCPTool) for tool in agent.tools) for agent in agents
    )
    return ToolList([tool for agent in agents for tool in _tools(agent)], complete=not has_servers)


def other_names(tool: FunctionTool) -> list[str]:
    function = getattr(tool, "__wrapped__", None)
    return [tool.qualified_name, private.mcp_tool_name(tool) or getattr(function, "__name__", tool.name)]


def _tools(agent: Agent[Any]) -> Iterator[KnownTool]:
    for tool in agent.tools:
        if isinstance(tool, HostedMCPTool):
            yield from _hosted(tool)
        else:
            asks = getattr(tool, "needs_approval", False) and not getattr(tool, "on_approval", None)
            names = other_names(tool) if isinstance(tool, FunctionTool) else ()
            yield KnownTool(tool.name, None if asks else _CURE, names)
    own = {tool.name for tool in agent.tools}
    yield from (KnownTool(name, _HANDOFF) for name in sorted(handoffs.tool_names(agent) - own))


def _hosted(tool: HostedMCPTool) -> Iterator[KnownTool]:
    """Those that its settings name."""
    rule: Any = tool.tool_config.get("require_approval")
    unasked = _names(rule.get("never")) if isinstance(rule, dict) else []
    asking = _names(rule.get("always")) if isinstance(rule, dict) else []
    for name in [*_names(tool.tool_config.get("allowed_tools")), *unasked, *asking]:
        is_unasked = rule == "never" or name in unasked or tool.on_approval_request
        yield KnownTool(name, _HOSTED if is_unasked else None)


def _names(selection: Any) -> list[str]:
    return list((selection.get("tool_names") if isinstance(selection, dict) else selection) or ())
