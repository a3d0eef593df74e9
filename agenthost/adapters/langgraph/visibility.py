"""Which of a graph's text is meant for the user, and when the host can know that."""

import inspect
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from agenthost.adapters import reachable
from agenthost.adapters.langgraph import private

HOOKS = (".after_model", ".after_agent", "post_model_hook")
RESULT_HOOKS = (".before_model", "pre_model_hook")
# These change a request or a tool call, and neither a reply's text nor a tool's result.
_STOCK = ("human_in_the_loop", "model_call_limit", "shell_tool", "summarization", "todo", "tool_call_limit")
_HARMLESS = {"agenthost.toolboxes.langgraph", *(f"langchain.agents.middleware.{m}" for m in _STOCK)}

Path = tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Visibility:
    """A task is "node:task id|inner node:task id", and its path is the names in that."""

    # The author's `nodes`. All inside them is shown, and nothing else is.
    named: Collection[str] | None
    # The graph under (), and each subgraph under the path of its node.
    graphs: Mapping[Path, Any]

    def streams(self, task: str) -> bool:
        if self.named is not None:
            return self.shows(task) and not self.hooks_after(task)
        return path_of(task) == self._streaming_node

    def shows(self, task: str) -> bool:
        """Whether the messages that this task returns are shown."""
        if self.named is None:
            return self.in_conversation(task)
        path = path_of(task)
        # A hook speaks for the nodes whose replies it changes.
        beside = self.graphs[path[:-1]].nodes if path[-1] in self.hooks_after(task) else ()
        return any(name in self.named for name in (*path, *beside))

    def in_conversation(self, task: str) -> bool:
        """Whether this task writes to the conversation's messages."""
        return path_of(task)[:-1] in self._sharing

    def hooks_after(self, task: str) -> frozenset[str]:
        """The nodes of this task's graph that may replace a model's reply."""
        return self._reply_hooks.get(path_of(task)[:-1], frozenset())

    def may_change_result(self, task: str) -> bool:
        """Whether this task's graph has a hook that may change a tool's result before the model sees it."""
        return path_of(task)[:-1] in self._with_result_hooks

    def is_agents(self, task: str, node: str) -> bool:
        """Whether this task is that node of a `create_agent`."""
        *outer, last = path_of(task)
        graph = self.graphs.get(tuple(outer))
        return last == node and graph is not None and bool(private.agent_node(nodes_of(graph).get("model")))

    def has_shown(self, namespace: str) -> bool:
        """Whether the finished tasks of the graph in this namespace have been shown."""
        return self.named is not None or (path_of(namespace) if namespace else ()) in self._sharing

    @cached_property
    def trusts_raw_results(self) -> bool:
        """True if nothing stands between a tool and the model that may change the result."""
        nodes = [node for graph in self.graphs.values() for node in nodes_of(graph).values()]
        wrappers = [private.tool_wrapper(node) for node in nodes if isinstance(node, ToolNode)]
        return not self._with_result_hooks and all(map(_is_harmless, wrappers))

    @cached_property
    def _sharing(self) -> set[Path]:
        """The graphs whose messages are the conversation."""
        return set(_sharing(self.graphs[()], ()))

    @cached_property
    def _reply_hooks(self) -> dict[Path, frozenset[str]]:
        return {path: _hooks(graph, HOOKS) for path, graph in self.graphs.items()}

    @cached_property
    def _with_result_hooks(self) -> set[Path]:
        return {path for path, graph in self.graphs.items() if _hooks(graph, RESULT_HOOKS)}

    @cached_property
    def _streaming_node(self) -> Path | None:
        """The node whose model's text is certainly for the user."""
        return _streaming_node(self.graphs[()], ())


def nodes_of(graph: Any) -> dict[str, Any]:
    return {name: node.bound for name, node in graph.nodes.items() if not name.startswith("__")}


def path_of(task: str) -> Path:
    # A node that starts several subgraphs numbers them.
    return tuple(part.partition(":")[0] for part in task.split("|") if not part.isdigit())


def _hooks(graph: Any, endings: tuple[str, ...]) -> frozenset[str]:
    hooks = {name: node for name, node in nodes_of(graph).items() if name.endswith(endings)}
    return frozenset(name for name, node in hooks.items() if _may_rewrite(name, node))


def _may_rewrite(name: str, node: Any) -> bool:
    owner: Any = getattr(getattr(node, "afunc", None), "__self__", None)
    if type(owner).__module__ != "langchain.agents.middleware.pii":
        return type(owner).__module__ not in _HARMLESS
    # Where it wraps the tools, a result is clean by the time that their node ends.
    unwrapped = owner.apply_to_tool_results and "awrap_tool_call" not in vars(type(owner))
    return bool(owner.apply_to_output if name.endswith(HOOKS) else unwrapped)


def _shares_messages(node: Any) -> bool:
    """A subgraph that is a node hands on its messages. One that a node's code calls may keep them."""
    return isinstance(node, Pregel) and "messages" in node.output_channels


def _sharing(graph: Any, path: Path) -> Iterator[Path]:
    yield path
    for name, node in nodes_of(graph).items():
        yield from _sharing(node, (*path, name)) if _shares_messages(node) else ()


def _streaming_node(graph: Any, path: Path) -> Path | None:
    nodes = nodes_of(graph)
    if agent := private.agent_node(nodes.get("model")):
        # Middleware around the model call may ask another model, or replace the reply.
        return None if _hooks(graph, HOOKS) or not _is_harmless(agent.wrapper) else (*path, "model")
    if len(nodes) != 1:
        return None
    [(name, only)] = nodes.items()
    if isinstance(only, Pregel):
        return _streaming_node(only, (*path, name)) if _shares_messages(only) else None
    return (*path, name)


def _is_harmless(wrapper: Any) -> bool:
    """`wrapper` goes around a model or tool call. It may be a chain of middleware."""
    if wrapper is None:
        return True
    if inspect.isfunction(wrapper) and wrapper.__module__.startswith("agenthost."):
        return _is_harmless(inspect.getclosurevars(wrapper).nonlocals.get("awrap_tool_call"))
    modules = {
        one.__func__.__module__
        for one in reachable(wrapper)
        if inspect.ismethod(one)
        and any(kind.__name__ == "AgentMiddleware" for kind in type(one.__self__).__mro__)
    }
    return bool(modules) and modules <= _HARMLESS
