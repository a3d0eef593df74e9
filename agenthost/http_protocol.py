"""uvicorn's fast HTTP parser, with the limits that it lacks."""

import asyncio
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from sessions_app.conf import conf

_TOO_LARGE = b"HTTP/1.1 431 Request Header Fields Too Large\r\n"
_TOO_SLOW = b"HTTP/1.1 408 Request Timeout\r\n"


class _Pipeline(list[Any]):
    """For the requests that wait behind another, of which there are rarely any. A deque takes 760 bytes."""

    __slots__ = ()

    def appendleft(self, request: Any) -> None:
        self.insert(0, request)


class Protocol(HttpToolsProtocol):
    # Any more attributes would double the size of each connection's dictionary.
    __slots__ = ("_deadline", "_header_bytes", "_in_head", "_in_request")

    def connection_made(self, transport: Any) -> None:
        # What has arrived since the request began, or since the last piece of its body.
        self._header_bytes = 0
        self._in_request = self._in_head = False
        self._deadline: asyncio.TimerHandle | None = None
        super().connection_made(transport)
        self.pipeline = _Pipeline()  # type: ignore[assignment]
        shrink(self.flow._is_writable_event)
        self.timeout_keep_alive_task = self.loop.call_later(
            self.timeout_keep_alive, self.timeout_keep_alive_handler
        )

    def connection_lost(self, exc: Exception | None) -> None:
        self._unset_keepalive_if_required()
        self._clear_deadline()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self._header_bytes += len(data)
        try:
            self._feed(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            if isinstance(error.__context__, OverflowError):
                self._refuse(_TOO_LARGE)
            else:
                self.send_400_response("Invalid HTTP request received.")
            return
        if self._header_bytes > conf().max_header_bytes + len(data):
            self._refuse(_TOO_LARGE)
        elif self._in_head or (self._in_request and self.cycle.response_complete):
            self._set_deadline()

    def on_message_begin(self) -> None:
        self._in_request = self._in_head = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._in_head, self._header_bytes = False, 0
        self._clear_deadline()
        if (
            len(self.url) + sum(len(name) + len(value) for name, value in self.headers)
            > conf().max_header_bytes
        ):
            raise OverflowError
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            shrink(self.cycle.message_event)

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._in_request, self._header_bytes = False, 0
        if self.parser.should_upgrade():
            return
        super().on_message_complete()
        if self._deadline:  # Its answer came first, and data has stopped the wait for the next request.
            self._clear_deadline()
            self.timeout_keep_alive_task = self.loop.call_later(
                self.timeout_keep_alive, self.timeout_keep_alive_handler
            )

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self._in_request and not self.transport.is_closing():
            self._set_deadline()  # The rest of a refused body is read and dropped, but not for ever.

    def _feed(self, data: bytes) -> None:
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            if self._should_upgrade():
                self.scope["method"] = "GET"
                self.handle_websocket_upgrade()
                del self.parser  # It points back here, and the cycle would keep 3 KB until a full collection.
                return
            # Java's client and `curl --http2` offer h2c, and the parser then takes the body for another
            # protocol. The offer is declined by parsing the request again without it.
            version = self.parser.get_http_version().encode()
            lines = [b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, version)]
            lines += [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
            self.parser = httptools.HttpRequestParser(self)
            self.parser.feed_data(b"\r\n".join([*lines, b"", data[upgrade.args[0] :]]))

    def _should_upgrade(self) -> bool:
        """uvicorn would pass HTTP/1.0 off as 1.1, and hand over a connection that still owes an answer."""
        return (
            super()._should_upgrade()
            and (self.parser.get_method(), self.parser.get_http_version()) == (b"GET", "1.1")
            and (self.cycle is None or self.cycle.response_complete)
        )

    def _set_deadline(self) -> None:
        self._deadline = self._deadline or self.loop.call_later(conf().read_seconds, self._refuse, _TOO_SLOW)

    def _clear_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None

    def _refuse(self, status: bytes) -> None:
        if self.cycle is None or (self.cycle.response_complete and (self._in_head or status is _TOO_LARGE)):
            self.transport.write(status + b"content-length: 0\r\nconnection: close\r\n\r\n")
        self.transport.close()


def shrink(event: Any) -> None:
    """Give an `asyncio.Event` a list for its waiters. The deques of 10,000 streams take 12 MB."""
    event._waiters = list(event._waiters)
