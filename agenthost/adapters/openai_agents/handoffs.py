"""The agents that handoffs connect, and copies of them that follow one request's options."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from agents import Agent, AgentOutputSchemaBase, FunctionTool, Handoff, RunContextWrapper
from agents.tool_context import ToolContext

from agenthost import Turn
from agenthost.adapters import present, requested_schema
from agenthost.adapters.openai_agents import private


class ClientFunction(FunctionTool):
    """A function that the client runs.

    The SDK has no such thing, so it pauses as if for approval. It is then rejected with the client's text,
    or approved to return the client's files, which a rejection cannot hold.
    """


def members(first: Agent[Any]) -> list[Agent[Any]]:
    """`first`, and then every agent that handoffs lead to."""
    return _reached(first, targets)


def with_inner_agents(first: Agent[Any]) -> list[Agent[Any]]:
    """The members, and also the agents that are used as tools."""
    return _reached(first, lambda agent: (*targets(agent), *map(private.agent_behind, agent.tools)))


def _reached(first: Agent[Any], neighbours: Callable[[Agent[Any]], Iterable[Any]]) -> list[Agent[Any]]:
    found = {id(first): first}
    queue = [first]
    for agent in queue:
        for target in neighbours(agent):
            if isinstance(target, Agent) and id(target) not in found:
                found[id(target)] = target
                queue.append(target)
    return queue


def targets(agent: Agent[Any]) -> Iterator[Agent[Any]]:
    for handoff in agent.handoffs:
        target = private.target_of(handoff) if isinstance(handoff, Handoff) else handoff
        if isinstance(target, Agent):
            yield target


def tool_names(agent: Agent[Any]) -> set[str]:
    """To the model, a handoff is a tool too."""
    handoffs = (
        one.tool_name if isinstance(one, Handoff) else Handoff.default_tool_name(one)
        for one in agent.handoffs
    )
    return {*handoffs, *(tool.name for tool in agent.tools)}


def start_for(
    turn: Turn,
    first: Agent[Any],
    name: str | None,
    functions: list[ClientFunction],
    adjust: Callable[[Agent[Any]], None] | None,
) -> Agent[Any]:
    """The agent called `name`, else `first`, set up for this request along with all that it can reach.

    The changes go on copies rather than in the RunConfig, which agents that are used as tools inherit.
    `adjust` is given each copy.
    """
    agents = members(first)
    start = next((agent for agent in agents if agent.name == name), first)
    changes = {id(agent): _changes(turn, agent, functions) for agent in agents}
    if start is not first and first.input_guardrails:
        # The SDK guards only the agent that a run starts with, so a handoff would end the guarding.
        own = [guardrail for guardrail in start.input_guardrails if guardrail not in first.input_guardrails]
        changes[id(start)]["input_guardrails"] = first.input_guardrails + own
    if not adjust and not any(changes.values()):
        return start
    set_up = partial(start_for, turn, name=None, functions=functions, adjust=adjust)
    copies = {id(agent): copy.copy(agent) for agent in agents}
    for original, clone in copies.items():
        for field, value in changes[original].items():
            setattr(clone, field, value)
        clone.handoffs = [_redirected(handoff, copies, set_up) for handoff in clone.handoffs]
        if adjust:
            adjust(clone)
    return copies[id(start)]


def _changes(turn: Turn, agent: Agent[Any], functions: list[ClientFunction]) -> dict[str, Any]:
    async def instructions(context: RunContextWrapper[Any], _: Agent[Any]) -> str:
        return "\n\n".join(filter(None, [await agent.get_system_prompt(context), turn.instructions]))

    taken = tool_names(agent) if functions else set()
    added = [function for function in functions if function.name not in taken]
    wanted = requested_schema(turn)
    return present(
        instructions=instructions if turn.instructions else None,
        tools=[*agent.tools, *added] if added else None,
        output_type=wanted and RequestedSchema(wanted),
    )


def client_function(function: dict[str, Any], results: Mapping[str, Any]) -> ClientFunction:
    async def give_result(context: ToolContext[Any], _: str) -> Any:
        return results[context.tool_call_id]

    tool = ClientFunction(
        function["name"],
        function["description"],
        function["parameters"],
        give_result,
        strict_json_schema=False,
        needs_approval=True,
    )
    tool.strict_json_schema = function["strict"]  # Given to the constructor, it would rewrite the schema.
    return tool


def _redirected(
    handoff: Any, copies: dict[int, Agent[Any]], set_up: Callable[[Agent[Any]], Agent[Any]]
) -> Any:
    if not isinstance(handoff, Handoff):
        return copies[id(handoff)]

    async def invoke(context: RunContextWrapper[Any], arguments: str) -> Any:
        target = await handoff.on_invoke_handoff(context, arguments)
        # A Handoff that was built by hand names its target only now.
        return copies.get(id(target)) or set_up(target)

    clone = copy.copy(handoff)
    clone.on_invoke_handoff = invoke
    if original := private.target_of(handoff):
        private.set_target(clone, copies[id(original)])
    return clone


@dataclass
class RequestedSchema(AgentOutputSchemaBase):
    """A request's `text.format`. The model service enforces it, and the reply stays text."""

    wanted: dict[str, Any]

    def is_plain_text(self) -> bool:
        return False

    def name(self) -> str:
        return str(self.wanted["name"])

    def json_schema(self) -> dict[str, Any]:
        return dict(self.wanted["schema"])

    def is_strict_json_schema(self) -> bool:
        return bool(self.wanted["strict"])

    def validate_json(self, json_str: str) -> str:
        return json_str
