"""Finds the agents and workflows behind whatever was registered, without running any of it.

The search is bounded. A workflow that it does not reach is stopped by `guard` when it starts.
"""

import inspect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from types import CodeType, ModuleType
from typing import Any

from agent_framework import (
    BaseChatClient,
    Executor,
    FunctionalWorkflow,
    FunctionTool,
    HistoryProvider,
    RawAgent,
    Workflow,
    WorkflowAgent,
)

# The search runs for every agent that a factory builds, so it does not wander far into other data.
_DEPTH, _BREADTH = 5, 1000
_LEAVES = (str, bytes, int, float, type(None), type, ModuleType, BaseChatClient)


@dataclass
class Parts:
    agents: list[RawAgent[Any]] = field(default_factory=list)
    workflows: list[Workflow | FunctionalWorkflow] = field(default_factory=list)
    # Those that a model could call as a tool are left out, since no answer could find its way back in.
    workflow_agents: list[WorkflowAgent] = field(default_factory=list)

    @property
    def tool_names(self) -> frozenset[str]:
        """Those of the tools that run on the server."""
        tools = (tool for agent in self.agents for tool in agent.default_options.get("tools", ()))
        return frozenset(
            tool.name for tool in tools if isinstance(tool, FunctionTool) and not tool.declaration_only
        )

    @property
    def has_middleware(self) -> bool:
        """Or a context provider, which may add some to a run."""
        added = (
            one
            for agent in self.agents
            for kind in (
                agent.middleware or (),
                agent.context_providers,
                getattr(agent.client, "chat_middleware", ()),
                getattr(agent.client, "function_middleware", ()),
            )
            for one in kind
        )
        return any(not isinstance(one, HistoryProvider) and not is_the_hosts(one) for one in added)


def is_the_hosts(thing: object) -> bool:
    return str(getattr(thing, "__module__", "")).startswith("agenthost.")


def is_agent(thing: object) -> bool:
    return hasattr(type(thing), "run") and hasattr(thing, "create_session")


def discover(thing: object) -> Parts:
    parts = Parts()
    searched: dict[int, int] = {}

    def visit(value: Any, depth: int, in_tool: bool) -> None:
        if isinstance(value, _LEAVES):
            return
        if is_agent(value) or isinstance(value, Workflow | FunctionalWorkflow | Executor | FunctionTool):
            depth = _DEPTH
        if searched.get(id(value), 0) >= depth:
            return
        searched[id(value)] = depth
        if isinstance(value, RawAgent):
            parts.agents.append(value)
        elif isinstance(value, Workflow | FunctionalWorkflow):
            parts.workflows.append(value)
        elif isinstance(value, WorkflowAgent) and not in_tool:
            parts.workflow_agents.append(value)
        for held in islice(_held_by(value), _BREADTH):
            visit(held, depth - 1, in_tool or isinstance(value, FunctionTool))

    visit(thing, _DEPTH, False)
    return parts


def _held_by(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, list | tuple | set | frozenset):
        return value
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if inspect.ismethod(value):
        return [value.__self__, value.__func__]
    if inspect.isfunction(value):
        return [*_closure(value), *_named_globals(value.__code__, value.__globals__)]
    methods = [getattr(type(value), name, None) for name in ("run", "process")]
    return [*getattr(value, "__dict__", {}).values(), *filter(inspect.isfunction, methods)]


def _closure(function: Any) -> Iterable[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # The variable has no value yet.
            continue


def _named_globals(code: CodeType, namespace: Mapping[str, Any]) -> Iterable[Any]:
    for name in namespace.keys() & code.co_names:
        if is_agent(value := namespace[name]) or isinstance(value, Workflow | FunctionalWorkflow):
            yield value
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _named_globals(constant, namespace)
