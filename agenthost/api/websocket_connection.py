"""An open WebSocket: answers its messages one at a time, each as `POST /responses` would."""

import asyncio
import io
import json
import time
from collections.abc import Iterable
from contextlib import aclosing, suppress
from typing import Any

from django.core.handlers.asgi import ASGIRequest

from agenthost.agents.turn import Identity
from agenthost.api import delivery, errors, sign_in, turns, websocket_turns
from agenthost.api.bodies import Receive
from agenthost.api.handler import Send, readable
from agenthost.api.identity import identify
from agenthost.api.rendering import error_response
from agenthost.api.websocket_inbox import Inbox, Message
from agenthost.protocol import websocket
from agenthost.protocol.errors import ApiError
from agenthost.protocol.events import Batches, Event
from agenthost.protocol.wire import encode
from agenthost.runtime import refusals
from agenthost.runtime.callers import key_of
from agenthost.runtime.connection_memory import ConnectionMemory
from agenthost.runtime.supervisor import supervisor
from sessions_app import budget
from sessions_app.conf import conf

LIMIT_REACHED = "websocket_connection_limit_reached"
# The SDK connects again by itself after these, and not after the code for a broken rule.
_CLOSE_CODES = {LIMIT_REACHED: 1001, "server_draining": 1012, "server_busy": 1013}
_BROKEN_RULE = 1008
# These describe one request. On a connection they would make each turn a retry of the one before.
_OF_ONE_REQUEST = {delivery.KEY_HEADER.encode(), delivery.RETRY_HEADER.encode()}


class _Left(Exception):
    """The client has gone, or has stopped reading."""


class Connection:
    def __init__(self, scope: Any, user: tuple[str, str], receive: Receive, send: Send) -> None:
        self._scope, self._user, self._send = scope, user, send
        self._inbox, self._memory = Inbox(receive, user), ConnectionMemory(user)
        self._stream_id: str | None = None
        self._error: BaseException | None = None
        self._is_closing = False

    async def run(self) -> None:
        """This task receives, and another answers. The end of either ends both."""
        receiving = asyncio.current_task()
        assert receiving is not None
        answering = asyncio.create_task(self._answer_all(receiving))
        try:
            await self._inbox.fill()
        except asyncio.CancelledError:
            if not self._error or receiving.uncancel():
                raise
        except Exception as error:
            self._error = error
        finally:
            self._memory.close()
            self._is_closing = True
            answering.cancel()
            await asyncio.gather(answering, return_exceptions=True)
            self._inbox.clear()
        ending, self._error = self._error, None  # Its traceback leads back to this connection.
        if isinstance(ending, Exception) and not isinstance(ending, _Left):
            await self._close(ending)

    async def _answer_all(self, receiving: asyncio.Task[None]) -> None:
        deadline = time.monotonic() + conf().websocket_seconds
        try:
            while message := await self._next_before(deadline):
                budget.current.set(message.reservation)
                try:
                    await self._answer(message)
                finally:
                    message.release()
                self._stream_id = None
            problem = f"A connection lasts {conf().websocket_seconds:g} seconds. Open a new one to go on."
            raise ApiError(400, LIMIT_REACHED, problem)
        except (Exception, asyncio.CancelledError) as error:
            if not self._is_closing:
                self._error = error
                receiving.cancel()

    async def _next_before(self, deadline: float) -> Message | None:
        if (left := deadline - time.monotonic()) > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(left):
                    return await self._inbox.take()
        return None

    async def _answer(self, message: Message) -> None:
        identity = None
        try:
            if message.refusal:
                raise message.refusal
            request = request_for(self._scope)
            identity = await self._identify(request)
            async with aclosing(await self._batches(request, message)) as batches:
                del request  # An open stream must not keep it in memory.
                async for batch in batches:
                    if batch:
                        await self._send_events(batch)
        except Exception as error:
            if isinstance(error, _Left) or _is_final(error):
                raise
            await self._send_events([await _refusal(identity, error)])

    async def _identify(self, request: Any) -> Identity:
        """For each message, since a key may have been revoked or a token have expired."""
        await supervisor().gate.require()
        try:
            request.agenthost_identity = identity = await identify(request)
            if key_of(identity) != self._user:
                raise ApiError(401, "invalid_credentials", "The credentials now name another user.")
        except ApiError as error:
            await refusals.record(error.code)
            raise
        return identity

    async def _batches(self, request: Any, message: Message) -> Batches:
        size, request.read_body = len(message.body), message.read_body
        values = await turns.parsed(request, lambda values: values)
        self._stream_id = websocket.stream_id(values)
        return websocket_turns.batches(request, values, size, self._memory)

    async def _send_events(self, batch: list[Event]) -> None:
        label = {"stream_id": self._stream_id} if self._stream_id else None
        texts = (encode(event | label if label else event).decode() for event in batch)
        await self._send_in_time({"type": "websocket.send", "text": text} for text in texts)
        batch.clear()  # An idle stream must not keep its last events in memory.

    async def _send_in_time(self, messages: Iterable[dict[str, Any]]) -> None:
        seconds, now = conf().stalled_reader_seconds, asyncio.get_running_loop().time
        since = now()
        try:
            async with asyncio.timeout(seconds) as limit:
                for message in messages:
                    if now() - since > seconds / 100:  # A timer for each would cost more than sending it.
                        limit.reschedule((since := now()) + seconds)
                    await self._send(message)
        # uvicorn raises the second once it has closed the connection itself. A TimeoutError is the first.
        except (OSError, RuntimeError) as error:
            raise _Left from error

    async def _close(self, error: Exception) -> None:
        event = await _refusal(None, error)
        reason = event["error"]["code"]
        try:
            await self._send_events([event])
            code = _CLOSE_CODES.get(reason, _BROKEN_RULE)
            await self._send_in_time([{"type": "websocket.close", "code": code, "reason": reason}])
        except _Left:
            pass


def request_for(scope: Any) -> Any:
    """The HTTP request that a handshake, and each message after it, stands for."""
    headers = [header for header in scope["headers"] if header[0] not in _OF_ONE_REQUEST]
    scheme = "https" if scope.get("scheme") == "wss" else "http"
    changes = {
        "type": "http",
        "method": "POST",
        "scheme": scheme,
        "headers": headers,
        sign_in.WEBSOCKET: True,
        sign_in.SKIPS_MIDDLEWARE: True,
    }
    scope, host = readable(scope | changes), dict(headers).get(b"host")
    # A browser sends cookies with any page's WebSocket. Over HTTP, CORS lets only trusted origins use them.
    is_foreign = any(name == b"origin" and value.partition(b"://")[2] != host for name, value in headers)
    if is_foreign and not sign_in.trusts_origin(ASGIRequest(scope, io.BytesIO())):
        scope["headers"] = [(name, value) for name, value in headers if name != b"cookie"]
    return ASGIRequest(scope, io.BytesIO())


def _is_final(error: Exception) -> bool:
    """Whether no later message could fare better. A connection cannot change its credentials or server."""
    return isinstance(error, ApiError) and (error.status == 401 or error.code == "server_draining")


async def _refusal(identity: Identity | None, error: Exception) -> Event:
    response = error_response(await errors.refusal_for(identity, error))
    details = json.loads(response.content)["error"]
    return websocket.refusal_event(response.status_code, details, response.get("retry-after"))
