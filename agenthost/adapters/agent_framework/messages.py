"""Responses items, as the framework's messages."""

import base64
import mimetypes
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from agent_framework import Content, Message

from agenthost import Turn
from agenthost.adapters import Exchange, Step, steps_in


def history_and_input(turn: Turn) -> tuple[list[Message], list[Message]]:
    """A call from the history counts as input if its result is, since models want the two together."""
    earlier, steps = steps_in(turn.history), steps_in(turn.history + turn.input)
    cut = next((index for index, step in enumerate(earlier) if step != steps[index]), len(earlier))
    return messages_of(steps[:cut]), messages_of(steps[cut:])


def messages_of(steps: Iterable[Step]) -> list[Message]:
    messages = []
    for step in steps:
        if isinstance(step, Exchange):
            call = Content.from_function_call(step.call_id, step.name, arguments=step.arguments)
            parts = [_content(part) for part in step.result] if isinstance(step.result, list) else step.result
            result = Content.from_function_result(step.call_id, result=parts)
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
