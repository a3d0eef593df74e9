"""An agent's tools under the names that its model sees, and whether each asks for approval."""

import inspect
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic_ai import ExternalToolset, FunctionToolset, Tool
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.exceptions import ApprovalRequired
from pydantic_ai.native_tools import MCPServerTool
from pydantic_ai.toolsets import (
    AbstractToolset,
    ApprovalRequiredToolset,
    CombinedToolset,
    DynamicToolset,
    PrefixedToolset,
    RenamedToolset,
    WrapperToolset,
)

from agenthost.adapters import KnownTool, ToolList, code_names, reachable
from agenthost.adapters.pydantic_ai import private
from agenthost.adapters.pydantic_ai.request import flattened

_CURE = "Give it requires_approval=True."
_CLIENTS = "It is external, so the client would run it. Make it a function with requires_approval=True."
_HOSTED = "The model service runs it, and cannot ask. Reach that server as a toolbox."
_OUTPUT = "An output function cannot ask. Make it a tool with requires_approval=True."


def tools_of(agent: AbstractAgent[Any, Any]) -> ToolList:
    leaves: list[AbstractToolset[Any]] = []
    for toolset in agent.toolsets:
        toolset.apply(leaves.append)
    own = [tool for leaf in leaves if isinstance(leaf, FunctionToolset) for tool in leaf.tools.values()]
    # A hook, or a toolset of the author's own class, may ask for any of them.
    may_ask = _asks(reachable([agent.root_capability, agent.toolsets], without=[agent, *own]))
    tools = [tool for toolset in agent.toolsets for tool in _tools(toolset, may_ask)]
    outputs = [getattr(kind, "output", kind) for kind in flattened(agent.output_type)]
    tools += [KnownTool(output.__name__, _OUTPUT) for output in outputs if inspect.isfunction(output)]
    servers = [one for one in agent.root_capability.get_native_tools() if isinstance(one, MCPServerTool)]
    tools += [KnownTool(name, _HOSTED) for server in servers for name in server.allowed_tools or ()]
    complete = not servers and all(isinstance(leaf, FunctionToolset | ExternalToolset) for leaf in leaves)
    return ToolList(tools, complete=complete and not _has_dynamic(agent.toolsets))


def other_names(toolset: AbstractToolset[Any] | None, name: str) -> Iterator[str]:
    """What the tool that `toolset` offers as `name` may be called inside it."""
    if isinstance(toolset, PrefixedToolset):
        if not name.startswith(prefix := f"{toolset.prefix}_"):
            return
        yield (name := name.removeprefix(prefix))
    elif isinstance(toolset, RenamedToolset):
        yield (name := toolset.name_map.get(name, name))
    for inner in _inside(toolset):
        yield from other_names(inner, name)


def _inside(toolset: Any) -> list[AbstractToolset[Any]]:
    if isinstance(toolset, CombinedToolset):
        return list(toolset.toolsets)
    inner = toolset.wrapped if isinstance(toolset, WrapperToolset) else private.built_toolset(toolset)
    return [] if inner is None else [inner]


def _has_dynamic(toolsets: Any) -> bool:
    return any(isinstance(one, DynamicToolset) or _has_dynamic(_inside(one)) for one in toolsets)


def _tools(toolset: AbstractToolset[Any], may_ask: bool) -> Iterator[KnownTool]:
    if isinstance(toolset, FunctionToolset):
        yield from (_known(name, tool, may_ask) for name, tool in toolset.tools.items())
    elif isinstance(toolset, ExternalToolset):
        yield from (KnownTool(definition.name, _CLIENTS) for definition in toolset.tool_defs)
    for inner in _inside(toolset):
        for tool in _tools(inner, may_ask or isinstance(toolset, ApprovalRequiredToolset)):
            yield replace(tool, name=_offered(toolset, tool.name), other_names=[tool.name, *tool.other_names])


def _offered(toolset: AbstractToolset[Any], name: str) -> str:
    if isinstance(toolset, RenamedToolset):
        return next((new for new, old in toolset.name_map.items() if old == name), name)
    return f"{toolset.prefix}_{name}" if isinstance(toolset, PrefixedToolset) else name


def _known(name: str, tool: Tool[Any], may_ask: bool) -> KnownTool:
    asks = may_ask or tool.requires_approval or _asks(reachable([tool.function, tool.args_validator]))
    return KnownTool(name, None if asks else _CURE, [getattr(tool.function, "__name__", name)])


def _asks(objects: Iterator[Any]) -> bool:
    return ApprovalRequired.__name__ in code_names(objects)
