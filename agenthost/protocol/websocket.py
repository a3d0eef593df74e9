"""What a WebSocket's messages have that a request and its stream do not."""

from collections import Counter
from typing import Any

from agenthost.protocol.errors import invalid, unsupported
from agenthost.protocol.events import Event, EventWriter
from agenthost.protocol.fields import Fields, present
from agenthost.protocol.response import Response, usage_object

MAX_STREAM_ID = 256
# These are no part of the request, and a retry may have others. Codex puts the time into the last.
_ENVELOPE = ("type", "stream_id", "generate", "client_metadata")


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
    return {key: value for key, value in values.items() if key not in _ENVELOPE} | {"stream": True}


def left_by_warm_up(values: dict[str, Any]) -> dict[str, Any]:
    """What the turn that continues a warm-up inherits. Instructions and tools are sent anew, as ever."""
    place = {key: values.get(key) for key in ("previous_response_id", "conversation")}
    return place | {"input": _items(values)}


def after_warm_up(left: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    """The one request that a warm-up and its continuation stand for."""
    if values.get("conversation"):
        raise invalid("previous_response_id", "cannot be used together with 'conversation'")
    rest = {key: value for key, value in values.items() if key not in left}
    return rest | present(**left) | {"input": left["input"] + _items(values)}


def warm_up_events(response: Response) -> list[Event]:
    events: list[Event] = []
    writer = EventWriter(events.append)
    writer.announce("created", response)
    writer.announce("in_progress", response)
    ending = {"status": "completed", "completed_at": response["created_at"], "usage": usage_object(Counter())}
    writer.announce("completed", response | ending)
    return events


def refusal_event(status: int, error: dict[str, Any], retry_after: str | None) -> Event:
    headers = {"headers": {"retry-after": retry_after}} if retry_after else {}
    return {"type": "error", "status": status, "error": error | headers}


def _items(values: dict[str, Any]) -> list[Any]:
    given = Fields(values).get("input", str, list, default=[])
    return [{"role": "user", "content": given}] if isinstance(given, str) else given
