"""Which of a request's fields reach which of a workflow's agents.

Instructions and limits bind them all. The format and the hints go only to those whose reply is the answer,
since the next step may depend on how any other one replies.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from agent_framework import (
    AgentExecutor,
    AgentSession,
    ChatResponse,
    Content,
    Executor,
    FunctionTool,
    RawAgent,
    Workflow,
    WorkflowExecutor,
)

from agenthost import Turn
from agenthost.adapters import HINTS, ToolLimits, Unsupported, tool_choice
from agenthost.adapters.agent_framework import graphs, history, messages, options, orchestrations, starts
from agenthost.adapters.agent_framework.discovery import Parts, discover
from agenthost.adapters.agent_framework.steering import Steering

_FOR_ALL = ("instructions", "max_tokens")


def applied_by(workflow: Workflow, parts: Parts) -> frozenset[str]:
    fields, sound = set(starts.inputs_taken(workflow)), Content.from_data(b"", "audio/wav")
    hears = [messages.is_sent(type(agent.client), sound, in_result=False) for agent in parts.agents]
    if hears and not any(hears):
        fields.discard("input_audio")
    steps = [one for one in graphs.executors_in(workflow) if isinstance(one, AgentExecutor)]
    if not parts.agents or not all(discover(step.agent).agents for step in steps):
        return frozenset(fields)
    fields |= {"instructions", "tool_choice", "max_tool_calls"}
    return frozenset(fields | _fields_of(parts.agents) & {"max_output_tokens"} | _answers_fields(workflow))


def _answers_fields(workflow: Workflow) -> frozenset[str]:
    steps = _answering(workflow)
    agents = [
        one.agent for one in steps if isinstance(one, AgentExecutor) and isinstance(one.agent, RawAgent)
    ]
    if not steps or len(agents) < len(steps):
        return frozenset()
    # One agent of a handoff speaks in a turn, and it has to hand off with a single call.
    hands_off = all(map(orchestrations.hands_off, steps))
    fields = HINTS - {"parallel_tool_calls"} if hands_off else HINTS
    if (hands_off or len(steps) == 1) and not any("response_format" in one.default_options for one in agents):
        fields |= {"text.format"}
    return fields & _fields_of(agents)


def _answering(workflow: Workflow) -> list[Executor]:
    found = []
    for executor in workflow.get_output_executors():
        if isinstance(executor, WorkflowExecutor):
            found += _answering(executor.workflow) if executor.allow_direct_output else []
        elif executor.workflow_output_types:
            found.append(executor)
    return found


def _fields_of(agents: Iterable[RawAgent[Any]]) -> frozenset[str]:
    clients: set[type] = {type(agent.client) for agent in agents}
    return frozenset.intersection(*(options.fields_of(options.accepted_by(client)) for client in clients))


class InnerOptions:
    """One turn's. `workflow` is that turn's copy."""

    def __init__(self, turn: Turn, workflow: Workflow, parts: Parts, toolbox: Sequence[FunctionTool]) -> None:
        self._turn, self._toolbox, self._limits = turn, toolbox, ToolLimits(turn)
        self._answering, self._answers_fields = _answering(workflow), _answers_fields(workflow)
        self._must_call = tool_choice(turn)[0] == "required"
        if self._must_call:
            turn.refuse_forcing(name for agent in parts.agents for name in self._tool_names(agent))
            if not any(map(self._can_be_forced, parts.agents)):
                raise Unsupported("tool_choice", "requires a tool that no agent of this workflow has")

    def steering_for(self, agent: RawAgent[Any], session: AgentSession) -> Steering:
        client: type = type(agent.client)
        requested = options.requested(self._turn, options.accepted_by(client))
        # One agent may serve as several steps, each with a session of its own.
        answers = any({id(agent), id(session)} <= set(map(id, vars(one).values())) for one in self._answering)
        given = {
            name: value
            for name, value in requested.items()
            if name in _FOR_ALL or (answers and options.fields_of([name]) & self._answers_fields)
        }
        if "max_tokens" in given:
            given["max_tokens"] = min(given["max_tokens"], agent.default_options.get("max_tokens", 2**63))
        if self._must_call and self._can_be_forced(agent):
            self._must_call, given["tool_choice"] = False, requested.get("tool_choice")
        return _StepSteering(self._turn, given, self._limits)

    def _tool_names(self, agent: RawAgent[Any]) -> set[str]:
        served = (tool for server in agent.mcp_tools for tool in server.functions)
        tools = (*agent.default_options.get("tools", ()), *served, *self._toolbox)
        return {tool.name for tool in tools if isinstance(tool, FunctionTool)}

    def _can_be_forced(self, agent: RawAgent[Any]) -> bool:
        names, choice = self._tool_names(agent), self._turn.options["tool_choice"]
        if not isinstance(choice, dict):
            return bool(names)
        return any(tool["name"] in names for tool in choice.get("tools", [choice]))


class _StepSteering(Steering):
    """For one run of one agent. All of a turn's share its `limits`."""

    def __init__(self, turn: Turn, requested: dict[str, Any], limits: ToolLimits) -> None:
        super().__init__(replace(turn, approvals=()), requested, supplies=True)
        self.limits = limits
        self.refusals |= dict.fromkeys(one.ref for one in turn.approvals if isinstance(one.ref, str))

    def refusal_of(self, key: str | None, name: str) -> str | None:
        # A handoff only chooses who answers, and its own middleware has acted before any of the host's.
        return None if name.startswith("handoff_to_") else super().refusal_of(key, name)

    def review(self, response: ChatResponse[Any], tools: list[Any]) -> None:
        """A workflow pauses for a whole batch of calls. So if one is refused, none may ask for approval."""
        calls = list(filter(history.is_local_call, history.contents_of(response.messages)))
        if refusals := list(filter(None, map(self.refusal, calls))):
            asking = {one.name for one in tools if getattr(one, "approval_mode", None) == "always_require"}
            self.refusals |= {call.id or call.call_id: refusals[0] for call in calls if call.name in asking}
        super().review(response, tools)
