"""HTTP responses: JSON, errors and event streams."""

from collections.abc import AsyncIterator
from typing import Any

from django.http import HttpResponse, StreamingHttpResponse

from agenthost.protocol.errors import ApiError
from agenthost.protocol.wire import encode


def json_response(value: Any, status: int = 200) -> HttpResponse:
    body = encode(value)
    headers = {"content-type": "application/json", "content-length": len(body), "cache-control": "no-store"}
    return HttpResponse(body, status=status, headers=headers)


def error_response(error: ApiError) -> HttpResponse:
    response = json_response(error.body(), error.status)
    if error.retry_after:
        response["retry-after"] = error.retry_after
    if error.status == 408:
        response["connection"] = "close"
    if error.status == 401:
        response["www-authenticate"] = "Bearer"
    return response


def event_stream(chunks: AsyncIterator[bytes]) -> StreamingHttpResponse:
    headers = {
        "content-type": "text/event-stream; charset=utf-8",
        "cache-control": "no-cache",
        "x-accel-buffering": "no",
    }
    return StreamingHttpResponse(chunks, headers=headers)
