"""HTTP responses: JSON, errors and event streams."""

from typing import Any

from django.http import HttpResponse, StreamingHttpResponse

from agenthost.protocol import sse
from agenthost.protocol.errors import ApiError
from agenthost.protocol.events import Batches
from agenthost.protocol.wire import encode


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
    if error.status == 408:
        response["connection"] = "close"
    if error.status == 401:
        response["www-authenticate"] = "Bearer"
    return response


class EventStream(StreamingHttpResponse):
    def __init__(self, batches: Batches) -> None:
        self.chunks = sse.stream(batches)
        headers = {"cache-control": "no-cache", "x-accel-buffering": "no"}
        super().__init__(self.chunks, content_type="text/event-stream; charset=utf-8", headers=headers)
