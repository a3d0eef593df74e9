"""HTTP responses: JSON, errors and event streams."""

from collections.abc import AsyncIterator
from typing import Any

from django.http import HttpResponse, StreamingHttpResponse

from agenthost.protocol.errors import ApiError
from agenthost.protocol.wire import encode
from sessions_app.conf import conf


def json_response(value: Any, status: int = 200) -> HttpResponse:
    body = encode(value)
    headers = {"content-type": "application/json", "content-length": len(body), "cache-control": "no-store"}
    return HttpResponse(body, status=status, headers=headers)


def error_response(error: ApiError) -> HttpResponse:
    response = json_response(error.body(), error.status)
    if error.retry_after:
        response["retry-after"] = error.retry_after
    if error.status == 401:
        response["www-authenticate"] = "Bearer"
    return response


def event_stream(chunks: AsyncIterator[bytes]) -> StreamingHttpResponse:
    headers = {"content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no"}
    return StreamingHttpResponse(chunks, headers=headers)


def body_too_large() -> ApiError:
    message = f"The body is larger than the limit of {conf().max_body_bytes} bytes."
    return ApiError(413, "request_too_large", message, param="body")
