"""Reads a request's body once its caller is known, within limits of size, time and memory."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

from asgiref.sync import sync_to_async

from agenthost.protocol.errors import ApiError
from sessions_app import budget
from sessions_app.conf import conf

Receive = Callable[[], Awaitable[Any]]
# This much has to arrive in every AGENTHOST_READ_SECONDS, so that no trickle can keep a request open.
PROGRESS_BYTES = 16 * 2**10


def has_body(scope: Any) -> bool:
    return bool(_declared_size(scope)) or any(name == b"transfer-encoding" for name, _ in scope["headers"])


def too_large(limit: int) -> ApiError:
    return ApiError(
        413, "request_too_large", f"The body is larger than the limit of {limit} bytes.", param="body"
    )


def buffered(request: Any) -> bytes:
    """A body that has been received. The limit of `request.body` is the whole project's."""
    body: bytes = request.read(conf().max_body_bytes + 1)
    if len(body) > conf().max_body_bytes:
        raise too_large(conf().max_body_bytes)
    return body


async def read(scope: Any, receive: Receive, limit: int) -> bytearray:
    """One that is too large, or for which there is no room, is refused before it is read."""
    if (reserved := _declared_size(scope)) > limit:
        raise too_large(limit)
    if reservation := budget.current.get():
        await reservation.reserve(reserved)
    body, more = bytearray(), True
    while more:
        more = await _read_some(receive, body)
        if len(body) > limit:
            raise too_large(limit)
        if reservation and len(body) > reserved:
            await reservation.reserve(len(body) - reserved)
            reserved = len(body)
    if not body and has_body(scope) and any(name == b"upgrade" for name, _ in scope["headers"]):
        message = "The server dropped the body, for its Upgrade header. Use HTTP/1.1, or `agenthost serve`."
        raise ApiError(400, "body_lost", message, param="body")
    return body


async def pieces(request: Any) -> AsyncGenerator[bytes, None]:
    """A body that is never held whole. The caller limits its size."""
    if (receive := getattr(request, "receive", None)) is None:  # It came through Django's own handler.
        read = getattr(request, "read_piece", None) or sync_to_async(request.read)
        while piece := await read(16 * PROGRESS_BYTES):
            yield piece
        return
    more = has_body(request.scope)
    while more:
        more = await _read_some(receive, body := bytearray())
        yield bytes(body)


async def _read_some(receive: Receive, body: bytearray) -> bool:
    """Returns whether there is more."""
    enough = len(body) + PROGRESS_BYTES
    try:
        async with asyncio.timeout(conf().read_seconds):
            while len(body) < enough:
                if (message := await receive())["type"] == "http.disconnect":
                    raise ApiError(400, "body_lost", "The client left before its body was sent.")
                body += message.get("body", b"")
                if not message.get("more_body"):
                    return False
    except TimeoutError:
        raise ApiError(408, "request_timeout", "The body came too slowly.", param="body") from None
    return True


def _declared_size(scope: Any) -> int:
    return next((int(value) for name, value in scope["headers"] if name == b"content-length"), 0)
