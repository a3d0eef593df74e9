"""What a process holds is bounded, whatever one user sends."""

import asyncio
import base64
import gc
import importlib.util
import json
import os
import socket
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import agenthost
from agenthost.protocol.errors import ApiError
from agenthost.protocol.wire import parse_body
from sessions_app import budget
from sessions_app.models import Session
from tests.support import agents
from tests.support.client import ok, refusal, text
from tests.support.database import new_key, rows
from tests.support.servers import wait_until

pytestmark = pytest.mark.sqlite_only
MB = 10**6


def file_of(size):
    data = base64.b64encode(os.urandom(size * 3 // 4)).decode()
    part = {"type": "input_file", "filename": "a.pdf", "file_data": f"data:application/pdf;base64,{data}"}
    return [{"role": "user", "content": [part]}]


def raw(api, head, body=b""):
    connection = socket.create_connection(("127.0.0.1", httpx.URL(api.url).port), timeout=30)
    connection.sendall(head.replace("\n", "\r\n").encode() + body)
    return closing(connection)


def status_of(connection):
    return int(connection.recv(65536).split()[1])


@pytest.fixture
def traced():
    """With Python's own collections off, whose timing would otherwise decide."""
    gc.disable()
    tracemalloc.start()
    yield
    tracemalloc.stop()
    gc.enable()


@pytest.mark.parametrize("fields", [{}, {"stream": True}, {"instructions": "fail"}], ids=str)
def test_a_finished_turn_is_freed_at_once(alice, traced, fields, monkeypatch):
    monkeypatch.setattr(budget, "COLLECT_AFTER_BYTES", float("inf"))

    @agenthost.agent("reader", default=True)
    async def run(turn):
        yield str(len(turn.history))
        if turn.instructions:
            raise RuntimeError

    monkeypatch.setattr("logging.Logger.handle", lambda *_: None)  # pytest keeps each record's traceback.
    conversation = ok(alice.http.post("/conversations", json={"items": file_of(2 * MB)}))["id"]
    before = tracemalloc.get_traced_memory()[0]
    for _ in range(20):
        assert alice.post(conversation=conversation, **fields).status_code in (200, 500)

    assert tracemalloc.get_traced_memory()[0] - before < 10 * MB


def test_what_an_agent_leaves_in_cycles_is_collected_by_size(alice, traced, monkeypatch):
    monkeypatch.setattr(budget, "COLLECT_AFTER_BYTES", 5 * MB)
    monkeypatch.setattr(budget, "COLLECTING_SHARE", 1000)
    monkeypatch.setattr(budget, "_collector", budget._Collector())

    @agenthost.agent("reader", default=True)
    async def run(turn):
        cycle = [turn.history]
        cycle.append(cycle)
        yield "read"

    conversation = ok(alice.http.post("/conversations", json={"items": file_of(2 * MB)}))["id"]
    before = tracemalloc.get_traced_memory()[0]
    for _ in range(12):
        alice.say(conversation=conversation)

    assert tracemalloc.get_traced_memory()[0] - before < 14 * MB


def test_requests_on_a_large_history_take_turns_within_their_users_budget(api, alice, bob, settings):
    settings.AGENTHOST_USER_BYTES_IN_FLIGHT, settings.AGENTHOST_ROOM_SECONDS = 5 * MB, 0.3
    agents.recall("shared")
    gate = agents.gated(default=True)
    gate.open.set()
    first, bobs = (user.say(file_of(2 * MB), model="gated") for user in (alice, bob))
    gate.open.clear()
    with ThreadPoolExecutor(12) as pool:
        replies = [
            pool.submit(alice.post, model="gated", previous_response_id=first["id"]) for _ in range(10)
        ]
        wait_until(lambda: sum(reply.done() for reply in replies) == 8)
        assert alice.say(model="shared")["status"] == "completed"
        bobs_reply = pool.submit(bob.say, after=bobs)
        wait_until(lambda: budget.held_bytes() > 6 * MB)
        gate.open.set()

    refused = [reply.result() for reply in replies if reply.result().status_code != 200]
    assert {(*refusal(reply), reply.headers["retry-after"]) for reply in refused} == {
        (429, "rate_limit_exceeded", "1")
    }
    assert (len(refused), text(bobs_reply.result())) == (8, "before after")
    wait_until(lambda: budget.held_bytes() == 0)


def test_those_that_find_room_in_time_succeed_and_a_full_process_answers_503(alice, bob, settings):
    settings.AGENTHOST_BYTES_IN_FLIGHT, settings.AGENTHOST_ROOM_SECONDS = 3 * MB, 0.2
    gate = agents.gated(default=True)
    with ThreadPoolExecutor() as pool:
        holding = pool.submit(alice.say, file_of(2 * MB))
        gate.entered.acquire()
        assert bob.refusal(file_of(2 * MB)) == (503, "server_busy")
        settings.AGENTHOST_ROOM_SECONDS = 60
        waiting = pool.submit(bob.say, file_of(2 * MB))
        assert not gate.entered.acquire(timeout=0.5)
        gate.open.set()

    assert text(holding.result()) == text(waiting.result()) == "before after"


@pytest.mark.usefixtures("busy_process")
def test_a_users_large_requests_are_spread_out_in_time_and_small_ones_are_not(api, bob, settings):
    settings.AGENTHOST_USER_BYTES_PER_SECOND, settings.AGENTHOST_ROOM_SECONDS = 10_000, 0.1
    agents.recall()
    hasty = api.user("hasty")
    first = hasty.say(file_of(MB))
    reply = hasty.post(previous_response_id=first["id"])

    assert (reply.status_code, "USER_BYTES_PER_SECOND" in reply.text) == (429, True)
    assert 10 < int(reply.headers["retry-after"]) <= 101
    assert hasty.say()["status"] == bob.say(file_of(MB))["status"] == "completed"


@pytest.mark.parametrize("company", ["none", "their own request", "a user just now", "a user long ago"])
def test_the_rate_spares_a_request_that_can_delay_nobody(settings, company):
    settings.AGENTHOST_USER_BYTES_PER_SECOND = 1
    # A copy, which no late request of another test can reach.
    own = importlib.util.module_from_spec(budget.__spec__)
    budget.__spec__.loader.exec_module(own)
    own.ALONE_SECONDS = -1 if company == "a user long ago" else 10**6

    def is_served(user, size):
        reservation = own.Reservation(user)
        reservation.enter()
        with suppress(own.NoRoom), ExitStack() as stack:
            stack.callback(reservation.leave)
            reservation.need(size)
            return True
        return False

    assert is_served("ann", MB)
    if company == "their own request":
        own.Reservation("ann").enter()
    elif company != "none":
        assert is_served("bo", 0)

    assert is_served("ann", MB) == (company in ("none", "a user long ago"))


@pytest.mark.parametrize("background", [False, True])
def test_a_large_history_is_read_outside_the_admission_and_is_whole(alice, monkeypatch, background):
    monkeypatch.setattr("agenthost.runtime.history.READ_AT_ONCE_BYTES", 0)
    agents.recall()
    once = {"id": "msg_once", "role": "user", "content": "two"}
    response = alice.say("one")
    for sent in ([once], [once], "three"):
        response = alice.wait(alice.say(sent, after=response, background=background))

    assert json.loads(text(response))["heard"] == ["one", "two", "two"]


def test_a_history_past_its_limit_is_refused_until_items_are_deleted(alice, settings):
    agents.recall()
    conversation = ok(alice.http.post("/conversations", json={"items": file_of(MB)}))["id"]
    settings.AGENTHOST_MAX_HISTORY_BYTES = MB // 2
    assert alice.refusal(conversation=conversation) == (400, "context_length_exceeded")

    [item] = alice.get(f"/conversations/{conversation}/items")["data"]
    ok(alice.http.delete(f"/conversations/{conversation}/items/{item['id']}"))
    assert alice.say(conversation=conversation)["status"] == "completed"


def test_one_user_has_a_limited_count_of_open_requests_and_queued_turns(alice, bob, settings):
    settings.AGENTHOST_MAX_USER_REQUESTS = 3
    gate = agents.gated(default=True)
    queued = [bob.post(background=True) for _ in range(4)]
    with ThreadPoolExecutor() as pool:
        held = [pool.submit(alice.say) for _ in range(3)]
        wait_until(lambda: len(rows(Session)) == 3 + sum(reply.is_success for reply in queued))
        over = alice.refusal()
        gate.open.set()

    assert over == refusal(queued[-1]) == (429, "rate_limit_exceeded")
    assert [text(one.result()) for one in held] == ["before after"] * 3


@pytest.mark.parametrize("value", ["[]", "{}", "0", '""', '{"a":0}'])
def test_a_body_of_millions_of_values_is_refused_unparsed(alice, value):
    body = b'{"input":"hi","x":[' + f"{value},".encode() * (8 * MB // (len(value) + 1)) + b"0]}"
    tracemalloc.start()
    try:
        reply = alice.http.post("/responses", content=body)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert (*refusal(reply), "250000 JSON values" in reply.text) == (413, "request_too_large", True)
    assert peak < 6 * len(body)


@given(st.lists(st.text('\\",[{a', max_size=8), min_size=20, max_size=20), st.integers(0, 12))
def test_what_is_inside_strings_is_no_value(strings, shift):
    body = {"pad": "x" * (2**16 - 30 + shift), "input": [string * 50 for string in strings]}

    assert parse_body(json.dumps(body).encode(), 30) == body
    with pytest.raises(ApiError):
        parse_body(json.dumps(body | {"more": [0] * 10}).encode(), 30)


def test_a_large_body_is_parsed_off_the_loop(api, alice, monkeypatch):
    async def loops_thread():
        return threading.get_ident()

    def spy(*arguments):
        parsed_on.append(threading.get_ident())
        return parse_body(*arguments)

    parsed_on = []
    agents.recall()
    monkeypatch.setattr("agenthost.api.turns.parse_body", spy)
    alice.say("x" * MB)

    assert len(parsed_on) == 1 and parsed_on != [api.call(loops_thread())]


UPLOAD = "POST {} HTTP/1.1\nhost: localhost\ncontent-type: application/json\ncontent-length: {}\n{}\n"


def test_an_upload_without_a_key_is_refused_before_its_body(api, settings):
    settings.AGENTHOST_MODE, settings.AGENTHOST_READ_SECONDS = "hosted", 0.5
    new_key()
    with raw(api, UPLOAD.format("/v1/responses", 30 * MB, ""), b"{") as connection:
        assert status_of(connection) == 401
        while connection.recv(65536):  # It times out unless the server hangs up.
            pass


@pytest.mark.parametrize(
    ("head", "status"),
    [
        (UPLOAD.format("/v1/responses", 30 * MB, ""), 408),
        (UPLOAD.format("/admin/login/", 1000, ""), 408),
        ("POST /v1/responses HTTP/1.1\nhost: loc", 408),
        (UPLOAD.format("/v1/responses", 10**10, ""), 413),
        (UPLOAD.format("/admin/login/", MB, ""), 413),
        (UPLOAD.format("/ops/v1/tenants", MB, ""), 413),
        (UPLOAD.format("/v1/responses", 0, f"x: {'y' * 70_000}\n"), 431),
        (UPLOAD.format(f"/v1/{'y' * 70_000}", 0, ""), 431),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_stalled_or_oversized_request_is_let_go(api, settings, head, status):
    settings.AGENTHOST_READ_SECONDS = 0.3
    with raw(api, head) as connection:
        assert status_of(connection) == status
    wait_until(lambda: budget.held_bytes() == 0)


def test_a_header_that_never_ends_is_cut_off(api):
    with raw(api, "GET /v1/models HTTP/1.1\nx: ") as connection, pytest.raises(ConnectionError):
        for _ in range(5000):
            connection.sendall(b"y" * 20_000)


@pytest.mark.parametrize("framing", ["length", "chunks", "later"])
def test_a_body_survives_an_offer_of_h2c(api, alice, framing):
    body = json.dumps({"metadata": {"topic": "tea"}}).encode()
    offer = "connection: Upgrade, HTTP2-Settings\nupgrade: h2c\nhttp2-settings: AAMAAABkAAQCAAAAAAIAAAAA\n"
    head = UPLOAD.format("/v1/conversations", len(body), f"x-agent-user-id: alice\n{offer}")
    if framing == "chunks":
        head = head.replace(f"content-length: {len(body)}", "transfer-encoding: chunked")
        body = b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
    with raw(api, head, b"" if framing == "later" else body) as connection:
        if framing == "later":
            api.call(asyncio.sleep(0.1))
            connection.sendall(body)
        assert status_of(connection) == 200

    assert [one["metadata"] for one in alice.get("/conversations")["data"]] == [{"topic": "tea"}]


def test_items_may_be_as_large_as_a_turns_input(alice):
    """Django's own limit on a body is 2.5 MB."""
    large = {"items": [{"role": "user", "content": "x" * 3_000_000}]}

    assert alice.http.post("/conversations", json=large).status_code == 200
