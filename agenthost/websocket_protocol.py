"""uvicorn's WebSocket protocol, with the limits that it lacks."""

import asyncio
from collections import deque
from typing import Any

from uvicorn import Config
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame
from websockets.http11 import Request

from agenthost.api.bodies import PROGRESS_BYTES
from agenthost.api.websocket_inbox import PROGRESS
from agenthost.http_protocol import shrink
from agenthost.runtime.timers import Timer
from sessions_app.conf import conf

# About what it takes to keep a fragment, even an empty one.
_FRAGMENT_BYTES = 64


class _Queue:
    """What uvicorn uses of `asyncio.Queue`, whose four deques take 30 MB for 10,000 connections."""

    __slots__ = ("_messages", "_waiters")

    def __init__(self) -> None:
        self._messages: deque[Any] | None = None
        self._waiters: list[asyncio.Future[None]] = []

    def empty(self) -> bool:
        return not self._messages

    def put_nowait(self, message: Any) -> None:
        self._messages = self._messages or deque()
        self._messages.append(message)
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def get(self) -> Any:
        while not self._messages:
            self._messages = None
            self._waiters.append(waiter := asyncio.get_running_loop().create_future())
            try:
                await waiter
            finally:
                self._waiters.remove(waiter)
        return self._messages.popleft()


class Protocol(WebSocketsSansIOProtocol):
    # Some are uvicorn's. With 30 attributes or more in its dictionary, a connection takes 1.3 KB more.
    __slots__ = (
        "_fragment_bytes", "_progress", "_reported", "_stalled", "app", "client", "config", "conn", "logger",
        "loop", "queue", "request", "response", "scope", "server", "transport", "writable",
    )  # fmt: skip

    def __init__(self, config: Config, **others: Any) -> None:
        config.ws_max_size = conf().max_body_bytes
        # Compression takes memory for each connection, and lets a few bytes stand for a huge message.
        config.ws_per_message_deflate = False
        config.ws_ping_interval = conf().heartbeat_seconds
        config.ws_ping_timeout = conf().stalled_reader_seconds
        super().__init__(config, **others)
        self.queue = _Queue()  # type: ignore[assignment]
        shrink(self.writable)
        self._progress = {"wanted": False}
        # Of the message that is arriving: its fragments so far, and what the application has been told.
        self._fragment_bytes = self._reported = 0
        self._stalled: asyncio.TimerHandle | None = None

    def handle_connect(self, event: Request) -> None:
        super().handle_connect(event)
        if not self.close_sent:
            self.scope["extensions"][PROGRESS] = self._progress  # type: ignore[assignment]

    def start_keepalive(self) -> None:
        super().start_keepalive()
        # The handshake is over, and its parsed headers take 5 KB.
        self.request.headers.clear()
        self.response = None  # type: ignore[assignment]

    def schedule_ping(self) -> None:
        self.ping_timer = Timer(conf().heartbeat_seconds, self.send_keepalive_ping)  # type: ignore[assignment]

    def data_received(self, data: bytes) -> None:
        if self.handshake_initiated and not self.handshake_complete:
            self.transport.abort()  # A client has to wait for the answer, and this one is still a stranger.
        elif self.close_sent and self._arrived() > PROGRESS_BYTES:
            # The rest of a refused message is dropped. Closing now could destroy the refusal on its way.
            if self.transport.can_write_eof():
                self.transport.write_eof()
        else:
            super().data_received(data)
            if self._progress["wanted"] and self._arrived() >= self._reported + PROGRESS_BYTES:
                self._report()

    def handle_text(self, event: Frame) -> None:
        self._fragment_bytes = len(event.data)
        super().handle_text(event)

    def handle_bytes(self, event: Frame) -> None:
        self._fragment_bytes = len(event.data)
        super().handle_bytes(event)

    def handle_cont(self, event: Frame) -> None:
        self._fragment_bytes += max(len(event.data), _FRAGMENT_BYTES)
        super().handle_cont(event)

    def send_receive_event_to_app(self) -> None:
        self._fragment_bytes = self._reported = 0
        super().send_receive_event_to_app()

    def handle_ping(self) -> None:
        if self.writable.is_set():
            super().handle_ping()
        else:
            self.conn.data_to_send()  # Or pongs would pile up for a client that does not read.

    def pause_writing(self) -> None:
        super().pause_writing()
        # Closing would wait for the client to take what is buffered.
        self._stalled = self.loop.call_later(conf().stalled_reader_seconds, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._clear_stalled()

    def shutdown(self) -> None:
        if self.handshake_complete or self.close_sent:
            super().shutdown()
        else:  # uvicorn would answer 500. The client now sees what it would a moment later: a closed port.
            self.transport.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._clear_stalled()
        super().connection_lost(exc)

    def _arrived(self) -> int:
        return self._fragment_bytes + len(self.conn.reader.buffer)

    def _report(self) -> None:
        """Read no further until the application has found room for what has come."""
        if self.close_sent or self.transport.is_closing():
            return
        self._reported = self._arrived()
        report: Any = {"type": PROGRESS, "size": self._reported}
        self.queue.put_nowait(report)
        if not self.read_paused:
            self.read_paused = True
            self.transport.pause_reading()
        # A client cannot answer a ping in the middle of a frame.
        self.stop_keepalive()
        self.start_keepalive()

    def _clear_stalled(self) -> None:
        if self._stalled:
            self._stalled.cancel()
            self._stalled = None
