"""HTTP responses: JSON, errors and event streams."""

from collections.abc import AsyncGenerator, Callable
from typing import Any

from django.http import HttpResponse, StreamingHttpResponse

from agenthost.protocol import sse
from agenthost.protocol.errors import ApiError
from agenthost.protocol.events import Batches
from agenthost.protocol.wire import encode

Encoder = Callable[[Batches], AsyncGenerator[bytes, None]]
# The openai SDKs retry these and every 5xx, unless they are told not to.
_RETRIED = (409, 429)
_LONGEST_WAIT_SECONDS = 60


def json_response(value: Any, status: int = 200) -> HttpResponse:
    body = encode(value)
    headers = {"content-type": "application/json", "content-length": len(body), "cache-control": "no-store"}
    return HttpResponse(body, status=status, headers=headers)


def error_response(error: ApiError) -> HttpResponse:
    response = json_response(error.body(), error.status)
    # Django would log the path, which may hold a user's id.
    response._has_been_logged = True  # type: ignore[attr-defined]
    if error.retry_after:
        response["retry-after"] = error.retry_after
    passes_soon = 0 < (error.retry_after or 0) <= _LONGEST_WAIT_SECONDS
    if (error.status >= 500 or error.status in _RETRIED) and not passes_soon:
        response["x-should-retry"] = "false"
    if error.status == 408:
        response["connection"] = "close"
    if error.status == 401:
        response["www-authenticate"] = "Bearer"
    return response


def error_page(error: ApiError) -> HttpResponse:
    """For a person at a browser, who is refused before any template can be rendered."""
    response = error_response(error)
    response.content = f"Nothing was done. {error.message}".encode()
    response["content-type"], response["content-length"] = "text/plain; charset=utf-8", len(response.content)
    return response


class EventStream(StreamingHttpResponse):
    def __init__(self, batches: Batches, encoder: Encoder = sse.stream) -> None:
        self.chunks = encoder(batches)
        headers = {"cache-control": "no-cache", "x-accel-buffering": "no"}
        super().__init__(self.chunks, content_type="text/event-stream; charset=utf-8", headers=headers)
