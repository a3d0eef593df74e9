"""One POST, with one deadline from the name's look-up to the last byte.

It uses a plain socket. HTTP clients time each read and not the whole, and resolve names out of sight.
"""

import socket
import ssl
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import ExitStack
from functools import cache
from typing import Any

import httptools

from agenthost.webhooks import addresses
from agenthost.webhooks.targets import Target
from sessions_app.conf import conf

MAX_REPLY_BYTES = 64 * 2**10
# A reply's body is not used. It gets this long, so that an ordinary receiver sees no broken connection.
BODY_SECONDS = 1


class NoAnswer(Exception):
    """Its argument is the word that the delivery shows. It never quotes the receiver."""


def post(target: Target, headers: Mapping[str, str], body: bytes) -> int:
    """Returns the reply's status, or raises NoAnswer."""
    deadline = time.monotonic() + conf().webhook_seconds
    try:
        with ExitStack() as stack:
            line = stack.enter_context(_connect(target, deadline))
            if target.scheme == "https":
                line.settimeout(_left(deadline))
                line = stack.enter_context(_tls().wrap_socket(line, server_hostname=target.host))
            line.settimeout(_left(deadline))
            line.sendall(_head(target, {**headers, "content-length": str(len(body))}) + body)
            return _status(line, deadline)
    except TimeoutError:
        raise NoAnswer("timeout") from None
    except socket.gaierror:
        raise NoAnswer("unknown_host") from None
    except ssl.SSLError:
        raise NoAnswer("tls_failed") from None
    except OSError:
        raise NoAnswer("connection_failed") from None


def _connect(target: Target, deadline: float) -> socket.socket:
    """Connects to the very address that was checked, so a name that changes its answer gains nothing."""
    allowed = [
        (family, address)
        for family, *_, address in _resolve(target).result(_left(deadline))
        if addresses.may_reach(target.host, address[0], target.port, conf().webhook_private_hosts)
    ]
    failure: Exception = NoAnswer("private_address")
    for tried, (family, address) in enumerate(allowed):
        with ExitStack() as stack:
            try:
                line = stack.enter_context(socket.socket(family))
                # An address that is silent leaves time for the next.
                line.settimeout(_left(deadline) / min(len(allowed) - tried, 2))
                line.connect(address)
            except OSError as error:
                failure = error
            else:
                stack.pop_all()
                return line
    raise failure


def _resolve(target: Target) -> Future[list[Any]]:
    """On a thread, since the resolver takes no time limit."""
    found: Future[list[Any]] = Future()

    def look_up() -> None:
        try:
            found.set_result(socket.getaddrinfo(target.host, target.port, type=socket.SOCK_STREAM))
        except OSError as error:
            found.set_exception(error)

    threading.Thread(target=look_up, name="agenthost-resolver", daemon=True).start()
    return found


def _head(target: Target, headers: Mapping[str, str]) -> bytes:
    fields = {"host": target.authority, "user-agent": "agenthost", "connection": "close", **headers}
    if target.authorization:
        fields["authorization"] = target.authorization
    start = f"POST {target.path}{'?' if target.query else ''}{target.query} HTTP/1.1"
    return "\r\n".join([start, *(f"{name}: {value}" for name, value in fields.items()), "", ""]).encode()


class _Reply:
    """Notes the first status that is not an interim one."""

    def __init__(self) -> None:
        self.status, self.is_whole = 0, False
        self.parser = httptools.HttpResponseParser(self)

    def on_headers_complete(self) -> None:
        if not self.status and self.parser.get_status_code() >= 200:
            self.status = self.parser.get_status_code()

    def on_message_complete(self) -> None:
        self.is_whole = bool(self.status)


def _status(line: socket.socket, deadline: float) -> int:
    reply, room = _Reply(), MAX_REPLY_BYTES
    try:
        while room and not reply.is_whole:
            line.settimeout(_left(deadline))
            if not (data := line.recv(room)):
                break
            room -= len(data)
            reply.parser.feed_data(data)
            if reply.status:
                deadline = min(deadline, time.monotonic() + BODY_SECONDS)
    except (httptools.HttpParserError, httptools.HttpParserUpgrade):
        pass
    except OSError:
        if not reply.status:
            raise
    if not reply.status:
        raise NoAnswer("bad_reply")
    return reply.status


def _left(deadline: float) -> float:
    if (seconds := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return seconds


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()
