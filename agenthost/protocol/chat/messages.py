"""A request's `messages` as Responses items."""

from collections.abc import Iterator
from typing import Any

from agenthost.protocol.chat.completion import without_withdrawn
from agenthost.protocol.errors import invalid, unsupported
from agenthost.protocol.fields import Fields, present
from agenthost.protocol.ids import ITEM_ID
from agenthost.protocol.items import Item
from agenthost.protocol.parse_items import IMAGE_DETAILS, MAX_ITEMS, MAX_PARTS, ROLES

_BESIDES_TEXT = ("tool_calls", "refusal", "function_call", "audio")


def items_of(body: Fields) -> list[tuple[str, Item]]:
    """Each item, after the parameter that it comes from."""
    if not body.require("messages", list):
        raise invalid("messages", "must hold at least one message")
    found: list[tuple[str, Item]] = []
    # Only another provider makes these, so they are skipped with their outputs.
    custom_calls: set[str] = set()
    for message in body.children("messages", MAX_ITEMS):
        if plain := _plain(message.values):
            found.append((message.path, plain))
            continue
        if message.require("role", str) == "function":
            raise unsupported(message.name("role"), "is the deprecated 'function'. Send a 'tool' message")
        role = message.choice("role", (*ROLES, "tool"))
        if role == "assistant":
            found += _assistant(message, custom_calls)
        elif role != "tool":
            found.append((message.path, {"role": role, "content": _content(message)}))
        elif (call_id := message.matching("tool_call_id", ITEM_ID)) not in custom_calls:
            output = {"type": "function_call_output", "call_id": call_id, "output": _content(message)}
            found.append((message.path, output))
    return found


def _plain(values: dict[str, Any]) -> Item | None:
    """A message that is only text, as nearly all of a replay's are. It needs none of the other checks."""
    role, text = values.get("role"), values.get("content")
    if type(text) is not str or role not in ROLES:
        return None
    if role != "assistant":
        return {"role": role, "content": text}
    if len(values) > 2 and any(values.get(key) is not None for key in _BESIDES_TEXT):
        return None
    return {"role": role, "content": without_withdrawn(text)}


def _assistant(message: Fields, custom_calls: set[str]) -> Iterator[tuple[str, Item]]:
    if message.values.get("function_call"):
        raise unsupported(message.name("function_call"), "is deprecated. Send 'tool_calls'")
    if message.values.get("audio"):
        raise unsupported(message.name("audio"), "names spoken output, which no agent gives")
    if isinstance(content := message.get("content", str, list), str):
        parts = [{"type": "text", "text": without_withdrawn(content)}] if content else []
    else:
        parts = [_assistants_part(part) for part in message.children("content", MAX_PARTS)]
    if refusal := message.get("refusal", str):
        parts.append({"type": "refusal", "refusal": refusal})
    calls = message.children("tool_calls", MAX_PARTS)
    if parts or not calls:
        yield message.path, {"role": "assistant", "content": parts or ""}
    for call in calls:
        call_id = call.matching("id", ITEM_ID)
        if call.choice("type", ("function", "custom")) == "custom":
            custom_calls.add(call_id)
            continue
        function = call.child("function")
        name, arguments = function.require("name", str), function.get("arguments", str, dict)
        yield call.path, {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}


def _assistants_part(part: Fields) -> dict[str, str]:
    if part.choice("type", ("text", "refusal")) == "refusal":
        return {"type": "refusal", "refusal": part.require("refusal", str)}
    return {"type": "text", "text": without_withdrawn(part.require("text", str))}


def _content(message: Fields) -> str | list[dict[str, Any]]:
    if isinstance(content := message.require("content", str, list), str):
        return content
    return [_part(part) for part in message.children("content", MAX_PARTS)]


def _part(part: Fields) -> dict[str, Any]:
    match part.choice("type", ("text", "image_url", "file", "input_audio")):
        case "image_url":
            return _image(part)
        case "file":
            file = part.child("file")
            source = {key: value for key in ("file_data", "file_id") if (value := file.get(key, str))}
            if not source:
                raise invalid(file.path, "needs one of file_data, file_id")
            return present(type="input_file", filename=file.get("filename", str), **source)
        case "input_audio":
            audio = part.child("input_audio")
            audio.require("format", str)
            sound = {"data": audio.require("data", str), "format": audio.choice("format", ("mp3", "wav"))}
            return {"type": "input_audio", **sound}
    return {"type": "text", "text": part.require("text", str)}


def _image(part: Fields) -> dict[str, Any]:
    url, detail = part.require("image_url", dict, str), None
    if isinstance(url, dict):
        image = part.child("image_url")
        url, detail = image.require("url", str), image.choice("detail", IMAGE_DETAILS)
    if not url:
        raise invalid(part.name("image_url"), "needs a URL")
    return present(type="input_image", image_url=url, detail=detail)
