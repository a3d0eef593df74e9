"""What the user sees of a LangChain message: text, reasoning, sources, a provider's tools, and files."""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from agenthost import Citation, File, Output, Reasoning, ToolCall
from agenthost.adapters import json_text, output_for, present, well_formed
from agenthost.adapters.langgraph.private import ANNOTATIONS, REFUSAL

_TEXT = ("text", "refusal")
_FILES = ("image", "file", "audio", "video", "text-plain")


def whole(message: AIMessage) -> list[Output]:
    outputs: list[Output] = []
    for is_text, blocks in _runs(message):
        outputs += filter(None, (_piece(block, message) for block in blocks))
        outputs += _citations(blocks) if is_text else ()
    return [*outputs, *_chat_fields(message), *_made(message)]


def streamed(chunk: AIMessage, so_far: Callable[[], AIMessage]) -> Iterator[Output]:
    """`so_far()` joins the chunks up to this one, which is slow."""
    for block in _shown(chunk):
        if piece := _piece(block, so_far() if block["type"] == "server_tool_result" else chunk):
            yield piece


def last_citations(message: AIMessage) -> list[Citation]:
    """Those of the latest unbroken text. They wait for its end, since a source may come before its words."""
    texts = [blocks for is_text, blocks in _runs(message) if is_text]
    return list(_citations(texts[-1])) if texts else []


def ending(message: AIMessage, *, in_text: bool) -> list[Output]:
    """What remains of a message whose chunks have been sent."""
    return [*(last_citations(message) if in_text else ()), *_chat_fields(message), *_made(message)]


def files_in(message: AIMessage) -> list[File]:
    return [output for output in _made(message) if isinstance(output, File)]


def _made(message: AIMessage) -> list[Output]:
    """Only of a whole message, since a chunk may hold a draft or a piece of a file."""
    blocks: list[Any] = [] if isinstance(message.content, str) else message.content_blocks
    notes = (note.get("value", {}) for block in blocks for note in block.get("annotations") or ())
    in_container = [
        present(type="input_file", file_id=note["file_id"], filename=note.get("filename"))
        for note in notes
        if note.get("type") == "container_file_citation"
    ]
    return [output_for(part) for part in attachments(message) + in_container]


def result_text(message: ToolMessage) -> str:
    if text := well_formed(str(message.text)):
        return text
    return json_text(message.content) if message.content and not attachments(message) else ""


def attachments(message: BaseMessage) -> list[dict[str, Any]]:
    """Its images and files, as Responses parts."""
    blocks: list[Any] = [] if isinstance(message.content, str) else message.content_blocks
    return [part for block in blocks if block["type"] in _FILES and (part := _part(block))]


def _part(block: dict[str, Any]) -> dict[str, Any] | None:
    kind = block.get("mime_type") or "application/octet-stream"
    data = block.get("base64") and f"data:{kind};base64,{block['base64']}"
    url, file_id = block.get("url"), block.get("file_id")
    if not (data or url or file_id):
        return None
    name = block.get("filename") or block.get("extras", {}).get("filename")
    if block["type"] == "image":
        return present(type="input_image", filename=name, image_url=data or url, file_id=file_id)
    if url and url.startswith("data:"):
        data, url = url, None
    return present(type="input_file", filename=name, file_data=data, file_url=url, file_id=file_id)


def _shown(message: AIMessage) -> Iterator[dict[str, Any]]:
    if isinstance(message.content, list) and any(isinstance(one, str) for one in message.content):
        # ChatAnthropic may stream strings between its citations, and then leaves them out of the blocks.
        parts = [{"type": "text", "text": one} if isinstance(one, str) else one for one in message.content]
        message = message.model_copy(update={"content": parts})
    block: Any
    for block in message.content_blocks:
        if block["type"] == "server_tool_result" or (
            block["type"] in (*_TEXT, "reasoning") and (block.get(block["type"]) or block.get("annotations"))
        ):
            yield block


def _runs(message: AIMessage) -> list[tuple[bool, list[dict[str, Any]]]]:
    """Text blocks in a row become one of the host's messages."""
    return [(is_text, list(run)) for is_text, run in groupby(_shown(message), lambda b: b["type"] in _TEXT)]


def _piece(block: dict[str, Any], message: AIMessage) -> Output:
    if block["type"] in _TEXT:
        return str(block.get(block["type"], ""))
    return Reasoning(block["reasoning"]) if block["type"] == "reasoning" else _providers_tool(block, message)


def _citations(blocks: list[dict[str, Any]]) -> Iterator[Citation]:
    offset, lengths = 0, [len(block.get(block["type"], "")) for block in blocks]
    for block, length in zip(blocks, lengths, strict=True):
        # A source that came apart from its words stands for the whole text.
        span = (offset, length) if length else (0, sum(lengths))
        for note in block.get("annotations") or ():
            if note.get("type") in ("citation", "url_citation") and any(lengths):
                yield from _citation(note, *span)
        offset += length


def _citation(note: dict[str, Any], offset: int, length: int) -> Iterator[Citation]:
    # Anthropic's `search_result` blocks name their page as a source, and cite a whole block.
    source = str(note.get("extras", {}).get("source"))
    if url := note.get("url") or (source if source.startswith(("https://", "http://")) else None):
        start, end = note.get("start_index") or 0, note.get("end_index") or length
        yield Citation(url, note.get("title") or "", start=offset + start, end=offset + end)


def _chat_fields(message: AIMessage) -> Iterator[Output]:
    extra = message.additional_kwargs
    for note in extra.get(ANNOTATIONS, ()) if message.text else ():
        yield from _citation(note.get("url_citation") or {}, 0, len(message.text))
    if REFUSAL in extra and not extra.get("refusal"):
        yield extra[REFUSAL]


def _providers_tool(result: dict[str, Any], message: AIMessage) -> ToolCall:
    """A tool that the model's provider ran, such as a web search."""
    blocks: list[Any] = message.content_blocks
    calls = (
        b
        for b in blocks
        if b["type"].startswith("server_tool_call") and b.get("id") == result["tool_call_id"]
    )
    call: dict[str, Any] = next(calls, {})
    name = call.get("extras", {}).get("tool_name") or call.get("name", "tool")
    arguments = call["args"] if isinstance(call.get("args"), dict) else {}
    error = (
        str(result.get("extras", {}).get("error", "The tool failed."))
        if result.get("status") == "error"
        else None
    )
    return ToolCall(name, arguments, result.get("output"), error=error)
