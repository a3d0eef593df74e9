"""Responses items, as the framework's messages."""

import base64
import mimetypes
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from agent_framework import Content, Message

from agenthost.protocol.items import Item, pause_answered_by

DENIED = "The user denied this call."


class Transcript:
    """Converts the items of one branch, in order.

    Models refuse a call that is not directly followed by its result. So a call is written only when its
    result arrives, and one that never gets any is left out.
    """

    def __init__(self) -> None:
        self._open: dict[str, Item] = {}

    def add(self, items: Iterable[Item]) -> list[Message]:
        messages = []
        for item in items:
            match item["type"]:
                case "message":
                    role = "system" if item["role"] == "developer" else item["role"]
                    messages.append(Message(role, [_content(part) for part in item["content"]]))
                case "function_call":
                    self._open[item["call_id"]] = item
                case "mcp_approval_request":
                    self._open[item["id"]] = item
                case "function_call_output" if call := self._open.pop(item["call_id"], None):
                    output = item["output"]
                    result = output if isinstance(output, str) else [_content(part) for part in output]
                    call_id = _short(item["call_id"]) if pause_answered_by(item) else item["call_id"]
                    messages += _exchange(call_id, call, result)
                case "mcp_approval_response" if not item["approve"]:
                    if call := self._open.pop(item["approval_request_id"], None):
                        messages += _exchange(_short(call["id"]), call, denial(item.get("reason")))
                case "mcp_call":
                    messages += _exchange(_short(item["id"]), item, _tool_result(item))
        return messages


def denial(reason: str | None) -> str:
    return f"{DENIED} Reason: {reason}" if reason else DENIED


def _short(item_id: str) -> str:
    """Chat Completions allows a call's id 40 characters."""
    return f"call_{item_id[-32:]}"


def _exchange(call_id: str, call: Item, result: str | list[Content]) -> list[Message]:
    asked = Content.from_function_call(call_id, call["name"], arguments=call["arguments"])
    return [
        Message("assistant", [asked]),
        Message("tool", [Content.from_function_result(call_id, result=result)]),
    ]


def _tool_result(item: Item) -> str:
    if "error" not in item:
        return str(item.get("output", ""))
    # A replayed error holds whatever its client sent.
    match item["error"]["content"]:
        case [{"text": text}] | text:
            return str(text)


def _content(part: dict[str, Any]) -> Content:
    if "text" in part:
        return Content("text", text=part["text"])
    if "refusal" in part:
        return Content("text", text=part["refusal"])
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
    header, _, payload = uri.partition(",")
    media_type = header.removeprefix("data:").partition(";")[0]
    if media_type.startswith("text/") and header.endswith(";base64"):
        # Chat clients drop a text file without a word, so it goes in as text.
        with suppress(ValueError):
            text = base64.b64decode(payload).decode()
            return Content("text", text=f"[File: {name}]\n{text}" if name else text)
    return Content("data", uri=uri, media_type=media_type, name=name, additional_properties=about)
