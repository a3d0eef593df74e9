"""Checks, starts, pauses and resumes Pydantic AI's runs."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

from pydantic_ai import (
    DeferredToolRequests,
    DeferredToolResults,
    FunctionToolset,
    RunUsage,
    Tool,
    ToolApproved,
    ToolDenied,
    UsageLimits,
)
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.exceptions import ContentFilterError, ModelFeatureUnsupportedError, OutputTokenLimitExceeded
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse, SystemPromptPart, UserPromptPart

from agenthost import Adapter, Incomplete, Inspection, Output, Turn, Usage
from agenthost.adapters import (
    STORED_OUTPUT,
    ToolList,
    Transcript,
    Unsupported,
    UsageMeter,
    check_options,
    client_functions,
    transcribed,
    value_for,
    value_problems,
)
from agenthost.adapters.pydantic_ai import inner_agents, known_tools, messages
from agenthost.adapters.pydantic_ai.actions import has_native_tools
from agenthost.adapters.pydantic_ai.fields import applied_by
from agenthost.adapters.pydantic_ai.limits import limits_for
from agenthost.adapters.pydantic_ai.request import (
    HostCapability,
    can_pause,
    filters_results,
    model_settings,
    reply_for,
    unwrapped,
)
from agenthost.adapters.pydantic_ai.stream import Stream, usage_of

CODEC = "pydantic-ai/1"
# The settings with which a model service keeps the conversation.
_STORING = (
    "openai_store",
    "openai_background",
    "openai_conversation_id",
    "openai_previous_response_id",
    "xai_store_messages",
    "xai_previous_response_id",
)
_CUT_SHORT = {"length": Incomplete("max_output_tokens"), "content_filter": Incomplete("content_filter")}


def adapt(thing: Any, may_store: bool, /, **options: Any) -> "PydanticAgent":
    if not isinstance(thing, AbstractAgent):
        raise TypeError(f"a {type(thing).__name__} is no agent. Register a pydantic_ai.Agent.")
    check_options("a Pydantic AI agent", options, deps=object, usage_limits=UsageLimits)
    return PydanticAgent(thing, may_store, **options)


@dataclass(frozen=True)
class PydanticAgent(Adapter):
    agent: AbstractAgent[Any, Any]
    may_store: bool
    deps: Any = None
    usage_limits: UsageLimits | None = None

    async def inspect(self) -> Inspection:
        problems = value_problems("deps", self.deps)
        layers = getattr(self.agent.model, "settings", None), unwrapped(self.agent).model_settings
        storing = [name for name in _STORING if _has_setting(layers, name)]
        if storing and not self.may_store:
            problems[STORED_OUTPUT] = (
                f"Its setting {storing[0]} has the model service store the conversation, out of reach of "
                "erasure. Take the setting out, or register with allow_stored_output=True."
            )
        tools: dict[str, Tool[Any]] = {}

        def add_tools(toolset: object) -> None:
            tools.update(toolset.tools if isinstance(toolset, FunctionToolset) else {})

        for toolset in self.agent.toolsets:
            toolset.apply(add_tools)
        shape = frozenset(f"tool {name}" for name, tool in tools.items() if tool.requires_approval)
        return Inspection(
            applies=applied_by(self.agent),
            problems=problems,
            shape=shape,
            answers_together=True,
            tools=frozenset(tools),
            filters_results=filters_results(self.agent),
            unseen_effects=has_native_tools(self.agent) or _has_setting(layers, "openai_native_tools"),
        )

    async def list_tools(self) -> ToolList:
        return known_tools.tools_of(self.agent)

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """Each run enters the toolsets itself. Held open, an MCP session would outlast its user's turn."""
        async with AsyncExitStack() as stack:
            with self.agent.override(toolsets=[]):
                await stack.enter_async_context(self.agent)
            yield

    def run(self, turn: Turn) -> AsyncGenerator[Output, None]:
        return transcribed(turn, CODEC, messages.convert, partial(self._run, turn))

    async def _run(self, turn: Turn, transcript: Transcript) -> AsyncGenerator[Output, None]:
        paused, deps = transcript.paused, await value_for(turn, self.deps)
        past, new = messages.load(transcript.past), messages.load(transcript.new)
        prompt = None if paused else _take_prompt(new)
        history = past + (messages.load(paused["messages"]) if paused else new)
        # Pydantic AI would add these only to an empty history, and then keep them as they were.
        system = await self.agent.system_prompt_parts(deps=deps, message_history=history, prompt=prompt)
        if paused and new and isinstance(new[-1], ModelResponse):
            # It can add messages to a resumed run only if they end in a request.
            transcript.postpone_new()
            new = []
        reply, total = reply_for(turn, self.agent), RunUsage()
        stream, meter = Stream(turn, reply), UsageMeter(Usage())
        functions = client_functions(turn) if can_pause(self.agent) else []
        host = HostCapability(turn, reply, functions, new if paused else [])

        try:
            async with self.agent.run_stream_events(
                prompt,
                message_history=[ModelRequest(system), *history] if system else history,
                deferred_tool_results=paused and _results(turn, transcript),
                output_type=reply.output_type,
                instructions=turn.instructions,
                deps=deps,
                conversation_id=turn.session_key,
                model_settings=partial(model_settings, turn, may_store=self.may_store),
                usage=total,
                usage_limits=self.usage_limits,
                capabilities=[host, *inner_agents.record(turn), *limits_for(turn, functions)],
                infer_name=False,
            ) as events:
                async for event in events:
                    for output in chain(stream.translate(event), meter.read(usage_of(total))):
                        yield output
        except Exception as error:
            for usage in meter.read(usage_of(total)):
                yield usage
            for output in (_ending_for(error, turn), *stream.files(stopped=True)):
                yield output
            return

        assert events.result is not None
        final_output, kept = events.result.output, _without(system, events.result.all_messages())
        for output in stream.final_output(final_output, events.result.response):
            yield output
        added, rewritten = _without_past(kept, past)
        if isinstance(final_output, DeferredToolRequests):
            waiting = {"calls": final_output.calls, "approvals": final_output.approvals}
            ids = {kind: [call.tool_call_id for call in calls] for kind, calls in waiting.items()}
            transcript.keep_paused({"messages": messages.dump(added), **ids}, replaces_past=rewritten)
            return
        transcript.keep(messages.dump(added), replaces_past=rewritten)
        if cut_short := _CUT_SHORT.get(events.result.response.finish_reason or ""):
            yield cut_short


