"""What one WebSocket, or one user's, may take of a process."""

import json
import socket as sockets
import struct
import threading

import pytest

import agenthost
from agenthost.api import websocket
from agenthost.api.websocket_inbox import MOST_WAITING
from agenthost.runtime.supervisor import supervisor
from sessions_app import budget
from tests.support import agents
from tests.support.client import refusal, text
from tests.support.servers import wait_until
from tests.support.sockets import connected, refused_handshake

pytestmark = pytest.mark.sqlite_only

MB = 2**20


@pytest.fixture(autouse=True)
def all_is_given_back(api):
    yield
    wait_until(lambda: not (websocket._open or budget.held_bytes() or budget._requests), 10, "the release")


def start_frame(socket, size, sent):
    """Send the start of a text frame. Its mask is zero."""
    socket.raw.socket.sendall(struct.pack("!BBQI", 0x81, 0xFF, size, 0) + b" " * sent)


def test_a_large_message_arrives_whole_or_in_fragments(alice):
    turns = agents.recall()
    message = json.dumps({"type": "response.create", "input": "é" * MB}, ensure_ascii=False)
    with connected(alice) as socket:
        socket.raw.send(message)
        socket.response()
        socket.raw.send(message[start : start + 5000] for start in range(0, len(message), 5000))
        socket.response()
    assert [turn.text == "é" * MB for turn in turns] == [True, True]


def test_a_message_over_the_size_limit_closes_the_connection(alice, settings):
    settings.AGENTHOST_MAX_BODY_BYTES = 1000
    with connected(alice) as socket:
        socket.send("x" * 1000)
        assert socket.close_code() == 1009


def test_a_message_with_too_many_values_is_refused(alice, settings):
    settings.AGENTHOST_MAX_BODY_VALUES = 100
    agents.recall()
    with connected(alice) as socket:
        assert socket.refusal(padding=[0] * 200) == (413, "request_too_large")
        assert text(socket.say())


def test_a_message_counts_against_the_byte_budget_while_it_is_arriving(alice, bob, settings):
    settings.AGENTHOST_USER_BYTES_IN_FLIGHT, settings.AGENTHOST_ROOM_SECONDS = MB, 0.1
    agents.recall()
    with connected(alice) as first, connected(alice) as second:
        start_frame(first, 8 * MB, MB)
        wait_until(lambda: budget.held_bytes() > 0.95 * MB)

        assert refusal(alice.post("x" * 200_000)) == (429, "rate_limit_exceeded")
        start_frame(second, 8 * MB, 2 * MB)
        assert (second.error(), second.close_code()) == ((429, "rate_limit_exceeded"), 1008)
        assert text(bob.say("x" * 200_000))
        first.raw.close_socket()


def test_endless_empty_fragments_count_too(alice, settings):
    settings.AGENTHOST_MAX_BODY_BYTES = 100_000
    with connected(alice) as socket:
        socket.raw.socket.sendall(b"\x01\x80\0\0\0\0" + b"\x00\x80\0\0\0\0" * 2000)
        assert socket.error() == (413, "request_too_large")


def test_a_message_that_stops_arriving_is_given_up(alice, settings):
    settings.AGENTHOST_READ_SECONDS = 0.2
    with connected(alice) as socket:
        start_frame(socket, MB, 100_000)
        assert (socket.error(), socket.close_code()) == ((408, "request_timeout"), 1008)


def test_waiting_messages_count_as_requests_and_an_idle_connection_does_not(alice, settings):
    settings.AGENTHOST_MAX_USER_REQUESTS = 2
    gate = agents.gated(default=True)
    with connected(alice) as socket:
        for said in ("one", "two", "three"):
            socket.send(said)
        wait_until(lambda: budget._requests.total() == 2)
        assert refusal(alice.http.get("/conversations")) == (429, "rate_limit_exceeded")
        assert refused_handshake(alice) == (429, "rate_limit_exceeded")
        gate.open.set()

        assert [socket.response()["status"] for _ in range(2)] == ["completed"] * 2
        error = socket.event()["error"]
        assert (error["code"], error["headers"]) == ("rate_limit_exceeded", {"retry-after": "1"})
        wait_until(lambda: not budget._requests)
        assert text(socket.say())


