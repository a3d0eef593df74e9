"""Responses items, as the framework's messages, and its attachments as content parts."""

import mimetypes
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NoReturn

from agent_framework import Content, Message

from agenthost import Turn
from agenthost.adapters import INPUTS, Exchange, Step, Unsupported, present, steps_in, text_file_in

_AUDIO = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}
# The attachments that these clients send, in a message and in a tool's result. They skip others in silence.
_SENT = {
    "RawOpenAIChatCompletionClient": (("data image", "uri image", "data audio", "data application"), ()),
    "RawAnthropicClient": (("data image", "uri image"), ("data image", "uri image")),
}


def count_new_messages(turn: Turn) -> int:
    """A call from the history counts as input if its result is, since models want the two together."""
    if all(item["type"] == "message" for item in turn.input):  # It settles no call.
        return len(steps_in(turn.input))
    earlier, steps = steps_in(turn.history), steps_in(turn.history + turn.input)
    cut = next((index for index, step in enumerate(earlier) if step != steps[index]), len(earlier))
    return sum(2 if isinstance(step, Exchange) else 1 for step in steps[cut:])


def attachments_in(turn: Turn) -> list[Content]:
    """Those that the client has sent with this request, in messages and in its functions' outputs."""
    given = (item.get("content") or item.get("output") for item in turn.input if item["type"] != "reasoning")
    parts = (part for its in given if isinstance(its, list) for part in its if part["type"] in INPUTS)
    return [content for content in map(_content, parts) if content.type != "text"]


def is_sent(client: type, attachment: Content, *, in_result: bool) -> bool:
    sent = next((_SENT[kind.__name__] for kind in client.__mro__ if kind.__name__ in _SENT), None)
    kind = f"{attachment.type} {(attachment.media_type or '').partition('/')[0]}"
    if sent and kind == "data audio" and attachment.media_type not in _AUDIO:
        return False
    return sent is None or kind in sent[in_result]


def refuse(attachment: Content) -> NoReturn:
    text_file_in(part_of(attachment) or {})  # It has the better message for an unknown encoding.
    kind = attachment.additional_properties.get("openai_content_type", "input_audio")
    raise Unsupported("input", f"holds an {kind} part that this agent's model cannot be sent")


def result_of(call_id: str, result: str | list[dict[str, Any]]) -> Content:
    parts = [_content(part) for part in result] if isinstance(result, list) else result
    return Content.from_function_result(call_id, result=parts)


def part_of(content: Content) -> dict[str, Any] | None:
    """An image, a sound or a file, as a Responses content part."""
    media_type, uri = content.media_type or "", content.uri or ""
    if content.type not in ("data", "uri", "hosted_file") or not (uri or content.file_id):
        return None
    name = content.name or content.additional_properties.get("filename")
    if media_type.partition("/")[0] == "image":
        source = {"image_url": uri} if uri else {"file_id": content.file_id}
        return present(type="input_image", filename=name, **source)
    if media_type in _AUDIO and uri.startswith("data:"):
        sound = {"data": uri.partition(",")[2], "format": _AUDIO[media_type]}
        return {"type": "input_audio", "input_audio": sound}
    key = "file_id" if not uri else "file_data" if uri.startswith("data:") else "file_url"
    return present(type="input_file", filename=name, **{key: uri or content.file_id})


def files_at_the_service(content: Content) -> list[dict[str, Any]]:
    """Those that a text cites in a code interpreter's container."""
    return [
        present(type="input_file", file_id=note["file_id"], filename=note.get("url"))
        for note in content.annotations or ()
        if "container_id" in note.get("additional_properties", {})
    ]


def messages_of(steps: Iterable[Step]) -> list[Message]:
    messages = []
    for step in steps:
        if isinstance(step, Exchange):
            call = Content.from_function_call(step.call_id, step.name, arguments=step.arguments)
            result = result_of(step.call_id, step.result or "")
            messages += [Message("assistant", [call]), Message("tool", [result])]
        else:
            role = "system" if step["role"] == "developer" else step["role"]
            messages.append(Message(role, [_content(part) for part in step["content"]]))
    return messages


def _content(part: dict[str, Any]) -> Content:
    if "text" in part:
        return Content("text", text=part["text"])
    if "refusal" in part:
        return Content("text", text=part["refusal"])
    if sound := part.get("input_audio"):
        media_type = next(its for its, name in _AUDIO.items() if name == sound["format"])
        return Content("data", uri=f"data:{media_type};base64,{sound['data']}", media_type=media_type)
    name = part.get("filename")
    if part["type"] == "input_image":
        uri, media_type = part.get("image_url"), "image/*"
        about = {"openai_content_type": "input_image", "detail": part["detail"]}
    else:
        uri, about = part.get("file_url"), {"openai_content_type": "input_file"}
        media_type = mimetypes.guess_type(name or "")[0] or "application/octet-stream"
        if data := part.get("file_data"):
            uri = data if data.startswith("data:") else f"data:{media_type};base64,{data}"
    if not uri:
        return Content.from_hosted_file(part["file_id"], name=name, additional_properties=about)
    if not uri.startswith("data:"):
        return Content("uri", uri=uri, media_type=media_type, name=name, additional_properties=about)
    if "/" in (stated := uri.partition(",")[0].removeprefix("data:").partition(";")[0]):
        media_type = stated
    # Chat clients drop a text file without a word, so it goes in as text. Others may take any encoding.
    with suppress(Unsupported):
        if text := text_file_in(part | {"file_data": uri}):
            return Content("text", text=text)
    return Content("data", uri=uri, media_type=media_type, name=name, additional_properties=about)
