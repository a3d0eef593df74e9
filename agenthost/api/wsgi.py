"""Serves the API under WSGI, where Django gives each request an event loop that ends with its view.

A turn has to outlast that loop, so the request is handed to the one that runs the process's turns.
"""

import asyncio
import queue
import sys
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import aclosing, suppress
from contextvars import Context
from functools import partial
from typing import Any

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import connections
from django.http import HttpRequest
from django.http.response import HttpResponseBase

from agenthost.api import bodies
from agenthost.api.rendering import EventStream, error_response
from agenthost.protocol.errors import ApiError
from agenthost.protocol.sse import KEEP_ALIVE
from agenthost.runtime import turn_loop
from agenthost.runtime.supervisor import supervisor
from agenthost.server.loading import load_configured_agents
from agenthost.server.stand_in import stand_in_for_workers
from sessions_app import budget, db
from sessions_app.conf import conf

# WSGI shows that a client has left only when a write fails, so a silent stream is written to this often.
PROBE_SECONDS = 0.25
_USE_SERVE = "Run `manage.py serve`."


async def serve(respond: Callable[[Any], Awaitable[HttpResponseBase]], request: Any) -> HttpResponseBase:
    if refusal := _refusal(request):
        return error_response(refusal)
    if not load_configured_agents.cache_info().currsize:
        with suppress(Exception):  # `respond` tries again, and reports it.
            await sync_to_async(load_configured_agents)()  # Off the loop, since an import may query.
    if _is_chunked(request):
        request._stream = request.environ["wsgi.input"]
    request.read_piece = partial(_read_piece, request, asyncio.get_running_loop())
    request.read_body = partial(_read_body, request)
    answered: Future[HttpResponseBase] = Future()
    # In an empty context, since this one would send the agent's `sync_to_async` to this request's thread.
    Context().run(asyncio.run_coroutine_threadsafe, _answer(respond, request, answered), turn_loop.current())
    return await asyncio.wrap_future(answered)


async def on_own_thread(view: Callable[..., Any], request: HttpRequest, **arguments: Any) -> Any:
    """For a viewset. By default, all requests' would share one thread."""

    def run() -> Any:
        try:
            return view(request, **arguments)
        finally:
            connections.close_all()

    async with ThreadSensitiveContext():
        return await sync_to_async(run)()


def _refusal(request: Any) -> ApiError | None:
    if request.headers.get("upgrade", "").lower() == "websocket":
        return ApiError(426, "needs_asgi", f"A WSGI server cannot take WebSockets. {_USE_SERVE}")
    if _is_chunked(request) and not request.environ.get("wsgi.input_terminated"):
        message = f"This WSGI server cannot read a body that has no Content-Length. {_USE_SERVE}"
        return ApiError(411, "needs_asgi", message, param="body")
    if _has_green_threads():
        message = f"Turns need real threads, which gevent and eventlet replace. {_USE_SERVE}"
        return ApiError(501, "needs_asgi", message)
    if db.is_forked():
        message = "This process was forked after its parent ran a turn, and lacks that one's threads."
        return ApiError(501, "needs_asgi", f"{message} Do without --preload, or run `manage.py serve`.")
    return None


def _is_chunked(request: HttpRequest) -> bool:
    return "transfer-encoding" in request.headers and not request.META.get("CONTENT_LENGTH")


def _has_green_threads() -> bool:
    gevent, eventlet = sys.modules.get("gevent.monkey"), sys.modules.get("eventlet.patcher")
    return bool(
        (gevent and gevent.is_module_patched("threading"))
        or (eventlet and eventlet.is_monkey_patched("thread"))
    )


async def _read_piece(request: HttpRequest, own_loop: asyncio.AbstractEventLoop, size: int) -> bytes:
    """Reading blocks, so it is done on the request's own loop, which has nothing else to do."""

    async def read() -> bytes:
        try:
            return request.read(size)
        except OSError:
            raise ApiError(400, "body_lost", "The client left before its body was sent.") from None

    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(read(), own_loop))


async def _read_body(request: Any) -> bytes:
    length, limit = request.META.get("CONTENT_LENGTH", ""), conf().max_body_bytes
    if (declared := int(length) if length.isdecimal() else 0) > limit:
        raise bodies.too_large(limit)
    if reservation := budget.current.get():
        await reservation.reserve(declared)
    body: bytes = await request.read_piece(limit + 1)
    if len(body) > limit:
        raise bodies.too_large(limit)
    if reservation and len(body) > declared:
        await reservation.reserve(len(body) - declared)
    return body


async def _answer(respond: Any, request: HttpRequest, answered: Future[HttpResponseBase]) -> None:
    """One task until the last chunk, for which time the request counts against its user."""
    try:
        stand_in_for_workers(supervisor())
        response = await respond(request)
    except BaseException as error:
        answered.set_exception(error)
        raise
    if request.method == "POST":
        supervisor().nudge()  # It may have queued a turn.
    if not getattr(response, "is_async", False):
        answered.set_result(response)
        return
    # Django would collect all of an async iterator's chunks before it sent any.
    is_events = isinstance(response, EventStream)
    source = response.chunks if is_events else response.streaming_content
    response.streaming_content = relay = _Relay(KEEP_ALIVE if is_events else None)
    # GZipMiddleware would hold the events back.
    response.setdefault("content-encoding", "identity")
    answered.set_result(response)
    await relay.feed(source)


class _Relay(Iterator[bytes]):
    """Takes chunks from a task to the server's thread, one at a time. Make it in that task."""

    def __init__(self, filler: bytes | None) -> None:
        self._filler = filler
        self._loop, self._task = asyncio.get_running_loop(), asyncio.current_task()
        self._chunks: queue.SimpleQueue[bytes | Exception] = queue.SimpleQueue()
        self._taken = asyncio.Event()

    async def feed(self, source: Any) -> None:
        end: Exception = ConnectionAbortedError("The stream was cut off.")
        try:
            async with aclosing(source):
                async for chunk in source:
                    self._taken.clear()
                    self._chunks.put(chunk)
                    async with asyncio.timeout(conf().stalled_reader_seconds):
                        await self._taken.wait()
                end = StopIteration()
        except Exception as error:
            end = error
        finally:
            self._chunks.put(end)

    def __next__(self) -> bytes:
        try:
            chunk = self._chunks.get(timeout=PROBE_SECONDS if self._filler else None)
        except queue.Empty:
            return self._filler or b""
        if isinstance(chunk, Exception):
            raise chunk
        self._loop.call_soon_threadsafe(self._taken.set)
        return chunk

    def close(self) -> None:
        """The server calls this at the end, and when the client has left."""
        assert self._task is not None
        self._loop.call_soon_threadsafe(self._task.cancel)
