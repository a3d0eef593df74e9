"""Server-run tool calls as a direct caller sees them: that the tool ran, and its status."""

from typing import Any

from agenthost.protocol.events import Event
from agenthost.protocol.items import RESULT_KEYS, Item

_NO_ARGUMENTS = "{}"


def redacted_item(item: Item) -> Item:
    if item.get("type") != "mcp_call":
        return item
    shown = {key: value for key, value in item.items() if key not in RESULT_KEYS}
    return shown | {"arguments": item["arguments"] and _NO_ARGUMENTS}


def redacted(answer: dict[str, Any]) -> dict[str, Any]:
    """An item or a Response."""
    if answer.get("object") != "response":
        return redacted_item(answer)
    return answer | {"output": [redacted_item(item) for item in answer["output"]]}


def redacted_event(event: Event) -> Event:
    if event["type"].startswith("response.mcp_call_arguments."):
        return event | {key: _NO_ARGUMENTS for key in ("delta", "arguments") if key in event}
    return event | {key: redacted(event[key]) for key in ("item", "response") if key in event}
