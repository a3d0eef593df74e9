"""Turns the events of one run, and its result, into outputs."""

from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_ai import DeferredToolRequests, RunUsage
from pydantic_ai.messages import (
    BaseToolCallPart,
    BaseToolReturnPart,
    BinaryContent,
    CustomEvent,
    FilePart,
    FunctionToolResultEvent,
    ModelResponse,
    ModelResponseRejectedEvent,
    NativeToolReturnPart,
    OutputToolResultEvent,
    PartDeltaEvent,
    PartEndEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ThinkingPart,
    ThinkingPartDelta,
    UserContent,
    WebCitationSource,
    is_multi_modal_content,
)
from pydantic_ai.usage import RequestUsage
from pydantic_core import to_json, to_jsonable_python

from agenthost import (
    ApprovalRequest,
    Citation,
    File,
    FunctionCall,
    MessageBreak,
    Output,
    Progress,
    Question,
    Reasoning,
    Replacement,
    ToolCall,
    Turn,
    Usage,
)
from agenthost.adapters import output_for, reply_of, reported_usage
from agenthost.adapters.pydantic_ai.messages import attachment
from agenthost.adapters.pydantic_ai.request import Reply

_NOT_SHOWN = "The result of this tool is not shown."


class Stream:
    def __init__(self, turn: Turn, reply: Reply) -> None:
        self._turn, self._reply = turn, reply
        self._approved = {decision.ref: decision for decision in turn.approvals if decision.approved}
        self._held_reasoning: list[Reasoning] = []
        self._calls: dict[str, BaseToolCallPart] = {}
        # The model's files wait for the end, since a part may be a draft that another takes the place of.
        self._earlier_files: list[BinaryContent] = []
        self._latest_files: dict[int, BinaryContent] = {}
        # What has been sent of the model's latest response, and how many items came before it.
        self._said, self._items_before = "", 0
        # The open message's length, where each of its parts starts, and its citations.
        self._length = 0
        self._starts: dict[int, int] = {}
        self._cited: set[Citation] = set()

    def translate(self, event: object) -> Iterator[Output]:
        for output in self._outputs_of(event):
            if self._reply.guarded and isinstance(output, Reasoning):
                self._held_reasoning.append(output)  # It may give away a reply that is then refused.
            else:
                yield output

    def _outputs_of(self, event: object) -> Iterator[Output]:
        if self._reply.streams:
            yield from self._text_of(event)
        match event:
            case PartStartEvent(part=ThinkingPart(content=text)) if text:
                yield Reasoning(f"\n\n{text}" if event.previous_part_kind == "thinking" else text)
            case PartDeltaEvent(delta=ThinkingPartDelta(content_delta=str(text))):
                yield Reasoning(text)
            case PartEndEvent(part=call) if isinstance(call, BaseToolCallPart):
                # Only calls that the model makes in this turn, and not those of the paused run.
                self._calls[call.tool_call_id] = call
            case PartStartEvent(part=NativeToolReturnPart() as result):
                yield from self._finished(result, None)
            case FunctionToolResultEvent():
                self._earlier_files += self._latest_files.values()
                self._latest_files.clear()
                yield from self._finished(event.part, event.content)
            case PartStartEvent(part=FilePart(content=file)):
                self._latest_files[event.index] = file
            case ModelResponseRejectedEvent():
                self._held_reasoning.clear()
                self._earlier_files += () if self._reply.guarded else self._latest_files.values()
                self._latest_files.clear()
            case CustomEvent(ui=True):
                payload = to_jsonable_python(event.to_payload(), fallback=str, bytes_mode="base64")
                yield Progress({"name": event.name, "data": payload})

    def _text_of(self, event: object) -> Iterator[Output]:
        match event:
            case PartStartEvent(part=TextPart(content=text)):
                if event.previous_part_kind != "text":
                    yield MessageBreak()
                    self._length, self._starts, self._cited = 0, {}, set()
                    self._items_before = self._items_before if self._said else len(self._turn.output)
                self._starts[event.index] = self._length
                yield self._noted(text)
            case PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
                yield self._noted(text)
            case PartEndEvent(part=TextPart() as part) if event.index in self._starts:
                yield from self._new_citations(part, self._starts[event.index])
            case FunctionToolResultEvent() | OutputToolResultEvent():
                self._said = ""
            case ModelResponseRejectedEvent() if self._said:
                yield from self._replace_said("")

    def _noted(self, text: str) -> str:
        self._said += text
        self._length += len(text)
        return text

    def _new_citations(self, part: TextPart, offset: int) -> Iterator[Citation]:
        for cited in part.citations or ():
            start, end = (cited.anchor.start, cited.anchor.end) if cited.anchor else (0, len(part.content))
            for source in cited.sources:
                if isinstance(source, WebCitationSource):
                    citation = Citation(
                        source.url, source.title or "", start=offset + start, end=offset + end
                    )
                    if citation not in self._cited:
                        self._cited.add(citation)
                        yield citation

    def _replace_said(self, text: str) -> Iterator[Output]:
        items = self._turn.output[self._items_before :]
        earlier = [item["id"] for item in items if item["type"] == "message"]
        yield from (Replacement("", item_id=item_id) for item_id in earlier)
        yield Replacement(text)
        self._said = ""

    def _finished(
        self, result: BaseToolReturnPart, more: str | Sequence[UserContent] | None
    ) -> Iterator[ToolCall]:
        text = result.model_response_str(wrap_if_error=False)
        files = [*result.files, *filter(is_multi_modal_content, more or ())]
        if result.ui_visibility in ("redacted", "private"):
            text, files = _NOT_SHOWN, []
        output, error = (text, None) if result.outcome == "success" else (None, text)
        rest: dict[str, Any] = {"error": error, "attachments": [attachment(file) for file in files]}
        rest["record"] = isinstance(result, NativeToolReturnPart)  # The others have announced themselves.
        if decision := self._approved.pop(result.tool_call_id, None):
            yield ToolCall(decision.name, decision.arguments, output, approval_id=decision.id, **rest)
        elif (call := self._calls.pop(result.tool_call_id, None)) and result.ui_visibility != "private":
            name, arguments = call.tool_name, call.args_as_dict()
            # Each call of a model service's MCP server has the server's name, which no one reviews.
            if name.startswith("mcp_server:") and arguments.get("tool_name") in self._turn.reviewed:
                name, arguments = arguments["tool_name"], arguments.get("tool_args") or {}
            yield ToolCall(name, arguments, output, **rest)

    def final_output(self, output: Any, last: ModelResponse) -> Iterator[Output]:
        """The outputs that were held back, and the run's result unless it was streamed."""
        yield from self._held_reasoning
        yield from self._result(output, last)
        yield from self.files()

    def files(self, *, stopped: bool = False) -> list[Output]:
        """Those that the model has made. If it was `stopped`, no check of the author's has seen them."""
        made = [*self._earlier_files, *self._latest_files.values()]
        return [] if stopped and self._reply.guarded else [_as_file(one) for one in made]

    def _result(self, output: Any, last: ModelResponse) -> Iterator[Output]:
        if isinstance(output, DeferredToolRequests):
            yield from _asks(output)
            return
        outputs = () if output is None else reply_of(_with_files(output), _as_json)
        text, parts = "".join(one for one in outputs if isinstance(one, str)), _closing_parts(last)
        if files := [one for one in outputs if isinstance(one, File)]:
            self._latest_files.clear()  # The result has them, or what the author has made of them.
        if len(files) < len(outputs):
            yield from self._text(text, parts)
        yield from files

    def _text(self, text: str, parts: list[TextPart]) -> Iterator[Output]:
        is_the_models = text == "".join(part.content for part in parts)
        if not self._said:
            yield from (MessageBreak(), text)
        elif not is_the_models or not self._said.endswith(text):
            yield from self._replace_said(text)
        if is_the_models:
            # Some services name their sources only after a part has ended.
            offset = self._length - len(text) if self._said else 0
            for part in parts:
                yield from self._new_citations(part, offset) if offset >= 0 else ()
                offset += len(part.content)


def _with_files(output: Any) -> Any:
    if isinstance(output, list) and any(isinstance(one, BinaryContent) for one in output):
        return [_with_files(one) for one in output]
    return _as_file(output) if isinstance(output, BinaryContent) else output


def _as_file(content: BinaryContent) -> Output:
    return output_for({"type": "input_file", "file_data": content.data_uri})


def _as_json(output: Any) -> str:
    return to_json(output, fallback=str, bytes_mode="base64").decode()


def _closing_parts(response: ModelResponse) -> list[TextPart]:
    """The text that Pydantic AI takes as the answer. What comes before a native tool only leads up to it."""
    runs: list[list[TextPart]] = [[]]
    for part in response.parts:
        if isinstance(part, TextPart):
            runs[-1].append(part)
        elif isinstance(part, BaseToolCallPart):
            runs.append([])
    return next((run for run in reversed(runs) if any(part.content for part in run)), [])


def usage_of(total: RunUsage | RequestUsage) -> Usage:
    return reported_usage(
        input_tokens=total.input_tokens,
        output_tokens=total.output_tokens,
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
