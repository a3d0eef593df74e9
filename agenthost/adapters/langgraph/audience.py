"""Which of a graph's text is meant for the user, and when the host can know that."""

import inspect
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from langgraph.pregel import Pregel

from agenthost.agents.objects import reachable

# The module that builds each ready-made agent, and the node in which it calls its model.
_AGENTS = {"langchain.agents.factory": "model", "langgraph.prebuilt.chat_agent_executor": "agent"}
HOOKS = (".after_model", ".after_agent", "post_model_hook")
# These change a request or a tool call, and never the text of a reply.
_HARMLESS_HOOK = "HumanInTheLoopMiddleware.after_model"
_HARMLESS_WRAPPERS = ("agenthost.toolboxes.langgraph", "langchain.agents.middleware.types.dynamic_prompt.")

Path = tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Audience:
    """A task is "node:task id|inner node:task id", and its path is the names in that."""

    # The author's `nodes`. All inside them is shown as it comes, and nothing else is.
    named: Collection[str] | None = None
    # The graph whose messages are the conversation: the root, or a subgraph that is its only node.
    graph: Path = ()
    # The node of that graph whose model certainly speaks to the user.
    speaker: str | None = None
    # The nodes of that graph that may still replace what its model has said.
    hooks: frozenset[str] = frozenset()

    def streams(self, task: str) -> bool:
        if self.named is not None:
            return any(name in self.named for name in _path(task))
        return _path(task) == (*self.graph, self.speaker)

    def hears(self, task: str) -> bool:
        """Whether the messages that this task returns are shown."""
        return self.streams(task) if self.named is not None else self.is_top(task)

    def is_top(self, task: str) -> bool:
        """Whether this task writes to the conversation's messages."""
        return _path(task)[:-1] == self.graph

    def has_heard(self, namespace: str) -> bool:
        """Whether the finished tasks of the graph in this namespace have had their say."""
        return self.named is not None or (_path(namespace) if namespace else ()) == self.graph


def audience_of(graph: Any, named: Collection[str] | None, path: Path = ()) -> Audience:
    if named is not None:
        return Audience(named=named)
    nodes = {name: node.bound for name, node in graph.nodes.items() if not name.startswith("__")}
    for module, speaker in _AGENTS.items():
        call = getattr(nodes.get(speaker), "afunc", None)
        if getattr(call, "__module__", None) == module:
            hooks = frozenset(name for name in nodes if name.endswith(HOOKS) and name != _HARMLESS_HOOK)
            return Audience(graph=path, speaker=None if hooks or _is_wrapped(call) else speaker, hooks=hooks)
    if len(nodes) != 1:
        return Audience(graph=path)
    [(name, only)] = nodes.items()
    if isinstance(only, Pregel) and "messages" in only.output_channels:
        return audience_of(only, None, (*path, name))
    return Audience(graph=path, speaker=None if isinstance(only, Pregel) else name)


def _is_wrapped(model_node: Any) -> bool:
    """Whether middleware stands around the model call, where it can return another reply."""
    if (handler := inspect.getclosurevars(model_node).nonlocals.get("awrap_model_call_handler")) is None:
        return False
    wrappers = [
        f"{one.__func__.__module__}.{one.__func__.__qualname__}"
        for one in reachable(handler)
        if inspect.ismethod(one)
        and any(kind.__name__ == "AgentMiddleware" for kind in type(one.__self__).__mro__)
    ]
    return not wrappers or not all(name.startswith(_HARMLESS_WRAPPERS) for name in wrappers)


def _path(task: str) -> Path:
    # A node that starts several subgraphs numbers them.
    return tuple(part.partition(":")[0] for part in task.split("|") if not part.isdigit())
