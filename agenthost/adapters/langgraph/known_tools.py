"""The tools of a graph's ToolNodes, and whether anything asks for approval before each."""

import inspect
from collections.abc import Iterable, Iterator
from typing import Any

from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from agenthost import ApprovalRequest
from agenthost.adapters import KnownTool, ToolList, code_names, reachable
from agenthost.adapters.langgraph import private
from agenthost.adapters.langgraph.actions import other_names
from agenthost.adapters.langgraph.interrupts import needs_approval
from agenthost.adapters.langgraph.visibility import nodes_of

# What code that builds a request for approval has to spell.
_ASKING = {ApprovalRequest.__name__, "action_requests", "tool_approval", "HITLRequest", "needs_approval"}
_CURE = (
    "Name it in needs_approval(), or in a HumanInTheLoopMiddleware that allows approve and reject. "
    "A question or a breakpoint is the user's to answer, and an interrupt in the tool comes too late."
)


def tools_of(graphs: Iterable[Any]) -> ToolList:
    graphs = list(graphs)
    nodes = [node for graph in graphs for node in nodes_of(graph).values() if not isinstance(node, Pregel)]
    tool_nodes = [node for node in nodes if isinstance(node, ToolNode)]
    steps = [node for node in nodes if not isinstance(node, ToolNode)]
    wrappers = [private.tool_wrapper(node) for node in tool_nodes]
    tools = [tool for node in tool_nodes for tool in node.tools_by_name.values()]
    around = list(reachable([steps, wrappers], without=tools))
    may_ask = any(isinstance(one, ApprovalRequest) for one in around) or _ASKING & code_names(around)
    asked = set(_asked_for(around))
    return ToolList(
        [KnownTool(t.name, None if may_ask or t.name in asked else _CURE, other_names(t)) for t in tools],
        # A node may call a tool that no ToolNode has.
        complete=len(graphs) == 1 and bool(private.agent_node(nodes_of(graphs[0]).get("model"))),
    )


def _asked_for(objects: list[Any]) -> Iterator[str]:
    for one in objects:
        if inspect.isfunction(one) and one.__qualname__ == f"{needs_approval.__name__}.<locals>.wrap":
            yield from inspect.getclosurevars(one).nonlocals.get("names", ())
        elif any(kind.__name__ == "HumanInTheLoopMiddleware" for kind in type(one).__mro__):
            for name, rule in one.interrupt_on.items():
                if {"approve", "reject"} <= set(rule["allowed_decisions"]):
                    yield name
