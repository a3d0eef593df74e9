"""Accepts a WebSocket at /responses, after the checks that an HTTP request gets, or refuses it."""

import asyncio
from collections import Counter
from contextlib import suppress
from typing import Any

from django.http import HttpResponse

from agenthost.api import delivery, errors
from agenthost.api.bodies import Receive
from agenthost.api.handler import Send
from agenthost.api.middleware import EnvelopeMiddleware, IdentifiedRequest, IdentityMiddleware
from agenthost.api.rendering import error_response
from agenthost.api.websocket_connection import Connection, request_for
from agenthost.api.websocket_inbox import PROGRESS
from agenthost.logs import request_ids
from agenthost.protocol.errors import ApiError
from agenthost.runtime import callers
from agenthost.runtime.supervisor import supervisor
from sessions_app import budget, db
from sessions_app.conf import conf

# A connection keeps its headers, to identify each message by, and these would take 1 KB.
_OF_THE_UPGRADE = {
    b"connection",
    b"upgrade",
    *(b"sec-websocket-" + end for end in (b"key", b"version", b"extensions")),
}
_open: Counter[tuple[str, str]] = Counter()


async def serve(scope: Any, receive: Receive, send: Send) -> None:
    await receive()
    scope["headers"] = [header for header in scope["headers"] if header[0] not in _OF_THE_UPGRADE]
    try:
        request: Any = request_for(scope)
    except UnicodeDecodeError:
        return await _refuse(scope, send, HttpResponse(status=400))
    # In a task of its own, at whose end it stops counting as a request.
    response: Any = await asyncio.create_task(_handshake(request))
    if response.status_code != 101:
        return await _refuse(scope, send, response)
    identity, request_id = request.agenthost_identity, response["x-request-id"]
    if error := _no_room(user := callers.key_of(identity)):
        refusal = await errors.refusal(request, error)
        refusal["x-request-id"] = request_id
        return await _refuse(scope, send, refusal)
    request_ids.set({"request_id": request_id, "call_id": identity.call_id})
    scope.get("extensions", {}).get(PROGRESS, {})["wanted"] = True
    connection = Connection(scope, user, receive, send)
    del request, response, identity
    _open[user] += 1
    try:
        with suppress(OSError):
            await send({"type": "websocket.accept", "headers": [(b"x-request-id", request_id.encode())]})
        await connection.run()
    finally:
        _open[user] -= 1
        if not _open[user]:
            del _open[user]


async def refuse_route(scope: Any, receive: Receive, send: Send) -> None:
    await receive()
    error = ApiError(404, "unknown_route", "Only /v1/responses takes a WebSocket.")
    await _refuse(scope, send, error_response(error))


async def _check(request: IdentifiedRequest) -> HttpResponse:
    """What would refuse every turn refuses the connection."""
    delivery.from_headers(request)
    supervisor().refuse_if_draining()
    await db.read(callers.existing, request.agenthost_identity)
    return HttpResponse(status=101)


_handshake = EnvelopeMiddleware(IdentityMiddleware(_check))


def _no_room(user: tuple[str, str]) -> Exception | None:
    if _open[user] >= conf().max_user_websockets:
        return budget.OverLimit("AGENTHOST_MAX_USER_WEBSOCKETS", 5)
    if _open.total() >= conf().max_websockets:
        return ApiError(503, "server_busy", "This server has all the WebSockets that it may.", retry_after=5)
    return None


async def _refuse(scope: Any, send: Send, response: HttpResponse) -> None:
    with suppress(OSError):
        if "websocket.http.response" not in scope.get("extensions", {}):
            await send({"type": "websocket.close"})  # Such a server can only say 403.
            return
        headers = [(name.encode(), str(value).encode("latin-1")) for name, value in response.items()]
        start = {"type": "websocket.http.response.start", "status": response.status_code, "headers": headers}
        await send(start)
        await send({"type": "websocket.http.response.body", "body": response.content})
