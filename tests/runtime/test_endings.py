"""A turn always ends, and a run that has lost its lease can write nothing."""

import asyncio
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import urlsplit

import pytest
from django.db import OperationalError, connection

import agenthost
from agenthost.runtime import commit, leases
from agenthost.runtime.supervisor import supervisor
from checkpoints_app import store
from checkpoints_app.models import Checkpoint
from sessions_app import db
from sessions_app.models import Item, Memory, Turn
from tests.support import agents
from tests.support.client import events, text
from tests.support.database import everything_stored, lose_lease, rows
from tests.support.servers import wait_until


def raw_request(api, **body):
    """A socket on which a request has been sent, and from which nothing is read."""
    data = json.dumps({"input": "hi", **body}).encode()
    sent = socket.create_connection(("127.0.0.1", urlsplit(api.url).port))
    sent.sendall(
        b"POST /responses HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n%b" % (len(data), data)
    )
    return sent


def ended(**filters):
    return wait_until(lambda: rows(Turn, lease_expires_at=None, **filters))[-1]


@pytest.mark.parametrize("stream", [False, True])
def test_leaving_cancels_a_foreground_turn(api, stream, settings):
    settings.AGENTHOST_RETRY_SECONDS = 0.5
    gate = agents.gated(default=True)
    with raw_request(api, stream=stream, conversation="c"):
        assert gate.entered.acquire(timeout=60)

    assert gate.cancelled.wait(60)
    assert ended().status == "cancelled"
    gate.open.set()
    assert api.user().say(conversation="c")["status"] == "completed"


def test_leaving_at_any_moment_orphans_no_turn(api, settings):
    settings.AGENTHOST_RETRY_SECONDS = 0.5
    agents.gated(default=True)
    for number in range(40):
        with raw_request(api, stream=number % 2 == 0):
            threading.Event().wait(number / 4000)

    wait_until(lambda: rows(Turn) and not rows(Turn, lease_expires_at__isnull=False), 20)
    assert {turn.status for turn in rows(Turn)} == {"cancelled"}


def test_a_reader_that_stops_reading_holds_the_agent_back_and_then_loses_its_turn(api, settings):
    settings.AGENTHOST_STALLED_READER_SECONDS = settings.AGENTHOST_HEARTBEAT_SECONDS = 0.2
    settings.AGENTHOST_MAX_OUTPUT_BYTES = 2**30
    sent = []

    @agenthost.agent("flood", default=True)
    async def run(turn):
        while True:
            sent.append(2**16)
            yield "x" * 2**16

    with raw_request(api, stream=True):
        assert ended().status == "cancelled"
    assert sum(sent) < 2**24, "no more than the kernel's buffers hold"


def test_a_silent_turn_sends_heartbeats(alice, settings):
    settings.AGENTHOST_HEARTBEAT_SECONDS = 0.05
    gate = agents.gated(default=True)
    for background in (False, True):
        gate.open.clear()
        body = {"input": "hi", "stream": True, "background": background}
        with alice.http.stream("POST", "/responses", json=body) as reply:
            lines = reply.iter_lines()
            assert ": keep-alive" in lines
            gate.open.set()
            assert list(events(lines))[-1]["type"] == "response.completed"
        assert reply.headers["x-accel-buffering"] == "no"


def test_the_time_limit_ends_even_an_agent_that_ignores_cancellation(alice):
    over = threading.Event()

    @agenthost.agent("deaf", default=True, time_limit=0.1)
    async def run(turn):
        while not over.is_set():
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0.05)
        yield "late"

    assert alice.say()["error"]["cause"] == "time_limit"
    over.set()


@pytest.mark.parametrize(
    ("misdeed", "cause"),
    [
        (lambda turn: 5, "agent_error"),
        (lambda turn: exit(3), "agent_error"),
        (lambda turn: turn.state.update(a={1}), "agent_error"),
        (lambda turn: agenthost.ApprovalRequest("pay", {}, ref={1}), "agent_error"),
        (lambda turn: turn.state.update(a="x" * 2000), "state_limit"),
        (lambda turn: "x" * 2000, "output_limit"),
    ],
)
def test_a_misbehaving_agent_fails_only_its_turn(alice, settings, misdeed, cause):
    settings.AGENTHOST_MAX_STATE_BYTES = settings.AGENTHOST_MAX_OUTPUT_BYTES = 1000

    @agenthost.agent("naughty", default=True)
    async def run(turn):
        yield (misdeed(turn) or "") if turn.text == "now" else "fine"

    assert alice.say("now", conversation="c")["error"]["cause"] == cause
    assert text(alice.say(conversation="c")) == "fine"


def test_one_blocked_sync_agent_stalls_no_other(alice):
    together = threading.Barrier(3, timeout=30)
    agenthost.register("sync", lambda turn: str(together.wait()), default=True)

    with ThreadPoolExecutor() as pool:
        assert sorted(map(text, pool.map(alice.say, "abc"))) == ["0", "1", "2"]


