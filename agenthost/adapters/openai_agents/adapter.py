"""Checks, starts, pauses and resumes the SDK's runs."""

from collections import Counter
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, aclosing
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, cast

from agents import (
    Agent,
    ModelSettings,
    RunConfig,
    RunContextWrapper,
    Runner,
    RunResultStreaming,
    RunState,
    ToolApprovalItem,
    UserError,
)
from agents.mcp import MCPServer
from agents.run_config import DEFAULT_MAX_TURNS

from agenthost import Adapter, ApprovalRequest, Decision, FunctionCall, Inspection, Output, Turn
from agenthost.adapters import (
    HOST_LABEL,
    STORED_OUTPUT,
    WORKFLOW_CHECKPOINTING,
    ToolList,
    Transcript,
    Unsupported,
    check_options,
    client_functions,
    text_of,
    tool_choice,
    transcribed,
    value_for,
    value_problems,
)
from agenthost.adapters.openai_agents import actions, handoffs, known_tools
from agenthost.adapters.openai_agents.history import as_a_session_gives
from agenthost.adapters.openai_agents.inner_approvals import SPENT, ready_and_held
from agenthost.adapters.openai_agents.items import (
    arguments_of,
    as_returned,
    fields_of,
    input_items,
    name_of,
    plain,
)
from agenthost.adapters.openai_agents.limits import Limits
from agenthost.adapters.openai_agents.models import applied_by, apply_settings, requested_settings
from agenthost.adapters.openai_agents.servers import connected
from agenthost.adapters.openai_agents.stream import Stream

CODEC = "openai-agents/1"


def adapt(thing: Any, may_store: bool, /, **options: Any) -> "SdkAgent":
    if not isinstance(thing, Agent):
        raise TypeError(f"a {type(thing).__name__} is no agent. Register an agents.Agent.")
    check_options("an Agents SDK agent", options, context=object, run_config=RunConfig, max_turns=int)
    return SdkAgent(thing, may_store, **options)


