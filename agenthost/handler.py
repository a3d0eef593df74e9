"""The ASGI application: a lean path for the API, the project's own for the rest, and draining."""

import asyncio
import io
import re
import signal
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from types import FrameType
from typing import Any

from django.conf import settings
from django.core.handlers.asgi import ASGIHandler
from django.http import HttpResponseBadRequest
from django.http.response import HttpResponseBase
from django.urls import Resolver404, get_resolver
from django.utils.http import parse_header_parameters

from agenthost.api import bodies
from agenthost.api.bodies import Receive
from agenthost.api.rendering import error_response
from agenthost.protocol.errors import ApiError
from agenthost.runtime.supervisor import supervisor
from agenthost.server import processes
from agenthost.server.loading import load_configured_agents
from sessions_app import db, isolation
from sessions_app.conf import conf

Send = Callable[[Any], Awaitable[None]]
Application = Callable[[Any, Receive, Send], Awaitable[None]]

_API_PATH = r"/(v1|responses|conversations|models|readiness|liveness|metrics)(/|\Z)"
_PAGE_PATH = r"/(admin|ops|docs)(/|\Z)"


def with_agenthost(django_application: Application, prefix: str = "") -> Application:
    """Wrap a project's ASGI application. `prefix` is where it includes `agenthost.api.urls`."""
    load_configured_agents()
    prefix = f"/{prefix.strip('/')}".rstrip("/")
    api, api_path = ApiHandler(prefix), re.compile(re.escape(prefix) + _API_PATH)
    standalone, page_path = (
        settings.ROOT_URLCONF == "agenthost.urls",
        re.compile(re.escape(prefix) + _PAGE_PATH),
    )

    async def application(scope: Any, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await _lifespan(receive, send)
        elif scope["type"] == "http" and api_path.match(scope["path"]):
            await api.handle(scope, receive, send)
        # With no prefix, /admin/ may be the project's own, and take large files.
        elif scope["type"] == "http" and (standalone or (prefix and page_path.match(scope["path"]))):
            try:
                body = await bodies.read(scope, receive, conf().max_form_bytes)
            except ApiError as error:
                await api.send_response(error_response(error), send)
            else:
                await django_application(_readable(scope), _replaying(body, receive), send)
        else:
            await django_application(scope, receive, send)

    return application


class ApiHandler(ASGIHandler):
    """Django's handler, less its middleware and signals, which cost a thread for each open request."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._resolver = get_resolver("agenthost.api.urls")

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
        if response.streaming:
            client.watch()
            await self.send_response(response, send)
        else:
            await self._send_in_time(response, send)

    async def _response(self, scope: Any, client: "_Client") -> HttpResponseBase:
        """Apart from the sending, so that an open stream does not keep its request in memory."""
        request: Any = self.create_request(_readable(scope), io.BytesIO())[0]
        if not bodies.has_body(scope):
            client.watch()
        try:
            match = self._resolver.resolve(scope["path"].removeprefix(self._prefix))
            if request:
                request.read_body = client.read_body
            response = await match.func(request, **match.kwargs) if request else HttpResponseBadRequest()
        except Resolver404:
            response = error_response(ApiError(404, "unknown_route", "No such route. None ends in a slash."))
        return response

    async def _send_in_time(self, response: HttpResponseBase, send: Send) -> None:
        """A client that stops reading a large answer must not keep it in memory for ever."""

        async def send_some(message: Any) -> None:
            async with asyncio.timeout(conf().stalled_reader_seconds):
                await send(message)

        is_large = int(response.get("content-length", "0")) > self.chunk_size
        with suppress(TimeoutError):
            await self.send_response(response, send_some if is_large else send)


class _Client:
    """The other end of one request. Its body is read only when a view asks, which identifies it first."""

    def __init__(self, scope: Any, receive: Receive) -> None:
        self.responding: asyncio.Task[None] | None = None
        self.has_left = False
        self._scope, self._receive = scope, receive
        self._watching: asyncio.Task[None] | None = None

    async def read_body(self) -> bytearray:
        body = (
            bytearray()
            if self._watching
            else await bodies.read(self._scope, self._receive, conf().max_body_bytes)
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
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self.has_left = True
        if self.responding:
            self.responding.cancel()


def _readable(scope: Any) -> Any:
    """Without a content type's parameters, if Django would raise at them or use another charset."""
    for index, (name, value) in enumerate(scope["headers"]):
        if name == b"content-type" and b";" in value:
            with suppress(LookupError, ValueError):
                if parse_header_parameters(value.decode("latin-1"))[1].get("charset", "utf-8") == "utf-8":
                    continue
            scope["headers"][index] = (name, value.partition(b";")[0])
    return scope


def _replaying(body: bytearray, receive: Receive) -> Receive:
    first = [{"type": "http.request", "body": bytes(body)}]

    async def replay() -> Any:
        return first.pop() if first else await receive()

    return replay


async def _lifespan(receive: Receive, send: Send) -> None:
    await receive()
    try:
        with suppress(db.DatabaseUnavailable):  # Each connection is checked once it can be made.
            await db.read(isolation.require)
    except isolation.NotIsolated as error:
        await send({"type": "lifespan.startup.failed", "message": f"agenthost: {error}"})
        return
    supervisor().on_hung = processes.exit_if_restarted
    signalled = threading.Event()
    if threading.current_thread() is threading.main_thread():
        _drain_before(signal.SIGTERM, conf().drain_seconds, conf().shutdown_delay_seconds, signalled)
        _drain_before(signal.SIGINT, 0, 0, signalled)
    await send({"type": "lifespan.startup.complete"})
    await receive()
    await supervisor().close()
    if signalled.is_set():
        processes.exit_within(processes.TIDYING_SECONDS)
    await send({"type": "lifespan.shutdown.complete"})


def _drain_before(number: int, grace: float, delay: float, signalled: threading.Event) -> None:
    """Delay the server's own handler, which closes the port, so that readiness can be seen to fail."""
    loop, servers_handler = asyncio.get_running_loop(), signal.getsignal(number)
    if not callable(servers_handler):
        return

    async def drain(frame: FrameType | None) -> None:
        await asyncio.gather(supervisor().drain(grace), asyncio.sleep(delay))
        servers_handler(number, frame)

    def on_signal(_: int, frame: FrameType | None) -> None:
        signalled.set()
        processes.signal_children(number)
        processes.exit_within(max(grace, delay) + processes.CUTTING_OFF_SECONDS)  # The loop may be blocked.
        asyncio.run_coroutine_threadsafe(drain(frame), loop)

    signal.signal(number, on_signal)