def test_too_many_waiting_messages_end_the_connection(alice):
    gate = agents.gated(default=True)
    with connected(alice) as socket:
        socket.send()
        assert gate.entered.acquire(timeout=10)
        for _ in range(MOST_WAITING + 1):
            socket.send()
        assert socket.events()[-1]["error"]["code"] == "too_many_waiting_messages"
        assert socket.close_code() == 1008
    assert gate.cancelled.wait(10)


def test_open_connections_are_bounded_for_a_user_and_a_process(api, alice, bob, settings):
    settings.AGENTHOST_MAX_USER_WEBSOCKETS, settings.AGENTHOST_MAX_WEBSOCKETS = 1, 2
    with connected(alice):
        assert refused_handshake(alice) == (429, "rate_limit_exceeded")
        with connected(bob):
            assert refused_handshake(api.user("carol")) == (503, "server_busy")
    wait_until(lambda: not websocket._open)
    with connected(alice):
        pass


def bare_connection(api):
    """One that neither reads nor answers pings."""
    bare = sockets.create_connection(("127.0.0.1", int(api.url.rpartition(":")[2])), 10)
    bare.sendall(
        b"GET /v1/responses HTTP/1.1\r\nhost: localhost\r\nconnection: upgrade\r\nupgrade: websocket\r\n"
        b"sec-websocket-version: 13\r\nsec-websocket-key: MDEyMzQ1Njc4OWFiY2RlZg==\r\n\r\n"
    )
    return bare


def test_a_client_that_stops_reading_loses_its_turn_and_its_connection(api, settings):
    settings.AGENTHOST_STALLED_READER_SECONDS = 0.5
    stopped = threading.Event()

    @agenthost.agent("endless", default=True)
    async def endless(turn):
        try:
            while True:
                yield "x" * 50_000
        finally:
            stopped.set()

    others = set(api._server.server_state.connections)
    with bare_connection(api) as bare:
        assert bare.recv(4096).startswith(b"HTTP/1.1 101")
        message = b'{"type": "response.create", "input": "hi"}'
        bare.sendall(bytes([0x81, 0x80 | len(message), 0, 0, 0, 0]) + message)
        assert stopped.wait(10)
        wait_until(lambda: set(api._server.server_state.connections) <= others, 3, "the connection's end")


def test_a_client_that_answers_no_ping_is_dropped(api, settings):
    settings.AGENTHOST_HEARTBEAT_SECONDS = settings.AGENTHOST_STALLED_READER_SECONDS = 0.1
    with bare_connection(api) as bare:
        assert b"keepalive ping timeout" in b"".join(iter(lambda: bare.recv(4096), b""))


def test_nothing_is_read_from_a_caller_who_is_not_yet_identified(api, settings, monkeypatch):
    asked, answer = threading.Event(), threading.Event()

    def slow(request):
        asked.set()
        answer.wait(10)

    settings.AGENTHOST_IDENTITY = "shop.slow"
    monkeypatch.setattr("agenthost.api.identity.import_string", lambda name: slow)
    with bare_connection(api) as bare:
        assert asked.wait(10)
        bare.sendall(struct.pack("!BBQI", 0x81, 0xFF, MB, 0))
        assert bare.recv(4096) == b""
    answer.set()


def test_a_draining_server_finishes_the_turn_and_takes_no_more(api, alice):
    gate = agents.gated(default=True)

    async def drain():
        supervisor().draining = True

    with connected(alice) as socket:
        socket.send()
        assert gate.entered.acquire(timeout=10)
        api.call(drain())
        assert refused_handshake(alice) == (503, "server_draining")
        gate.open.set()

        assert text(socket.response()) == "before after"
        assert (socket.refusal(), socket.close_code()) == ((503, "server_draining"), 1012)