@dataclass(frozen=True)
class SdkAgent(Adapter):
    agent: Agent[Any]
    may_store: bool
    context: Any = None
    run_config: RunConfig = field(default_factory=RunConfig)
    max_turns: int = DEFAULT_MAX_TURNS

    async def inspect(self) -> Inspection:
        members, problems = handoffs.members(self.agent), value_problems("context", self.context)
        [(name, count)] = Counter(agent.name for agent in members).most_common(1)
        if count > 1:
            problems[WORKFLOW_CHECKPOINTING] = (
                f"{count} agents are named {name!r}, so a session could go on with the wrong one. "
                "Give each its own name."
            )
        settings = {f"The agent {agent.name!r}": agent.model_settings for agent in members}
        settings["The run_config"] = self.run_config.model_settings or ModelSettings()
        storing = [owner for owner, its in settings.items() if _stores(its)]
        if storing and not self.may_store:
            problems[STORED_OUTPUT] = (
                f"{storing[0]} has the model service store the conversation, out of reach of erasure. "
                "Take `store` out of its model_settings, or register with allow_stored_output=True."
            )
        tools = frozenset(name for agent in members for name in handoffs.tool_names(agent))
        return Inspection(
            applies=applied_by(members, self.run_config),
            problems=problems,
            shape=frozenset(_shape(members)),
            tools=tools,
            filters_results=any(_may_filter(server) for agent in members for server in agent.mcp_servers),
            unseen_effects=any(map(actions.has_unseen_effects, members)),
        )

    async def list_tools(self) -> ToolList:
        return known_tools.tools_of(self.agent)

    def opened(self) -> AbstractAsyncContextManager[None]:
        return connected(self.agent)

    async def run(self, turn: Turn) -> AsyncGenerator[Output, None]:
        outputs = transcribed(turn, CODEC, input_items, partial(self._run, turn))
        async with connected(self.agent), aclosing(outputs):
            async for output in outputs:
                yield output

    async def _run(self, turn: Turn, transcript: Transcript) -> AsyncGenerator[Output, None]:
        actions.record_functions(turn)
        paused = transcript.paused
        last_step = paused["state"]["model_responses"][-1]["output"] if paused else []
        limits = Limits(turn, last_step)
        stream = Stream(turn, self.run_config, limits)
        context = await value_for(turn, self.context)
        # A paused run cannot be restored without the functions that it was waiting for.
        offered = [*(paused["functions"] if paused else ()), *client_functions(turn)]
        functions = list({function["name"]: function for function in offered}.values())
        for notes in turn.missed_notes or ():
            transcript.notes["agent"] = notes.get("agent")
        name = paused["start"] if paused else transcript.notes.get("agent")
        returned: dict[str, Any] = {}
        tools = [handoffs.client_function(function, returned) for function in functions]
        start = handoffs.start_for(turn, self.agent, name, tools, self._adjustment(turn, limits))
        if start.mcp_servers and turn.caller.restricted and tool_choice(turn)[0] == "required":
            turn.refuse_forcing(tool.name for tool in await start.get_mcp_tools(RunContextWrapper(context)))

        given: Any
        held: list[Decision] = []
        undecided = list(turn.waiting)
        if paused:
            given = await self._restore(start, transcript, context)
            ready, held = ready_and_held(turn, given, paused)
            undecided += [decision.ref for decision in held]
            returned |= _decide(given, ready, undecided, transcript, stream)
            _add_new_messages(given, transcript)
        else:
            given, new = await as_a_session_gives(self.run_config, transcript.past, transcript.new)
        config = self._config(turn, stream, limits)
        result = Runner.run_streamed(start, given, context, self.max_turns, hooks=stream, run_config=config)
        async with aclosing(stream.outputs(result)) as outputs:
            async for output in outputs:
                yield output

        transcript.notes["agent"] = turn.notes["agent"] = result.last_agent.name
        items = plain(result.to_input_list(mode="normalized"))
        if not paused and items[: len(given)] == given:
            items = transcript.past + new + items[len(given) :]
        if stream.filtered or (not paused and new != transcript.new):
            transcript.note_filter(items)
        if result.interruptions:
            asks = [_ask(item) for item in result.interruptions if item.call_id not in undecided]
            called = {ask.name for ask in asks if isinstance(ask, FunctionCall)}
            waited_for = [function for function in functions if function["name"] in called]
            _keep_paused(
                result, transcript, start=start.name, functions=waited_for, held=[*map(asdict, held)]
            )
            for ask in asks:
                yield ask
        elif stream.finished:
            items, rewritten = _without_past(items, transcript)
            transcript.keep(items, replaces_past=rewritten)

    def _adjustment(self, turn: Turn, limits: Limits) -> Callable[[Agent[Any]], None] | None:
        def adjust(agent: Agent[Any]) -> None:
            apply_settings(turn, agent, self.run_config)
            if limits.active:
                limits.impose_on(agent, self.run_config)

        return adjust if limits.active or requested_settings(turn, ModelSettings()) else None

    def _config(self, turn: Turn, stream: Stream, limits: Limits) -> RunConfig:
        own = limits.configured(self.run_config)
        # Only OpenAI's own service reports a stream's usage unasked.
        settings = ModelSettings(include_usage=True).resolve(own.model_settings)
        # What the RunConfig sets would count for more than what the request put on the agents.
        requested = requested_settings(turn, settings)
        settings = settings.resolve({k: v for k, v in requested.items() if getattr(settings, k) is not None})
        if limits.active:
            settings = replace(settings, tool_choice=None)
        return replace(
            own,
            group_id=own.group_id
            or turn.session_key,  # Or each turn would get a new key for the prompt cache.
            model_settings=settings if self.may_store else replace(settings, store=False),
            tracing_disabled=own.tracing_disabled or not turn.may_trace,
            call_model_input_filter=stream.watch_model_input,
        )

    async def _restore(self, start: Agent[Any], transcript: Transcript, context: Any) -> RunState[Any]:
        state = transcript.paused["state"]
        state["original_input"] = transcript.past + state["original_input"]
        # The limit is for one turn. Counted across pauses, it could fail a run just after an approved tool.
        state["max_turns"] = state["current_turn"] + self.max_turns
        return await RunState.from_json(start, state, context_deserializer=lambda _: context)


