"""What an agent streams, as the host's outputs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from agent_framework import AgentResponseUpdate, Content

from agenthost import (
    ApprovalRequest,
    ConsentRequest,
    Decision,
    Incomplete,
    MessageBreak,
    Output,
    Reasoning,
    ToolCall,
    Usage,
)
from agenthost.adapters import HOST_LABEL, output_for, reported_usage
from agenthost.adapters.agent_framework.citations import Citations
from agenthost.adapters.agent_framework.history import is_local_call
from agenthost.adapters.agent_framework.messages import files_at_the_service, part_of

TOOL_FAILED = "Error: Function failed."
_TOKEN_COUNTS = {
    "input_token_count": "input_tokens",
    "output_token_count": "output_tokens",
    "cache_read_input_token_count": "cached_tokens",
    "cache_creation_input_token_count": "cache_write_tokens",
    "reasoning_output_token_count": "reasoning_tokens",
}
CUT_SHORT = {"length": Incomplete("max_output_tokens"), "content_filter": Incomplete("content_filter")}
_UNFINISHED = ("in_progress", "interpreting", "searching", "generating")


def token_counts(details: Mapping[str, Any] | None) -> Counter[str]:
    counts = {ours: (details or {}).get(theirs) for theirs, ours in _TOKEN_COUNTS.items()}
    return Counter(vars(reported_usage(**counts)))


def arguments_of(call: Content) -> dict[str, Any]:
    if call.inputs:
        return {"code": _text_in(call.inputs)}
    if call.commands:
        return {"commands": call.commands}
    return dict(call.parse_arguments() or {})


def approval_request(request: Content, ref: Any) -> ApprovalRequest:
    call = request.function_call
    assert call is not None
    label = call.server_name or HOST_LABEL
    return ApprovalRequest(call.name or "", arguments_of(call), server_label=label, ref=ref)


class TextDeltas:
    """Turns a text that arrives as additions, as whole versions or as both into additions alone."""

    def __init__(self) -> None:
        self._sent: list[str] = []
        self._whole = False

    def add(self, text: str) -> None:
        if self._whole:
            self._sent, self._whole = [], False
        self._sent.append(text)

    def replace(self, text: str) -> str | None:
        """What `text` adds, or None if it is another text. What was sent cannot be taken back."""
        sent, self._sent, self._whole = "".join(self._sent), [text], True
        return text[len(sent) :] if text.startswith(sent) else None


class Reply:
    """Follows one run of one agent. With `announces`, its local tools put themselves on record."""

    def __init__(
        self, approved: Mapping[str | None, Decision] | None = None, *, announces: bool = True
    ) -> None:
        self._announces = announces
        # The calls that have no result yet, by call id.
        self.calls: dict[str | None, Content] = {}
        self.requests: list[Content] = []
        self.results: list[Content] = []
        self._citations = Citations()
        self._left_files: list[dict[str, Any]] = []
        self._approved = dict(approved or {})
        self._message_id: str | None = None
        self._text, self._reasoning = TextDeltas(), TextDeltas()
        self._usage: Counter[str] = Counter()

    def take(self, update: AgentResponseUpdate) -> list[Output]:
        outputs: list[Output] = []
        for content in update.contents:
            added: list[Output] = []
            is_spoken = update.role in ("assistant", None)
            if content.type != "text" and content.type != "text_reasoning":
                added += self._other(content)
            elif content.text and is_spoken:
                self._add_text(content, content.text, update, added)
            outputs += self._citations.among(added, content) if is_spoken or added else ()
            if content.annotations:
                self._left_files += files_at_the_service(content)
        outputs += self._citations.after(update)
        if update.finish_reason and self._left_files:  # Only now, since a call would end the message.
            outputs += map(output_for, self._left_files)
            self._left_files = []
        # The Responses client passes this event on as if the reply had simply ended.
        event = getattr(update.raw_representation, "raw_representation", None)
        if event is not None and getattr(event, "type", None) == "response.failed":
            raise RuntimeError(f"The model service failed: {event.response.error}")
        if update.finish_reason in CUT_SHORT:
            outputs.append(CUT_SHORT[update.finish_reason])
        return outputs

    def _add_text(
        self, content: Content, text: str, update: AgentResponseUpdate, outputs: list[Output]
    ) -> None:
        if update.message_id != self._message_id and update.message_id:
            if self._message_id:
                outputs.append(MessageBreak())
                self._text, self._reasoning = TextDeltas(), TextDeltas()
            self._message_id = update.message_id
        deltas = self._text if content.type == "text" else self._reasoning
        if content.merge_mode != "replace" and update.merge_mode != "replace":
            deltas.add(text)
        elif (added := deltas.replace(text)) is None:
            outputs.append(MessageBreak())
        else:
            text = added
        if text:
            outputs.append(text if deltas is self._text else Reasoning(text))

    def _other(self, content: Content) -> Sequence[Output]:
        match content.type:
            case "usage":
                counts = token_counts(content.usage_details)
                added = counts - self._usage if content.merge_mode == "replace" else +counts
                self._usage += added
                return [Usage(**added)]
            case "function_call":
                self._add_fragment(content)
            case "function_approval_request":
                self.requests.append(content)
            case (
                "mcp_server_tool_call" | "search_tool_call" | "code_interpreter_tool_call" | "shell_tool_call"
            ):
                self.calls[content.call_id] = content
            case "image_generation_tool_result" if content.outputs:
                is_draft = getattr(content.outputs, "additional_properties", {}).get("is_partial_image")
                call = tool_call("image_generation", {}, content)
                images = map(output_for, call.attachments)
                return () if is_draft else [replace(call, attachments=()), *images]
            case "data" | "uri" | "hosted_file" if part := part_of(content):
                return [output_for(part)]
            case "oauth_consent_request":
                return [ConsentRequest(content.consent_link or "")]
            case "error":
                raise RuntimeError(f"The agent reported an error: {content.error_code} {content.message}")
            case kind if kind.endswith("_result") and content.status not in _UNFINISHED:
                return self._finished(content)
        return ()

    def _add_fragment(self, fragment: Content) -> None:
        call_id = fragment.call_id or next(reversed(self.calls), None)
        earlier = self.calls.get(call_id)
        if earlier is None:
            self.calls[call_id] = fragment
        elif not fragment.user_input_request:  # That one repeats a finished call, without its arguments.
            self.calls[call_id] = earlier + fragment

    def _finished(self, result: Content) -> Sequence[Output]:
        self.results.append(result)
        call, decision = self.calls.pop(result.call_id, None), self._approved.pop(result.call_id, None)
        if decision:
            record = self._needs_record(Content.from_dict(decision.ref["function_call"]))
            return [
                tool_call(decision.name, decision.arguments, result, approval_id=decision.id, record=record)
            ]
        if call is None:
            return ()
        if call.type == "mcp_server_tool_call" and not call.arguments:
            # The Responses client reads a streamed call before its arguments have come.
            call.arguments = getattr(result.raw_representation, "arguments", None)
        name = call.name or call.tool_name or call.type.removesuffix("_tool_call")
        label, record = call.server_name or HOST_LABEL, self._needs_record(call)
        return [tool_call(name, arguments_of(call), result, server_label=label, record=record)]

    def _needs_record(self, call: Content) -> bool:
        return not (self._announces and is_local_call(call))


def tool_call(name: str, arguments: dict[str, Any], result: Content, **about: Any) -> ToolCall:
    output = next(
        (value for value in (result.result, result.output, result.outputs) if value is not None), ""
    )
    contents, output = result.items or [], [output] if isinstance(output, Content) else output
    if isinstance(output, list) and all(isinstance(part, Content) for part in output):
        contents, output = output, _text_in(output)
    if result.exception is not None:
        # `output` is what the model was told. The exception's own text stays on the server.
        return ToolCall(name, arguments, error=str(output) or TOOL_FAILED, **about)
    return ToolCall(name, arguments, output, attachments=tuple(filter(None, map(part_of, contents))), **about)


def _text_in(contents: list[Content]) -> str:
    return "\n".join(filter(None, (content.text or content.stdout for content in contents)))
