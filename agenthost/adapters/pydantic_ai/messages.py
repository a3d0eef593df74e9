"""Between the host's items, Pydantic AI's messages, and those messages as JSON."""

import json
import mimetypes
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai.messages import (
    BinaryContent,
    DocumentUrl,
    FileUrl,
    ImageUrl,
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    MultiModalContent,
    SystemPromptPart,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UploadedFile,
    UserContent,
    UserPromptPart,
)
from pydantic_ai.models import Model

from agenthost.adapters import Exchange, Step, text_file_in, text_of

# Marks a URL that a request named, as opposed to one that the author's own code gave.
_FROM_CLIENT = "client-url"
# The URLs that each model class passes on to its service. It would download any other.
_PASSED_ON: dict[str, tuple[type[FileUrl], ...]] = {
    "OpenAIResponsesModel": (ImageUrl, DocumentUrl),
    "OpenAIChatModel": (ImageUrl,),
    "AnthropicModel": (ImageUrl,),
}
_AUDIO_TYPES = {"mp3": "audio/mpeg", "wav": "audio/wav"}


def dump(messages: list[ModelMessage]) -> list[dict[str, Any]]:
    dumped: list[dict[str, Any]] = json.loads(ModelMessagesTypeAdapter.dump_json(messages))
    return dumped


def load(messages: list[dict[str, Any]]) -> list[ModelMessage]:
    return ModelMessagesTypeAdapter.validate_json(json.dumps(messages))


def convert(steps: list[Step]) -> list[dict[str, Any]]:
    messages: list[ModelMessage] = []
    for step in steps:
        if isinstance(step, Exchange):
            result = ToolReturnPart(step.name, tool_result(step.result or ""), step.call_id)
            messages.append(ModelResponse([ToolCallPart(step.name, step.arguments, step.call_id)]))
            messages.append(ModelRequest([result]))
        elif step["role"] == "assistant":
            messages += [ModelResponse([TextPart(text)])] if (text := text_of(step)) else []
        elif step["role"] != "user":
            messages.append(ModelRequest([SystemPromptPart(text_of(step))]))
        elif all("text" in part for part in step["content"]):
            messages.append(ModelRequest([UserPromptPart(text_of(step))]))
        else:
            messages.append(ModelRequest([UserPromptPart([_content(part) for part in step["content"]])]))
    return dump(messages)


def tool_result(result: str | list[dict[str, Any]]) -> str | list[UserContent]:
    if isinstance(result, str) or all("text" in part for part in result):
        return text_of({"type": "function_call_output", "output": result})
    # Models differ even more in what they download for a tool's result than for a prompt.
    return [part.url if isinstance(part, FileUrl) else part for part in map(_content, result)]


def attachment(file: MultiModalContent) -> dict[str, Any]:
    """A tool's or a model's file, as a Responses part."""
    if isinstance(file, UploadedFile):
        kind = "input_image" if file.media_type.startswith("image/") else "input_file"
        return {"type": kind, "file_id": file.file_id}
    if isinstance(file, FileUrl):
        if isinstance(file, ImageUrl):
            return {"type": "input_image", "image_url": file.url}
        return {"type": "input_file", "file_url": file.url}
    if file.is_image:
        return {"type": "input_image", "image_url": file.data_uri}
    filename = file.identifier + (mimetypes.guess_extension(file.media_type) or "")
    return {"type": "input_file", "filename": filename, "file_data": file.data_uri}


def as_it_can_take(messages: Sequence[ModelMessage], model: Model) -> list[ModelMessage]:
    """`messages` with text files that `model` can read, and with no client's URL that it would fetch."""
    known = next((kind.__name__ for kind in type(model).__mro__ if kind.__name__ in _PASSED_ON), "")

    def safe(content: UserContent) -> UserContent:
        if isinstance(content, FileUrl) and content.identifier == _FROM_CLIENT:
            return content if isinstance(content, _PASSED_ON.get(known, ())) else content.url
        if known and isinstance(content, BinaryContent) and not content.is_image:
            is_taken = known == "OpenAIResponsesModel" and content.is_document
            if not is_taken and (text := text_file_in({"file_data": content.data_uri})):
                return replace(content, data=text.encode(), media_type="text/plain")
        return content

    def safe_part(part: Any) -> Any:
        if isinstance(part, UserPromptPart) and not isinstance(part.content, str):
            return replace(part, content=[safe(content) for content in part.content])
        return part

    return [
        replace(message, parts=[safe_part(part) for part in message.parts])
        if isinstance(message, ModelRequest)
        else message
        for message in messages
    ]


def _content(part: dict[str, Any]) -> UserContent:
    if "text" in part:
        return str(part["text"])
    if audio := part.get("input_audio"):
        return BinaryContent.from_data_uri(f"data:{_AUDIO_TYPES[audio['format']]};base64,{audio['data']}")
    is_image = part["type"] == "input_image"
    detail = {"detail": part["detail"]} if is_image else None
    named_type = "image/png" if is_image else mimetypes.guess_type(part.get("filename", ""))[0]
    source = part.get("image_url") or part.get("file_data") or part.get("file_url")
    if source is None:
        return UploadedFile(part["file_id"], "openai", media_type=named_type, vendor_metadata=detail)
    if "file_data" in part and not source.startswith("data:"):
        source = f"data:{named_type or 'application/pdf'};base64,{source}"
    if source.startswith("data:"):
        content = BinaryContent.from_data_uri(source)
        content.vendor_metadata = detail
        return content
    # Pydantic AI refuses a URL whose type it cannot tell from its path.
    media_type = mimetypes.guess_type(source.partition("?")[0])[0] or named_type or "application/pdf"
    kind = ImageUrl if is_image else DocumentUrl
    return kind(source, media_type=media_type, identifier=_FROM_CLIENT, vendor_metadata=detail)