def _may_filter(server: MCPServer) -> bool:
    """A server of the author's own class may stand in front of the toolboxes'."""
    is_stock = type(server).__module__.startswith(("agents.", "agenthost."))
    return bool(server.tool_output_guardrails) or not is_stock


def _stores(settings: ModelSettings) -> bool:
    extras = [extra for extra in (settings.extra_args, settings.extra_body) if isinstance(extra, dict)]
    return bool(settings.store) or any(extra.get("store") for extra in extras)


def _shape(members: list[Agent[Any]]) -> Iterator[str]:
    for agent in members:
        yield f"agent {agent.name}"
        yield from (f"handoff {agent.name} > {target.name}" for target in handoffs.targets(agent))
        pausing = (tool for tool in agent.tools if getattr(tool, "needs_approval", False))
        yield from (f"tool {agent.name} > {tool.name}" for tool in pausing)


def _decide(
    state: RunState[Any],
    claimed: list[Decision],
    undecided: list[Any],
    transcript: Transcript,
    stream: Stream,
) -> dict[str, Any]:
    """Approve the calls that this turn has claimed, leave the open ones, and reject the rest.

    It returns, by call id, what the client's functions are to return.
    """
    returned = {}
    for item in state.get_interruptions():
        call_id, ask = item.call_id or "", _ask(item)
        matches = (d for d in claimed if (d.ref, d.name, d.arguments) == (call_id, ask.name, ask.arguments))
        if decision := next(matches, None):
            claimed.remove(decision)
            stream.approved[call_id] = decision
            state.approve(item)
        elif call_id not in undecided:
            stream.settled.add(call_id)
            was_held = any(one["ref"] == call_id for one in transcript.paused.get("held", ()))
            result = SPENT if was_held else transcript.result_for(call_id)
            parts = [] if isinstance(result, str) or isinstance(ask, ApprovalRequest) else result
            if any("input_audio" in part for part in parts):
                raise Unsupported("input", "holds a function's audio, which this agent cannot be given")
            if all("text" in part for part in parts):
                state.reject(
                    item, rejection_message=text_of({"type": "function_call_output", "output": result})
                )
            else:
                returned[call_id] = as_returned(parts)
                state.approve(item)
    return returned


def _add_new_messages(state: RunState[Any], transcript: Transcript) -> None:
    try:
        if transcript.new:
            state.add_input(cast(Any, transcript.new))
    except UserError:  # The approved tool may end the run before the model is asked again.
        transcript.postpone_new()


def _ask(item: ToolApprovalItem) -> ApprovalRequest | FunctionCall:
    call = fields_of(item.raw_item)
    name, arguments = item.name or name_of(call), arguments_of(call)
    if any(isinstance(tool, handoffs.ClientFunction) and tool.name == name for tool in item.agent.tools):
        return FunctionCall(name, arguments, call_id=item.call_id)
    return ApprovalRequest(
        name, arguments, server_label=call.get("server_label", HOST_LABEL), ref=item.call_id
    )


def _keep_paused(result: RunResultStreaming, transcript: Transcript, **about: Any) -> None:
    state = result.to_state().to_json(context_serializer=lambda _: {})
    _forget_context(state)
    state["original_input"], rewritten = _without_past(state["original_input"], transcript)
    transcript.keep_paused({"state": state, **about}, replaces_past=rewritten)


def _forget_context(state: dict[str, Any]) -> None:
    """A context may hold secrets and connections, and a mapping gets past the context serializer."""
    state["context"]["context"] = {}
    for call in (state["last_processed_response"] or {}).get("functions", ()):
        if "agent_run_state" in call:
            _forget_context(call["agent_run_state"])


def _without_past(items: list[Any], transcript: Transcript) -> tuple[list[Any], bool]:
    """What the run added, and False. Or everything and True, after a handoff that filtered the history."""
    length = len(transcript.past)
    return (items[length:], False) if items[:length] == transcript.past else (items, True)
