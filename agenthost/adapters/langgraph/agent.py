"""A graph as an agent: its options, and what can be known of it without running it."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from inspect import iscoroutinefunction
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel
from langgraph.store.base import IndexConfig

from agenthost import Adapter, Inspection, Turn
from agenthost.adapters import WORKFLOW_CHECKPOINTING, ToolList, value_problems
from agenthost.adapters.langgraph import known_tools, messages
from agenthost.adapters.langgraph.abilities import Abilities
from agenthost.adapters.langgraph.private import agent_node, collect_allowlist_from_schemas
from agenthost.adapters.langgraph.run import Graph, GraphRun, Options, Outputs, own_key_in
from agenthost.adapters.langgraph.saver import Saver
from agenthost.adapters.langgraph.serde import StrictSerializer, type_name
from agenthost.adapters.langgraph.visibility import Visibility, nodes_of


@dataclass(frozen=True)
class GraphAgent(Adapter):
    # The graph under "", and each subgraph under the path of its node.
    graphs: dict[str, Graph]
    options: Options
    serde: StrictSerializer

    async def inspect(self) -> Inspection:
        problems = value_problems("context", self.options.context)
        problems |= value_problems("configurable", self.options.configurable)
        if problem := next(_own_storage(self.graphs), None):
            problems[WORKFLOW_CHECKPOINTING] = problem
        shape = frozenset(f"{path} {part}" for path, graph in self.graphs.items() for part in _shape(graph))
        able = self.options.abilities
        return Inspection(
            applies=able.applies,
            problems=problems,
            shape=shape,
            tools=frozenset(able.tools),
            filters_results=not self.options.visibility.trusts_raw_results or able.only_speaker is None,
            unseen_effects=able.has_unseen_effects,
        )

    async def list_tools(self) -> ToolList:
        return known_tools.tools_of(self.graphs.values())

    async def run(self, turn: Turn) -> Outputs:
        saver = await Saver.open(turn.checkpoints, self.serde)
        async with aclosing(GraphRun(self.graphs[""], self.options, turn, saver).outputs()) as outputs:
            async for output in outputs:
                yield output


def adapt(
    thing: Any,
    may_store: bool,
    /,
    *,
    input: Callable[[Turn], Any] | None = None,
    output: Callable[[Any], Any] | None = None,
    context: Any = None,
    configurable: Any = None,
    index: IndexConfig | None = None,
    nodes: Collection[str] | None = None,
    allowed_types: Collection[type] = (),
    **unknown: Any,
) -> Adapter:
    if unknown:
        raise TypeError(f"a LangGraph graph has no option {next(iter(unknown))!r}.")
    graph = thing.compile() if isinstance(thing, StateGraph) else thing
    if not isinstance(graph, Pregel):
        raise TypeError(f"a {type(thing).__name__} is no graph. Register a StateGraph or an entrypoint.")
    for name, mapper in (("input", input), ("output", output)):
        if mapper is not None and not callable(mapper):
            raise TypeError(f"{name} must be a function of one argument.")
    if iscoroutinefunction(output):
        raise TypeError("output must not be async. Do what has to wait in a node.")
    if not (configurable is None or callable(configurable) or isinstance(configurable, Mapping)):
        raise TypeError("configurable must be a dict, or a function of the Turn that gives one.")
    if isinstance(configurable, Mapping) and (key := own_key_in(configurable)):
        raise TypeError(f"configurable has the key {key!r}, which only the host may set.")
    if index is not None and not (isinstance(index, Mapping) and index.get("embed")):
        raise TypeError('index must be a dict such as {"embed": embeddings, "fields": ["text"]}.')
    if messages.KEY not in graph.channels and (input is None or (output is None and nodes is None)):
        raise TypeError(
            "the graph's state has no `messages`. Give input=, a function from the Turn to the graph's "
            "input, and output=, a function from its final state to the reply (or nodes=, to stream)."
        )
    graphs = {"": graph} | {
        path: sub for path, sub in graph.get_subgraphs(recurse=True) if isinstance(sub, Pregel)
    }
    if nodes is not None:
        _check_nodes(nodes, graphs)
    by_path = {tuple(filter(None, path.split("|"))): one for path, one in graphs.items()}
    options = Options(
        input=input,
        output=output,
        context=context,
        configurable=configurable,
        index=index,
        visibility=Visibility(named=() if output and nodes is None else nodes, graphs=by_path),
        abilities=Abilities(graphs=by_path, named=nodes, input=input, has_output=output is not None),
        has_breakpoints=any(
            one.interrupt_before_nodes or one.interrupt_after_nodes for one in graphs.values()
        ),
    )
    return GraphAgent(graphs, options, _serializer(graphs, allowed_types))


def _check_nodes(nodes: Collection[str], graphs: dict[str, Graph]) -> None:
    if not _is_list_of(str, nodes):
        raise TypeError('nodes must be a list of names, such as nodes=["agent"].')
    known = {name for graph in graphs.values() for name in graph.nodes if not name.startswith("__")}
    # An entrypoint's tasks cannot be known before it runs.
    if all(isinstance(graph, CompiledStateGraph) for graph in graphs.values()) and set(nodes) - known:
        raise TypeError(
            f"the graph has no node {min(set(nodes) - known)!r}. It has {', '.join(sorted(known))}."
        )


def _serializer(graphs: dict[str, Graph], allowed_types: Collection[type]) -> StrictSerializer:
    if not _is_list_of(type, allowed_types):
        raise TypeError("allowed_types must be a list of classes.")
    allowed = {type_name(kind) for kind in allowed_types}
    for graph in graphs.values():
        schemas = [*allowed_types, *(graph.builder.schemas if isinstance(graph, CompiledStateGraph) else ())]
        if (agent := agent_node(nodes_of(graph).get("model"))) and agent.response_format:
            schemas.append(agent.response_format.schema)
        allowed |= collect_allowlist_from_schemas(schemas=schemas, channels=graph.channels)
    return StrictSerializer(allowed)


def _is_list_of(kind: type, given: object) -> bool:
    return isinstance(given, list | tuple | set | frozenset) and all(isinstance(one, kind) for one in given)


def _own_storage(graphs: dict[str, Graph]) -> Iterator[str]:
    for path, graph in graphs.items():
        which = f"The subgraph {path!r}" if path else "The graph"
        own = {
            "checkpointer": isinstance(graph.checkpointer, BaseCheckpointSaver),
            "store": graph.store is not None,
        }
        for part in filter(own.get, own):
            yield (
                f"{which} was compiled with its own {part}, which the host can neither isolate nor erase. "
                f"Leave out {part}=, and each turn is given one that is bound to its caller."
            )


def _shape(graph: Graph) -> Iterator[str]:
    yield from (f"node {name}" for name in graph.nodes)
    if isinstance(graph, CompiledStateGraph):
        yield from (f"edge {start} to {end}" for start, end in graph.builder.edges)
        yield from (f"join {list(starts)} to {end}" for starts, end in graph.builder.waiting_edges)
        for start, branches in graph.builder.branches.items():
            for branch in branches.values():
                yield from (f"branch {start} to {end}" for end in (branch.ends or {}).values())
