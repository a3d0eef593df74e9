"""Server-run tool calls as a direct caller sees them: that the tool ran, and its status."""

from typing import Any

import msgspec

from agenthost.protocol.events import frame, split_frames
from agenthost.protocol.items import Item

_NO_ARGUMENTS = "{}"


def redacted_item(item: Item) -> Item:
    if item.get("type") != "mcp_call":
        return item
    shown = {key: value for key, value in item.items() if key not in ("output", "error")}
    return shown | {"arguments": item["arguments"] and _NO_ARGUMENTS}


def redacted(answer: dict[str, Any]) -> dict[str, Any]:
    """An item, a list of items or a Response."""
    key = {"list": "data", "response": "output"}.get(answer.get("object", ""))
    return answer | {key: [redacted_item(item) for item in answer[key]]} if key else redacted_item(answer)


def redacted_frames(frames: bytes) -> bytes:
    return b"".join(map(_redacted_frame, split_frames(frames))) if b"mcp_call" in frames else frames


def _redacted_frame(one: bytes) -> bytes:
    if b"mcp_call" not in one:
        return one
    event = msgspec.json.decode(one.partition(b"\ndata: ")[2])
    event |= {key: redacted(event[key]) for key in ("item", "response") if key in event}
    if event["type"].startswith("response.mcp_call_arguments."):
        event |= {key: _NO_ARGUMENTS for key in ("delta", "arguments") if key in event}
    return frame(event["type"], event["sequence_number"], event)