def test_a_failed_save_stops_a_run_that_swallows_the_error(alice, monkeypatch):
    paid = []
    monkeypatch.setattr(store, "save", lambda *_: 1 / 0)

    @agenthost.agent("careless", default=True)
    async def run(turn):
        with suppress(Exception):
            await turn.checkpoints.save("step one")
        yield "paying"
        paid.append(True)

    assert (alice.say()["error"]["cause"], paid) == ("checkpoint_failed", [])


@pytest.mark.parametrize("write", ["checkpoint", "memory", "commit"])
def test_a_run_whose_turn_went_to_another_writes_nothing(alice, monkeypatch, write):
    # As if its process were frozen, the first run never learns that it has lost the lease.
    monkeypatch.setattr(leases, "still_held", set)
    monkeypatch.setattr(leases, "renew", set)
    runs, taken_over = [], asyncio.Event()
    value = "stale"  # Not on the lines below, which the first run's traceback quotes in its steps.

    @agenthost.agent("late", default=True, resumable=True)
    async def run(turn):
        runs.append(asyncio.current_task())
        if len(runs) == 2:
            taken_over.set()
            await asyncio.wait(runs[:1])
            await asyncio.sleep(0.2)
            yield "second"
            return
        await asyncio.to_thread(lose_lease)
        await taken_over.wait()
        if write == "checkpoint":
            await turn.checkpoints.save(value)
        if write == "memory":
            await turn.memory.put("key", value)
        yield value

    events = alice.stream(background=True)

    assert text(events[-1]["response"]) == "second"
    assert rows(Checkpoint) == rows(Memory) == []
    assert b"stale" not in everything_stored()


def test_a_turn_outlives_its_lease_period_by_heartbeats(alice, settings):
    settings.AGENTHOST_LEASE_SECONDS = 3
    gate = agents.gated(default=True)
    response = alice.say(background=True)
    assert gate.entered.acquire(timeout=60)
    first = rows(Turn)[0].lease_expires_at

    wait_until(lambda: (rows(Turn)[0].lease_expires_at - first).total_seconds() > 3)
    gate.open.set()

    assert alice.wait(response)["status"] == "completed"


@pytest.mark.parametrize("landed", [False, True])
def test_a_commit_whose_answer_was_lost_is_stored_once(alice, monkeypatch, landed):
    agents.recall()
    write, lost = db.write, []

    async def losing_one(work, *arguments):
        if work is commit.finish and not lost:
            lost.append(await write(work, *arguments) if landed else None)
            raise db.DatabaseUnavailable from OperationalError()
        return await write(work, *arguments)

    monkeypatch.setattr(db, "write", losing_one)
    response = alice.say()

    assert (response["status"], len(lost), len(rows(Item))) == ("completed", 1, 2)
    assert alice.get(f"/responses/{response['id']}") == response


def test_past_its_limit_a_process_refuses_at_once(alice, settings):
    settings.AGENTHOST_MAX_RUNNING_TURNS = 2
    gate = agents.gated(default=True)
    with ThreadPoolExecutor() as pool:
        running = [pool.submit(alice.say) for _ in range(2)]
        assert all(gate.entered.acquire(timeout=60) for _ in running)
        refused = alice.post()
        gate.open.set()

    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    assert len(rows(Turn)) == 2
    assert alice.say()["status"] == "completed"


def test_what_a_drain_cuts_off_is_failed_or_handed_on(api, alice):
    gates = [agents.gated("plain"), agents.gated("resumable", resumable=True)]
    started = [alice.say(model=name, background=True) for name in ("plain", "resumable")]

    async def drain():
        await supervisor().drain(0.1)

    with ThreadPoolExecutor() as pool:
        foreground = pool.submit(alice.say, model="plain")
        assert all(gate.entered.acquire(timeout=60) for gate in (*gates, gates[0]))
        api.call(drain())

    assert foreground.result()["error"]["cause"] == "server_shutdown"
    assert [alice.get(f"/responses/{response['id']}")["status"] for response in started] == [
        "failed",
        "queued",
    ]
    assert alice.refusal(model="plain") == (503, "server_draining")
    assert alice.http.get(f"{api.url}/readiness").status_code == 503


@pytest.mark.postgresql_only
def test_an_outage_gives_503_and_heals_without_a_restart(api, alice, postgres):
    gate = agents.gated(default=True)
    agents.recall("recall", default=False)
    first = alice.say("one", model="recall")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(alice.say)
        assert gate.entered.acquire(timeout=60)
        postgres.stop()
        try:
            gate.open.set()
            assert alice.refusal(model="recall") == (503, "database_unavailable")
            readiness = alice.http.get(f"{api.url}/readiness")
            assert (readiness.status_code, readiness.json()["checks"]["database"]["ok"]) == (503, False)
            assert alice.http.get(f"{api.url}/liveness").status_code == 200
        finally:
            postgres.start()
            connection.close()

    assert running.result()["status"] == "completed"
    for _ in range(10):
        assert json.loads(text(alice.say("two", after=first)))["heard"] == ["one"]
