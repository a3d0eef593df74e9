"""Turns the events of one streamed run into outputs."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Iterator
from dataclasses import replace
from typing import Any

from agents import (
    Agent,
    AgentUpdatedStreamEvent,
    Handoff,
    HandoffCallItem,
    HandoffOutputItem,
    ItemHelpers,
    MessageOutputItem,
    ModelBehaviorError,
    ModelRefusalError,
    ModelResponse,
    RawResponsesStreamEvent,
    RunConfig,
    RunHooks,
    RunItem,
    RunResultStreaming,
    StreamEvent,
    ToolCallItem,
    ToolCallOutputItem,
)
from agents.run_config import CallModelData, ModelInputData

from agenthost import (
    Commentary,
    Decision,
    File,
    Incomplete,
    MessageBreak,
    Output,
    Reasoning,
    ToolCall,
    Turn,
)
from agenthost.adapters import UsageMeter, json_text, reply_of
from agenthost.adapters.openai_agents import private
from agenthost.adapters.openai_agents.actions import OtherTools
from agenthost.adapters.openai_agents.handoffs import RequestedSchema
from agenthost.adapters.openai_agents.items import (
    arguments_of,
    citations_in,
    fields_of,
    files_made,
    hosted_call,
    name_of,
    plain,
    result_of,
)
from agenthost.adapters.openai_agents.limits import Limits
from agenthost.adapters.openai_agents.model_calls import usage_of
from agenthost.adapters.openai_agents.models import as_it_can_take


class _GuardrailsDone:
    """The input guardrails have ended, for which the SDK has no event."""


Event = StreamEvent | ToolCall | _GuardrailsDone


class Stream(RunHooks[Any]):
    """Is also the run's hooks, since events give no tool's result until the step's other tools have ended."""

    def __init__(self, turn: Turn, config: RunConfig, limits: Limits) -> None:
        # By call id: the approvals whose results are still to come, and the calls not to report (again).
        self.approved: dict[str, Decision] = {}
        self.settled: set[str] = set()
        # False if the SDK raised because the model was stopped, so that it has no history to keep.
        self.finished = False
        self._turn, self._config, self._limits = turn, config, limits
        self._other_tools = OtherTools(turn)
        self._latest_response: Any = None
        self._queue: asyncio.Queue[Event | None] = asyncio.Queue()
        self._calls: dict[str, dict[str, Any]] = {}
        self._streams = self._sent_deltas = self._sent_citations = False
        self.filtered = False
        # What waits for the input guardrails, and what waits for the output guardrails.
        self._held: list[Output] = []
        self._held_to_the_end: list[Output] = []
        self._output_guarded = self._results_guarded = self._watching = self._is_commentary = False

    async def on_llm_end(self, context: Any, agent: Agent[Any], response: ModelResponse) -> None:
        self._limits.check(context, agent, response)

    async def on_tool_start(self, context: Any, agent: Agent[Any], tool: Any) -> None:
        if getattr(context, "tool_call_id", "") in self._limits.refused:
            raise RuntimeError(f"The SDK was about to run {tool.name}, which the request does not allow.")
        await self._other_tools.start(tool)

    async def on_tool_end(self, context: Any, agent: Agent[Any], tool: Any, result: object) -> None:
        self._report_approved(getattr(context, "tool_call_id", ""), result)
        await self._other_tools.end(tool)

    async def on_handoff(self, context: Any, from_agent: Agent[Any], to_agent: Agent[Any]) -> None:
        filters = [self._config.handoff_input_filter, self._config.nest_handoff_history]
        for handoff in from_agent.handoffs:
            if isinstance(handoff, Handoff) and handoff.agent_name == to_agent.name:
                filters += [handoff.input_filter, handoff.nest_handoff_history]
        self.filtered = self.filtered or any(filters)

    async def watch_model_input(self, data: CallModelData[Any]) -> ModelInputData:
        """An agent that is used as a tool inherits no hooks, so its approved tools' results are read here."""
        for item in map(fields_of, data.model_data.input if self.approved else ()):
            if item.get("type") == "function_call_output":
                self._report_approved(item["call_id"], item["output"])
        own_filter = self._config.call_model_input_filter
        filtered = own_filter(data) if own_filter else data.model_data
        given: ModelInputData = await filtered if inspect.isawaitable(filtered) else filtered
        return replace(given, input=as_it_can_take(given.input, data.agent, self._config, self._turn))

    async def outputs(self, result: RunResultStreaming) -> AsyncGenerator[Output, None]:
        """Follow the run to its end. Closing this stops the run."""
        meter = UsageMeter(usage_of(result.context_wrapper.usage))
        self._follow(result.current_agent)
        for item in result.new_items:
            self._remember(item)
        pump = asyncio.create_task(self._pump(result))
        try:
            while (event := await self._queue.get()) is not None:
                for output in self._release(result, self._translate(event)):
                    yield output
                if not isinstance(event, RawResponsesStreamEvent):
                    for usage in meter.read(usage_of(result.context_wrapper.usage)):
                        yield usage
            for usage in meter.read(usage_of(result.context_wrapper.usage)):
                yield usage
            await pump
            self.finished, ending = True, _cut_short(self._latest_response)
            for output in self._held + self._held_to_the_end:
                yield output
        except Exception as error:
            # Held text is dropped, since its guardrail tripped or never ended. Tools that ran are reported.
            for output in self._held:
                if isinstance(output, ToolCall):
                    yield output
            for output in self._held_to_the_end:
                if isinstance(output, ToolCall):
                    yield replace(output, output=None, attachments=())
            # The SDK raises ModelBehaviorError for a reply that met its token limit, too.
            ending = _cut_short(self._latest_response) if isinstance(error, ModelBehaviorError) else None
            if not (
                ending := Incomplete("content_filter") if isinstance(error, ModelRefusalError) else ending
            ):
                raise
        finally:
            if not pump.done():
                result.cancel()
            await asyncio.gather(pump, return_exceptions=True)
        if result.interruptions and self.finished:
            return
        for output in self._final_output(result) if self.finished else ():
            yield output
        if ending:
            yield ending

    def _final_output(self, result: RunResultStreaming) -> Iterator[Output]:
        message, final = _closing_message(result), result.final_output
        if message and self._streams:
            return
        yield from (MessageBreak(), *reply_of(final, lambda value: json_text(plain(value))))
        if message and final == ItemHelpers.text_message_output(message):
            yield from citations_in(fields_of(message.raw_item))
        yield from files_made(fields_of(message.raw_item)) if message else ()

    def _release(self, result: RunResultStreaming, outputs: Iterator[Output]) -> list[Output]:
        """Input guardrails run beside the model by default, so they can trip after it has replied."""
        for output in outputs:
            may_be_the_reply = (
                self._results_guarded and isinstance(output, ToolCall) and not output.approval_id
            )
            if may_be_the_reply or (self._output_guarded and isinstance(output, Reasoning | File)):
                self._held_to_the_end.append(output)
            else:
                self._held.append(output)
        if not private.input_guardrails_pending(result):
            ready, self._held = self._held, []
            return ready
        if (task := private.input_guardrails_task(result)) and not self._watching:
            self._watching = True
            task.add_done_callback(lambda _: self._queue.put_nowait(_GuardrailsDone()))
        return []

    async def _pump(self, result: RunResultStreaming) -> None:
        try:
            async for event in result.stream_events():
                self._queue.put_nowait(event)
        finally:
            self._queue.put_nowait(None)

    def _follow(self, agent: Agent[Any]) -> None:
        """Text is held back if it is still to be parsed, or if a guardrail may yet refuse it."""
        is_text = agent.output_type in (None, str) or isinstance(agent.output_type, RequestedSchema)
        self._output_guarded = bool(agent.output_guardrails or self._config.output_guardrails)
        self._results_guarded = self._output_guarded and agent.tool_use_behavior != "run_llm_again"
        self._streams = is_text and not self._output_guarded

    def _translate(self, event: Event) -> Iterator[Output]:
        match event:
            case _GuardrailsDone():
                pass
            case ToolCall():
                yield event
            case AgentUpdatedStreamEvent():
                self._follow(event.new_agent)
            case RawResponsesStreamEvent():
                yield from self._model_event(event.data)
            case _:
                self._remember(event.item)
                yield from self._item(event.item)

    def _model_event(self, event: Any) -> Iterator[Output]:
        match event.type:
            case "response.output_text.delta" | "response.refusal.delta" if self._streams:
                self._sent_deltas = True
                yield Commentary(event.delta) if self._is_commentary else event.delta
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                yield Reasoning(event.delta)
            case "response.reasoning_summary_part.added" if event.summary_index:
                yield Reasoning("\n\n")
            case "response.output_item.added" if event.item.type == "message":
                self._is_commentary = getattr(event.item, "phase", None) == "commentary"
                yield MessageBreak()
            case "response.output_item.done" if call := hosted_call(fields := fields_of(event.item)):
                decision = self.approved.pop(fields.get("approval_request_id", ""), None)
                yield replace(call, approval_id=decision.id) if decision else call
                yield from files_made(fields)
            case "response.output_item.done" if event.item.type == "message" and self._sent_deltas:
                self._sent_citations = True
                yield from citations_in(fields_of(event.item))
            case "response.created":
                self._latest_response = event.response
                self._sent_deltas = self._sent_citations = False
            case "response.completed" | "response.incomplete":
                self._latest_response = event.response

    def _remember(self, item: RunItem) -> None:
        if isinstance(item, ToolCallItem | HandoffCallItem):
            call = fields_of(item.raw_item)
            self._calls[call.get("call_id", "")] = call

    def _item(self, item: RunItem) -> Iterator[Output]:
        if isinstance(item, MessageOutputItem) and self._streams:
            # A model may send whole messages and no deltas.
            text = ItemHelpers.text_message_output(item)
            whole = Commentary(text) if getattr(item.raw_item, "phase", None) == "commentary" else text
            yield from () if self._sent_deltas else (MessageBreak(), whole)
            yield from citations_in(fields_of(item.raw_item)) if text and not self._sent_citations else ()
            yield from files_made(fields_of(item.raw_item))
        elif isinstance(item, ToolCallOutputItem | HandoffOutputItem):
            fields = fields_of(item.raw_item)
            call_id = fields.get("call_id", "")
            output = item.output if isinstance(item, ToolCallOutputItem) else fields["output"]
            if call_id in self.approved:
                yield self._approved_call(call_id, output)
            elif call_id not in self.settled and (call := self._calls.get(call_id)):
                refusal = self._limits.refused.get(call_id)
                result = {"error": refusal} if refusal else result_of(output)
                yield ToolCall(name_of(call), arguments_of(call), record=False, **result)

    def _report_approved(self, call_id: str, output: object) -> None:
        if call_id in self.approved:
            self._queue.put_nowait(self._approved_call(call_id, output))

    def _approved_call(self, call_id: str, output: object) -> ToolCall:
        decision = self.approved.pop(call_id)
        self.settled.add(call_id)
        return ToolCall(
            decision.name, decision.arguments, approval_id=decision.id, record=False, **result_of(output)
        )


def _closing_message(result: RunResultStreaming) -> MessageOutputItem | None:
    """There is none if `tool_use_behavior` made a tool's result the reply."""
    replies = [item for item in result.new_items if isinstance(item, MessageOutputItem | ToolCallOutputItem)]
    return replies[-1] if replies and isinstance(replies[-1], MessageOutputItem) else None


def _cut_short(response: Any) -> Incomplete | None:
    if response is None or not (response.incomplete_details or response.status == "incomplete"):
        return None
    filtered = getattr(response.incomplete_details, "reason", None) == "content_filter"
    return Incomplete("content_filter" if filtered else "max_output_tokens")