def _has_setting(layers: tuple[Any, ...], name: str) -> bool:
    return any(isinstance(its, dict) and its.get(name) for its in layers)


def _ending_for(error: Exception, turn: Turn) -> Incomplete:
    """Raises, unless the model was only stopped before it had a usable answer."""
    match error:
        case OutputTokenLimitExceeded():
            return _CUT_SHORT["length"]
        case ContentFilterError():
            return _CUT_SHORT["content_filter"]
        case ModelFeatureUnsupportedError(feature=feature) if feature.endswith("input"):
            kind = feature.removesuffix("input").replace("_", " ")
            raise Unsupported("input", f"holds {kind}content that this agent's model cannot take") from error
        case ModelFeatureUnsupportedError(feature="tool_choice") if "tool_choice" in turn.options:
            raise Unsupported("tool_choice", "cannot insist on a tool with this agent's model") from error
    raise error


def _take_prompt(new: list[ModelMessage]) -> Any:
    """Remove and return the closing user message, so that the author's code finds it in `ctx.prompt`."""
    if new and isinstance(last := new[-1].parts[0], UserPromptPart):
        new.pop()
        return last.content
    return None


def _results(turn: Turn, transcript: Transcript) -> DeferredToolResults:
    results = DeferredToolResults()
    claimed = {decision.ref: decision for decision in turn.approvals if decision.approved}
    ran = {outcome.ref for outcome in turn.outcomes if outcome.approved}
    for call_id in transcript.paused["calls"] + transcript.paused["approvals"]:
        result = messages.tool_result(transcript.result_for(call_id))
        if call_id in claimed:
            results.approvals[call_id] = ToolApproved(override_args=claimed[call_id].arguments)
        elif call_id in transcript.paused["calls"] or call_id in ran:
            results.calls[call_id] = result
        else:
            results.approvals[call_id] = ToolDenied(str(result))
    return results


def _without(system: list[SystemPromptPart], history: list[ModelMessage]) -> list[ModelMessage]:
    """`history` without the agent's system prompts, which every turn adds anew."""
    own = {part.dynamic_ref or part.content for part in system}

    def is_own(part: object) -> bool:
        return isinstance(part, SystemPromptPart) and (part.dynamic_ref or part.content) in own

    cleaned = [
        replace(message, parts=[part for part in message.parts if not is_own(part)])
        if isinstance(message, ModelRequest)
        else message
        for message in history
    ]
    return [message for message in cleaned if message.parts]


def _without_past(history: list[ModelMessage], past: list[ModelMessage]) -> tuple[list[ModelMessage], bool]:
    """What the run added, and False. Or everything and True, if it processed or compacted the history.

    Parts are compared rather than messages, since a run merges requests that follow one another.
    """
    known = [part for message in past for part in message.parts]
    if [part for message in history for part in message.parts][: len(known)] != known:
        return history, True
    added, skip = [], len(known)
    for message in history:
        if parts := message.parts[skip:]:
            added.append(replace(message, parts=parts))  # type: ignore[arg-type]
        skip = max(skip - len(message.parts), 0)
    return added, False
