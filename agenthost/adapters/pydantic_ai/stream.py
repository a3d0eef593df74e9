"""Turns the events of one run, and its result, into outputs."""

from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_ai import DeferredToolRequests, RunUsage
from pydantic_ai.messages import (
    BaseToolCallPart,
    BaseToolReturnPart,
    BinaryContent,
    FunctionToolResultEvent,
    NativeToolReturnPart,
    PartDeltaEvent,
    PartEndEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ThinkingPart,
    ThinkingPartDelta,
)
from pydantic_core import to_json

from agenthost import (
    ApprovalRequest,
    Decision,
    FunctionCall,
    MessageBreak,
    Output,
    Question,
    Reasoning,
    ToolCall,
    Usage,
)


class Stream:
    def __init__(self, approvals: Sequence[Decision], *, streams_text: bool, guarded: bool) -> None:
        self._approved = {decision.ref: decision for decision in approvals if decision.approved}
        self._streams_text, self._guarded = streams_text, guarded
        self._held_reasoning: list[Reasoning] = []
        self._calls: dict[str, BaseToolCallPart] = {}

    def translate(self, event: object) -> Iterator[Output]:
        for output in self._outputs_of(event):
            if self._guarded and isinstance(output, Reasoning):
                self._held_reasoning.append(output)  # It may give away a reply that is then refused.
            else:
                yield output

    def _outputs_of(self, event: object) -> Iterator[Output]:
        match event:
            case PartStartEvent(part=TextPart(content=text)) if self._streams_text:
                yield from (text,) if event.previous_part_kind == "text" else (MessageBreak(), text)
            case PartDeltaEvent(delta=TextPartDelta(content_delta=text)) if self._streams_text:
                yield text
            case PartStartEvent(part=ThinkingPart(content=text)) if text:
                yield Reasoning(f"\n\n{text}" if event.previous_part_kind == "thinking" else text)
            case PartDeltaEvent(delta=ThinkingPartDelta(content_delta=str(text))):
                yield Reasoning(text)
            case PartEndEvent(part=call) if isinstance(call, BaseToolCallPart):
                # Only calls that the model makes in this turn, and not those of the paused run.
                self._calls[call.tool_call_id] = call
            case PartStartEvent(part=NativeToolReturnPart() as result):
                yield from self._finished(result)
            case FunctionToolResultEvent():
                yield from self._finished(event.part)

    def _finished(self, result: BaseToolReturnPart) -> Iterator[ToolCall]:
        text = result.model_response_str(wrap_if_error=False)
        output, error = (text, None) if result.outcome == "success" else (None, text)
        if decision := self._approved.pop(result.tool_call_id, None):
            yield ToolCall(decision.name, decision.arguments, output, error=error, approval_id=decision.id)
        elif call := self._calls.pop(result.tool_call_id, None):
            yield ToolCall(call.tool_name, call.args_as_dict(), output, error=error)

    def final_output(self, output: Any) -> Iterator[Output]:
        """The outputs that were held back, and the run's result unless it was streamed."""
        yield from self._held_reasoning
        if isinstance(output, DeferredToolRequests):
            yield from _asks(output)
        elif output is not None and not (isinstance(output, str) and self._streams_text):
            yield MessageBreak()
            if isinstance(output, BinaryContent):
                yield output.data_uri
            else:
                yield output if isinstance(output, str) else to_json(output, fallback=str).decode()


def usage_of(total: RunUsage) -> Usage:
    return Usage(
        total.input_tokens,
        total.output_tokens,
        cached_tokens=total.cache_read_tokens,
        cache_write_tokens=total.cache_write_tokens,
        reasoning_tokens=total.output_reasoning_tokens,
    )


def _asks(requests: DeferredToolRequests) -> Iterator[Output]:
    for call in requests.calls:
        call_id, arguments = call.tool_call_id, call.args_as_dict()
        if requests.kind(call_id) == "question":
            yield Question({"name": call.tool_name, "arguments": arguments}, ref=call_id)
        else:
            yield FunctionCall(call.tool_name, arguments, call_id=call_id)
    for call in requests.approvals:
        yield ApprovalRequest(call.tool_name, call.args_as_dict(), ref=call.tool_call_id)
