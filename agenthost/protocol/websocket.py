"""What a WebSocket's messages have that a request and its stream do not."""

from typing import Any

from agenthost.protocol.errors import invalid, unsupported
from agenthost.protocol.events import Event
from agenthost.protocol.fields import Fields

MAX_STREAM_ID = 256


def stream_id(values: dict[str, Any]) -> str | None:
    """The client's own label for a message, which each event of its answer repeats."""
    given: str | None = Fields(values).get("stream_id", str)
    if given and len(given) > MAX_STREAM_ID:
        raise invalid("stream_id", f"may have at most {MAX_STREAM_ID} characters")
    return given


def request_values(values: dict[str, Any]) -> dict[str, Any]:
    """A message as the body of `POST /responses`."""
    message = Fields(values)
    if message.require("type", str) != "response.create":
        raise invalid("type", "must be response.create, the only message that this server takes")
    if message.get("background", bool):
        raise unsupported("background", "is not available over a WebSocket. Use POST /v1/responses")
    # The specification forbids the field, but Codex sends it as true.
    if not message.get("stream", bool, default=True):
        raise unsupported("stream", "cannot be false over a WebSocket. Leave it out")
    return values | {"stream": True}


def refusal_event(status: int, error: dict[str, Any], retry_after: str | None) -> Event:
    headers = {"headers": {"retry-after": retry_after}} if retry_after else {}
    return {"type": "error", "status": status, "error": error | headers}
