"""The ASGI handler of the Responses API, which identifies a request before that costs a thread or memory."""

import asyncio
import io
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Hashable
from contextlib import aclosing, suppress
from typing import Any
from urllib.parse import unquote
from weakref import WeakValueDictionary

from asgiref.sync import ThreadSensitiveContext
from django.core import signals
from django.core.handlers.asgi import ASGIHandler
from django.http import HttpResponseBadRequest
from django.http.response import HttpResponseBase
from django.urls import Resolver404, get_resolver
from django.utils.http import parse_header_parameters

from agenthost.api import bodies, errors, files, sign_in, turns
from agenthost.api.bodies import Receive
from agenthost.api.middleware import EnvelopeMiddleware, IdentityMiddleware
from agenthost.api.rendering import EventStream, error_response
from agenthost.protocol.errors import ApiError
from agenthost.protocol.sse import DONE
from agenthost.runtime.callers import key_of
from sessions_app.conf import conf

Send = Callable[[Any], Awaitable[None]]
# How many requests may be in viewsets at once, each on a thread: one user's, and all.
USER_THREADS, THREADS = 8, 512
_BOUNDARY = re.compile(rb';[ \t]*boundary=("[^"\\]*"|[^";\\]*)', re.IGNORECASE)


class ApiHandler(ASGIHandler):
    """Turns and probes skip Django's middleware and signals, which cost a thread for each open request."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix, self._resolver = prefix, get_resolver("agenthost.api.urls")
        self._to_viewset = EnvelopeMiddleware(IdentityMiddleware(self._through_django))
        self._threads = asyncio.Semaphore(THREADS)
        self._user_threads: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()

    async def handle(self, scope: Any, receive: Receive, send: Send) -> None:
        client = _Client(scope, receive)
        client.responding = responding = asyncio.create_task(self._respond(scope, client, send))
        try:
            await responding
        except asyncio.CancelledError:
            if not client.has_left:
                raise
        finally:
            client.close()

    async def _respond(self, scope: Any, client: "_Client", send: Send) -> None:
        response = await self._response(scope, client)
        if isinstance(response, EventStream):
            client.watch()
            chunks = await _start_stream(response, send)
            del response  # An open stream must not keep its headers in memory.
            await _send_chunks(chunks, send)
        else:
            await self._send_in_time(response, send)

    async def _response(self, scope: Any, client: "_Client") -> HttpResponseBase:
        """Apart from the sending, so that an open stream does not keep its request in memory."""
        request: Any = self.create_request(readable(scope), io.BytesIO())[0]
        if not bodies.has_body(scope):
            client.watch()
        try:
            match = self._resolver.resolve(scope["path"].removeprefix(self._prefix))
        except Resolver404:
            return error_response(errors.unknown_route())
        if request is None:
            return HttpResponseBadRequest()
        request.resolver_match, request.read_body, request.receive = match, client.read_body, client.receive
        is_viewset = hasattr(match.func, "cls")
        # Parsing the query could raise, and nothing here would answer.
        may_stream = is_viewset and "stream" in unquote(request.META["QUERY_STRING"])
        if not is_viewset or may_stream or files.transfer_for(request):
            scope[sign_in.SKIPS_MIDDLEWARE] = True
        respond: Any = self._to_viewset if is_viewset else match.func
        return await respond(request)  # type: ignore[no-any-return]

    async def _through_django(self, request: Any) -> HttpResponseBase:
        """As Django's own `handle` would, with the project's middleware."""
        if turns.asks_for_stream(request):
            return await turns.stream(request, **request.resolver_match.kwargs)
        if transfer := files.transfer_for(request):
            return await transfer(request, **request.resolver_match.kwargs)
        request._stream = io.BytesIO(await request.read_body())
        own = self._user_threads.setdefault(
            key_of(request.agenthost_identity), asyncio.Semaphore(USER_THREADS)
        )
        async with own, self._threads, ThreadSensitiveContext():
            await signals.request_started.asend(sender=type(self), scope=request.scope)
            try:
                response = await self.get_response_async(request)
            finally:
                await signals.request_finished.asend(sender=type(self))
        response["content-length"] = len(response.getvalue())
        return response

    async def _send_in_time(self, response: HttpResponseBase, send: Send) -> None:
        """A client that stops reading a large answer must not keep it in memory for ever."""

        async def send_some(message: Any) -> None:
            async with asyncio.timeout(conf().stalled_reader_seconds):
                await send(message)

        is_large = int(response.get("content-length", "0")) > self.chunk_size
        with suppress(TimeoutError, ApiError):  # The second cuts a download short.
            await self.send_response(response, send_some if is_large else send)


async def _start_stream(response: EventStream, send: Send) -> AsyncGenerator[bytes, None]:
    headers = [(name.encode(), value.encode("latin-1")) for name, value in response.items()]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    return response.chunks


async def _send_chunks(chunks: AsyncGenerator[bytes, None], send: Send) -> None:
    """Django's generators would each keep the last chunk while a stream is idle: 3 KB for each stream."""
    last = b""
    async with aclosing(chunks):
        async for chunk in chunks:
            if chunk.endswith(DONE):  # It shares a write with the end of the body.
                last = chunk
                break
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
            del chunk
    await send({"type": "http.response.body", "body": last})


class _Client:
    """The other end of one request. Its body is read only when a view asks, which identifies it first."""

    def __init__(self, scope: Any, receive: Receive) -> None:
        self.responding: asyncio.Task[None] | None = None
        self.has_left = False
        self._scope, self.receive = scope, receive
        self._watching: asyncio.Task[None] | None = None

    async def read_body(self) -> bytearray:
        body = (
            bytearray()
            if self._watching
            else await bodies.read(self._scope, self.receive, conf().max_body_bytes)
        )
        self.watch()
        return body

    def watch(self) -> None:
        self._watching = self._watching or asyncio.create_task(self._cancel_on_leaving())

    def close(self) -> None:
        if self._watching:
            self._watching.cancel()
        self.responding = self._watching = None

    async def _cancel_on_leaving(self) -> None:
        while (await self.receive())["type"] != "http.disconnect":
            pass
        self.has_left = True
        if self.responding:
            self.responding.cancel()


def readable(scope: Any) -> Any:
    """Without a content type's parameters, if Django would raise at them or use another charset."""
    for index, (name, value) in enumerate(scope["headers"]):
        if name == b"content-type" and b";" in value:
            with suppress(LookupError, ValueError):
                if parse_header_parameters(value.decode("latin-1"))[1].get("charset", "utf-8") == "utf-8":
                    continue
            boundary = _BOUNDARY.search(value)  # An upload cannot do without it.
            scope["headers"][index] = (name, value.partition(b";")[0] + (boundary[0] if boundary else b""))
    return scope
