"""Which fields of a request a graph can be given, as far as that is known before it runs."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import CodeType
from typing import Any

from langchain_core.language_models import BaseChatModel
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from agenthost import Turn
from agenthost.adapters import INPUTS, reachable
from agenthost.adapters.langgraph import messages, private, providers
from agenthost.adapters.langgraph.visibility import HOOKS, Path, nodes_of, path_of

_MIDDLEWARE = (".before_agent", ".before_model", "pre_model_hook", *HOOKS)


@dataclass(frozen=True, kw_only=True)
class Abilities:
    """Looking through a graph is slow, and one that a function builds is new in each turn. So all is lazy."""

    # The graph under (), and each subgraph under the path of its node.
    graphs: Mapping[Path, Any]
    named: Collection[str] | None
    input: Callable[[Turn], Any] | None
    has_output: bool

    @cached_property
    def tools(self) -> dict[str, Any]:
        nodes = [node for graph in self.graphs.values() for node in nodes_of(graph).values()]
        tool_nodes = (node for node in nodes if isinstance(node, ToolNode))
        return {name: tool for node in tool_nodes for name, tool in node.tools_by_name.items()}

    @cached_property
    def applies(self) -> frozenset[str]:
        fields = self._inputs()
        if self.input is None or self.models or "instructions" in self._mapper_reads:
            fields.add("instructions")
        if self.models:
            fields |= {"tool_choice", "max_tool_calls"}
        if self.models and self.knows_reply and all(map(providers.is_known, self.models)):
            fields |= {"max_output_tokens", *set.intersection(*map(providers.hints_of, self.models))}
            if not self.has_output and not any(agent.response_format for agent in self._agents.values()):
                fields.add("text.format")
            # Without a node for tools, an agent with a format takes any call for a malformed response.
            if () in self._agents and ("tools" in self.graphs[()].nodes or "text.format" in fields):
                fields.add("tools")
        return frozenset(fields)

    @cached_property
    def models(self) -> list[Any]:
        """The LangChain chat models that may reply, and the classes from which a node may build one."""
        roots: list[Any] = [(agent.model, agent.wrapper) for agent in self._agents.values()]
        for graph in (graph for path, graph in self.graphs.items() if path not in self._agents):
            roots += [node for node in _speakers(graph).values() if not isinstance(node, Pregel)]
        found = reachable(roots)
        models = [one for one in found if _is_chat_model(one if issubclass(type(one), type) else type(one))]
        # Each model leads to its own class, too.
        classes = {kind for one in models for kind in type(one).__mro__}
        return [one for one in models if not isinstance(one, type) or one not in classes]

    @property
    def steers_models(self) -> bool:
        return () in self._agents or bool(self.models)

    @property
    def has_unseen_effects(self) -> bool:
        """A node may do anything, and a model service runs its own tools, which are dicts, unannounced."""
        agent = self._agents.get(())
        return agent is None or any(isinstance(tool, dict) for tool in agent.tools)

    @property
    def maps_one_message(self) -> bool:
        """Whether the `input` function sees no more of a request than `turn.text`."""
        return not {"input", "history"} & self._mapper_reads

    @property
    def knows_reply(self) -> bool:
        return bool(self.named) or self.only_speaker is not None

    def answers(self, task: str) -> bool:
        """Whether this task's model calls make the reply."""
        path, only = path_of(task), self.only_speaker
        if self.named:
            return any(name in self.named for name in path)
        return only is not None and path[: len(only)] == only

    def is_middleware(self, task: str) -> bool:
        """Whether a call in this task, unless `create_agent` itself makes it, is that of middleware."""
        path = path_of(task)
        in_model_node = path[-1] == "model" and path[:-1] in self._agents
        return in_model_node or any(name.endswith(_MIDDLEWARE) for name in path)

    def _inputs(self) -> set[str]:
        if self.input is None:
            deaf = self.models and not any(providers.hears_audio(model, {}) for model in self.models)
            return set(INPUTS) - ({"input_audio"} if deaf else set())
        if "input" in self._mapper_reads:
            return set(INPUTS)
        can_catch_up = self.maps_one_message and messages.KEY in self.graphs[()].channels
        return {"earlier_messages", "system_messages"} if can_catch_up else set()

    @cached_property
    def _agents(self) -> dict[Path, private.AgentNode]:
        found = {path: private.agent_node(nodes_of(one).get("model")) for path, one in self.graphs.items()}
        return {path: agent for path, agent in found.items() if agent}

    @cached_property
    def only_speaker(self) -> Path | None:
        """The only node that may reply, which may be inside a subgraph."""
        path: Path = ()
        while path in self.graphs:
            names = list(_speakers(self.graphs[path]))
            if len(names) != 1:
                return None
            path = (*path, names[0])
        return path

    @cached_property
    def _mapper_reads(self) -> set[str]:
        """The attributes that the `input` function and its helpers name."""
        functions = (one for one in reachable(self.input) if inspect.isfunction(one))
        return {name for function in functions for name in _names(function.__code__)}


def _speakers(graph: Any) -> dict[str, Any]:
    """Its nodes, without tools and middleware."""
    nodes = nodes_of(graph).items()
    return {
        name: one for name, one in nodes if not isinstance(one, ToolNode) and not name.endswith(_MIDDLEWARE)
    }


def _is_chat_model(kind: type) -> bool:
    return BaseChatModel in kind.__mro__[1:]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names(inner)
