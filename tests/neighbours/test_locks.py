"""One user's locks and queue hold up nobody else."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import psycopg
import pytest

import agenthost
from sessions_app.budget import Reservation
from sessions_app.lanes import Job, Lane
from tests.support import agents
from tests.support.client import refusal
from tests.support.servers import wait_until


@contextmanager
def all_rows_locked(postgres, table):
    with psycopg.connect(postgres.url("agenthost", "postgres")) as connection:
        assert connection.execute(f"SELECT 1 FROM sessions_app_{table} FOR UPDATE").fetchall()
        yield


@pytest.mark.postgresql_only
@pytest.mark.parametrize("table", ["enduser", "session"])
def test_only_locked_users_wait_and_they_go_on_afterwards(api, bob, postgres, settings, table):
    settings.AGENTHOST_DATABASE_SECONDS = 120
    agents.recall()
    users = [api.user(f"locked-{number}") for number in range(6)]
    places = [user.http.post("/conversations", json={}).json()["id"] for user in users]
    with ThreadPoolExecutor(12) as pool, all_rows_locked(postgres, table):
        waiting = [
            pool.submit(user.say, conversation=place) for user, place in zip(users, places, strict=True)
        ]
        waiting += [pool.submit(users[0].say) for _ in range(6 if table == "enduser" else 0)]
        wait_until(lambda: postgres.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        assert [bob.say()["status"] for _ in range(3)] == ["completed"] * 3
        assert not any(one.done() for one in waiting)

    assert {one.result()["status"] for one in waiting} == {"completed"}


@pytest.mark.postgresql_only
def test_a_locked_user_does_not_wait_for_ever(alice, postgres, settings):
    agents.recall()
    alice.say()
    settings.AGENTHOST_DATABASE_SECONDS = 1.5
    with all_rows_locked(postgres, "enduser"), ThreadPoolExecutor(6) as pool:
        assert {refusal(reply) for reply in pool.map(alice.post, "abcdef")} == {(503, "user_locked")}


def test_a_long_queue_of_one_user_does_not_come_before_anothers_turn(alice, bob, settings):
    settings.AGENTHOST_WORKER_TURNS = 2
    started, go = [], threading.Semaphore(0)

    @agenthost.agent("slow", default=True)
    async def run(turn):
        started.append(turn.text)
        while not go.acquire(blocking=False):
            await asyncio.sleep(0.01)
        yield "done"

    queued = [alice.say("alice", background=True) for _ in range(12)]
    wait_until(lambda: len(started) == 2)
    bobs = bob.say("bob", background=True)
    go.release()
    wait_until(lambda: len(started) == 3)
    go.release(12)

    assert started[2] == "bob"
    assert {bob.wait(bobs)["status"], *(alice.wait(one)["status"] for one in queued)} == {"completed"}


@pytest.mark.sqlite_only
def test_after_a_costly_job_only_its_user_rests(monkeypatch):
    monkeypatch.setattr("sessions_app.lanes.rest_after", lambda _: 1 if ran == ["costly"] else 0)
    ran, done = [], threading.Semaphore(0)
    lane = Lane(1, lambda _, jobs: jobs[0].work(), one_each=True)
    for user, name in (("alice", "costly"), ("alice", "next"), ("bob", "b"), ("bob", "b"), ("bob", "b")):
        lane.submit(Job(partial(ran.append, name), lambda *_: done.release(), bool, Reservation(user)))

    assert all(done.acquire(timeout=30) for _ in range(5))
    assert ran == ["costly", "b", "b", "b", "next"]


def test_one_user_cannot_fill_a_worker(alice, bob, settings):
    settings.AGENTHOST_WORKER_TURNS, settings.AGENTHOST_WORKER_USER_TURNS = 4, 2
    gate = agents.gated()
    agents.recall()
    queued = [alice.say(model="gated", background=True) for _ in range(6)]

    assert bob.wait(bob.say(background=True))["status"] == "completed"
    assert [alice.get(f"/responses/{one['id']}")["status"] for one in queued].count("queued") >= 4
    gate.open.set()
    assert {alice.wait(one)["status"] for one in queued} == {"completed"}
