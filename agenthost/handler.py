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

from django.core.handlers.asgi import ASGIHandler
from django.http import HttpResponseBadRequest
from django.urls import Resolver404, get_resolver

from agenthost.api.rendering import body_too_large, error_response
from agenthost.loading import load_configured_agents
from agenthost.protocol.errors import ApiError
from agenthost.runtime.supervisor import supervisor
from sessions_app import db, isolation
from sessions_app.conf import conf

Receive = Callable[[], Awaitable[Any]]
Send = Callable[[Any], Awaitable[None]]
Application = Callable[[Any, Receive, Send], Awaitable[None]]

_API_PATH = r"/(v1|responses|conversations|models|readiness|liveness|metrics)(/|\Z)"


def with_agenthost(django_application: Application, prefix: str = "") -> Application:
    """Wrap a project's ASGI application. `prefix` is where it includes `agenthost.api.urls`."""
    load_configured_agents()
    prefix = f"/{prefix.strip('/')}".rstrip("/")
    api, api_path = ApiHandler(prefix), re.compile(re.escape(prefix) + _API_PATH)

    async def application(scope: Any, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await _lifespan(receive, send)
        elif scope["type"] == "http" and api_path.match(scope["path"]):
            await api.handle(scope, receive, send)
        else:
            await django_application(scope, receive, send)

    return application


class ApiHandler(ASGIHandler):
    """Django's handler, less its middleware and signals, which cost a thread for each open request."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._resolver = get_resolver("agenthost.api.urls")

    async def handle(self, scope: Any, receive: Receive, send: Send) -> None:
        try:
            body = await _read_body(scope, receive)
        except ApiError as error:
            await self.send_response(error_response(error), send)
            return
        if body is None:
            return
        responding = asyncio.create_task(self._respond(scope, body, send))
        # With the body read, the only message left is a disconnect.
        leaving = asyncio.ensure_future(receive())
        leaving.add_done_callback(lambda _: responding.cancel())
        try:
            await responding
        except asyncio.CancelledError:
            if not leaving.done():
                raise
        finally:
            leaving.cancel()

    async def _respond(self, scope: Any, body: io.BytesIO, send: Send) -> None:
        request, _ = self.create_request(scope, body)
        try:
            match = self._resolver.resolve(scope["path"].removeprefix(self._prefix))
            response = await match.func(request, **match.kwargs) if request else HttpResponseBadRequest()
        except Resolver404:
            response = error_response(ApiError(404, "unknown_route", "No such route. None ends in a slash."))
        await self.send_response(response, send)


async def _read_body(scope: Any, receive: Receive) -> io.BytesIO | None:
    """The whole body, or None if the client left. One that is too large is refused before it is read."""
    limit, body = conf().max_body_bytes, io.BytesIO()
    if any(name == b"content-length" and int(value) > limit for name, value in scope["headers"]):
        raise body_too_large()
    while (message := await receive())["type"] != "http.disconnect":
        body.write(message.get("body", b""))
        if body.tell() > limit:
            raise body_too_large()
        if not message.get("more_body"):
            body.seek(0)
            return body
    return None


async def _lifespan(receive: Receive, send: Send) -> None:
    await receive()
    try:
        with suppress(db.DatabaseUnavailable):  # Each connection is checked once it can be made.
            await db.read(isolation.require)
    except isolation.NotIsolated as error:
        await send({"type": "lifespan.startup.failed", "message": f"agenthost: {error}"})
        return
    supervisor()
    if threading.current_thread() is threading.main_thread():
        _drain_before(signal.SIGTERM, conf().drain_seconds)
        _drain_before(signal.SIGINT, 0)
    await send({"type": "lifespan.startup.complete"})
    await receive()
    await supervisor().close()
    await send({"type": "lifespan.shutdown.complete"})


def _drain_before(number: int, grace: float) -> None:
    """Delay the server's own handler, which closes the port, so that readiness can be seen to fail."""
    loop, servers_handler = asyncio.get_running_loop(), signal.getsignal(number)
    if not callable(servers_handler):
        return

    async def drain(frame: FrameType | None) -> None:
        await supervisor().drain(grace)
        servers_handler(number, frame)

    signal.signal(number, lambda _, frame: asyncio.run_coroutine_threadsafe(drain(frame), loop))
