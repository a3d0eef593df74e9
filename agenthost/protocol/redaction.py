"""Server-run tool calls as a direct caller sees them: that the tool ran, and its status."""

from typing import Any

from agenthost.protocol.events import Event
from agenthost.protocol.items import RESULT_KEYS, Item

_NO_ARGUMENTS = "{}"
# Marks the citation of a file that is part of a tool's result.
TOOL_RESULT = "tool_result"


def redacted_item(item: Item) -> Item:
    if item.get("type") == "message":
        return item | {"content": [_redacted_part(part) for part in item["content"]]}
    if item.get("type") != "mcp_call":
        return item
    shown = {key: value for key, value in item.items() if key not in RESULT_KEYS}
    return shown | {"arguments": item["arguments"] and _NO_ARGUMENTS}


def redacted(answer: dict[str, Any]) -> dict[str, Any]:
    """An item or a Response."""
    if answer.get("object") != "response":
        return redacted_item(answer)
    return answer | {"output": [redacted_item(item) for item in answer["output"]]}


def redacted_events(events: list[Event]) -> list[Event]:
    return [_redacted_event(event) for event in events if TOOL_RESULT not in event.get("annotation", ())]


def _redacted_event(event: Event) -> Event:
    if event["type"].startswith("response.mcp_call_arguments."):
        return event | {key: _NO_ARGUMENTS for key in ("delta", "arguments") if key in event}
    if "part" in event:
        return event | {"part": _redacted_part(event["part"])}
    return event | {key: redacted(event[key]) for key in ("item", "response") if key in event}


def _redacted_part(part: dict[str, Any]) -> dict[str, Any]:
    if not part.get("annotations"):
        return part
    return part | {"annotations": [one for one in part["annotations"] if TOOL_RESULT not in one]}
