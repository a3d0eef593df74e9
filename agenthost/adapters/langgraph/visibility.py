"""Which of a graph's text is meant for the user, and when the host can know that."""

import inspect
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from langgraph.pregel import Pregel

from agenthost.adapters import reachable

HOOKS = (".after_model", ".after_agent", "post_model_hook")
# These change a request or a tool call, and neither call a model nor change the text of a reply.
_HARMLESS_HOOK = "HumanInTheLoopMiddleware.after_model"
_HARMLESS_WRAPPER = "agenthost.toolboxes.langgraph"

Path = tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Visibility:
    """A task is "node:task id|inner node:task id", and its path is the names in that."""

    # The author's `nodes`. All inside them is shown as it comes, and nothing else is.
    named: Collection[str] | None
    # The graphs whose messages are the conversation, each with its nodes that may replace a model's reply.
    graphs: dict[Path, frozenset[str]]
    # The node whose model's text is certainly for the user.
    streaming_node: Path | None

    def streams(self, task: str) -> bool:
        if self.named is not None:
            return any(name in self.named for name in _path(task))
        return _path(task) == self.streaming_node

    def shows(self, task: str) -> bool:
        """Whether the messages that this task returns are shown."""
        return self.streams(task) if self.named is not None else self.in_conversation(task)

    def in_conversation(self, task: str) -> bool:
        """Whether this task writes to the conversation's messages."""
        return _path(task)[:-1] in self.graphs

    def hooks_after(self, task: str) -> frozenset[str]:
        return frozenset() if self.named is not None else self.graphs[_path(task)[:-1]]

    def has_shown(self, namespace: str) -> bool:
        """Whether the finished tasks of the graph in this namespace have been shown."""
        return self.named is not None or (_path(namespace) if namespace else ()) in self.graphs


def visibility_of(graph: Any, named: Collection[str] | None) -> Visibility:
    return Visibility(named=named, graphs=dict(_graphs(graph, ())), streaming_node=_streaming_node(graph, ()))


def _nodes(graph: Any) -> dict[str, Any]:
    return {name: node.bound for name, node in graph.nodes.items() if not name.startswith("__")}


def _hooks(graph: Any) -> frozenset[str]:
    return frozenset(name for name in graph.nodes if name.endswith(HOOKS) and name != _HARMLESS_HOOK)


def _shares_messages(node: Any) -> bool:
    """A subgraph that is a node hands on its messages. One that a node's code calls may keep them."""
    return isinstance(node, Pregel) and "messages" in node.output_channels


def _graphs(graph: Any, path: Path) -> Iterator[tuple[Path, frozenset[str]]]:
    yield path, _hooks(graph)
    for name, node in _nodes(graph).items():
        yield from _graphs(node, (*path, name)) if _shares_messages(node) else ()


def _streaming_node(graph: Any, path: Path) -> Path | None:
    nodes = _nodes(graph)
    call = getattr(nodes.get("model"), "afunc", None)
    if getattr(call, "__module__", None) == "langchain.agents.factory":
        return None if _hooks(graph) or _is_wrapped(call) else (*path, "model")
    if len(nodes) != 1:
        return None
    [(name, only)] = nodes.items()
    if isinstance(only, Pregel):
        return _streaming_node(only, (*path, name)) if _shares_messages(only) else None
    return (*path, name)


def _is_wrapped(model_node: Any) -> bool:
    """Whether middleware wraps the model call, and so may ask another model or replace the reply."""
    if (handler := inspect.getclosurevars(model_node).nonlocals.get("awrap_model_call_handler")) is None:
        return False
    wrappers = [
        one.__func__.__module__
        for one in reachable(handler)
        if inspect.ismethod(one)
        and any(kind.__name__ == "AgentMiddleware" for kind in type(one.__self__).__mro__)
    ]
    return set(wrappers) != {_HARMLESS_WRAPPER}


def _path(task: str) -> Path:
    # A node that starts several subgraphs numbers them.
    return tuple(part.partition(":")[0] for part in task.split("|") if not part.isdigit())
