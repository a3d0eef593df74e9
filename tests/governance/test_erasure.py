import asyncio
import random
import signal
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from django.db import connection

import agenthost
from agenthost.governance import audit_log, holds, policy
from agenthost.governance.erasure import erase_session, erase_tenant, erase_user
from agenthost.governance.errors import Refused
from agenthost.models import Erasure
from agenthost.runtime.supervisor import supervisor
from sessions_app.models import ApiKey, AuditEntry, DailyUsage, EndUser, Item, Session, Tenant, Turn
from sessions_app.scopes import across_users
from sessions_app.stores import deletion
from tests.governance.people import BY, actions, census, leave_traces, owner_of, tenant
from tests.support import agents
from tests.support.client import refusal
from tests.support.database import everything_stored, new_key, prune_now, rows
from tests.support.servers import wait_until


class Killed(BaseException):
    pass


def cut_off(monkeypatch, erase, *arguments):
    """Stop an erasure after its first batch."""

    def die():
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(deletion, "pause_between_batches", die)
        erase(*arguments, **BY)


def database_files():
    # In another process: closing the file here would drop every lock that SQLite holds on it.
    name = connection.settings_dict["NAME"]
    return subprocess.run(["cat", name, f"{name}-wal"], capture_output=True, check=True).stdout


def test_an_erased_user_can_start_anew(api, alice):
    agents.recall()
    first = alice.say("old", conversation="c")

    receipt = erase_user(owner_of("alice"), **BY).receipt()

    assert (receipt["status"], receipt["deleted"]) == (
        "completed",
        {"end_user": 1, "session": 1, "turn": 1, "item": 2, "user_usage": 1},
    )
    assert refusal(alice.http.get(f"/responses/{first['id']}")) == (404, "not_found")
    assert "old" not in str(alice.say("new", conversation="c")["output"])
    assert owner_of("alice").id != receipt["subject"]
    assert actions() == ["erase.user", "erase.finish"]


def test_erasure_needs_a_reason(api):
    carol = leave_traces(api, "carol")

    with pytest.raises(Refused, match="Give a reason"):
        erase_user(carol, actor="test", reason=" \n")

    assert all(census(carol).values())


def test_erasure_takes_the_reasons_given_about_the_user_and_the_chain_still_verifies(api):
    carol, dave = leave_traces(api, "carol"), leave_traces(api, "dave")
    holds.place(carol, actor="test", reason="Ms Danvers is suing.")
    holds.release(carol, actor="test", reason="Ms Danvers has settled.")
    holds.place(dave, actor="test", reason="His own case.")

    erase_user(carol, actor="test", reason="Carol asked, and so did carolyn (user_carol).")

    assert b"Danvers" not in everything_stored()
    entries = AuditEntry.objects.exclude(reason_digest="").order_by("id")
    assert [(audit_log.as_dict(entry)["reason"], bool(entry.reason_salt)) for entry in entries] == [
        (None, False),
        (None, False),
        ("His own case.", True),
        ("[user] asked, and so did carolyn (user_[user]).", True),
    ]
    assert audit_log.verify().problem == ""


def test_a_cut_off_erasure_hides_the_user_until_a_prune_finishes_it(api, small_batches, monkeypatch):
    carol = leave_traces(api, "carol")
    caller = api.user("carol")

    cut_off(monkeypatch, erase_user, carol)

    assert census(carol)["Turn"] == 3
    assert caller.get("/conversations")["data"] == []
    assert caller.refusal(model="hoarder") == (409, "erasure_in_progress")
    prune_now(dry_run=True)
    assert census(carol)["Turn"] == 3
    prune_now(scheduled=True)
    assert not any(census(carol).values())
    [erasure] = rows(Erasure)
    assert erasure.finished_at
    assert erasure.deleted["turn"] == 5


def test_asking_again_finishes_the_same_erasure(api, small_batches, monkeypatch):
    carol = leave_traces(api, "carol")
    cut_off(monkeypatch, erase_user, carol)
    [begun] = rows(Erasure)

    again = erase_user(carol, **BY)

    assert (again.public_id, again.deleted["turn"]) == (begun.public_id, 5)
    assert actions().count("erase.user") == actions().count("erase.finish") == 1


def test_erasures_that_run_at_once_count_each_row_once(api, small_batches):
    carol = leave_traces(api, "carol")
    before = census(carol)

    def erase(_):
        with closing(connection), suppress(Refused):
            erase_user(carol, **BY)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(erase, range(3)))

    [erasure] = rows(Erasure)
    assert sum(erasure.deleted.values()) == sum(before.values())
    assert actions().count("erase.finish") == 1


@pytest.mark.e2e
def test_an_erasure_killed_half_way_is_finished_by_the_schedule(api, deployment):
    carol = leave_traces(api, "carol")
    script = """
import os, signal
from agenthost.cli import main
from django.db.models.signals import post_delete

def die_in_the_second_batch(sender, **_):
    if sender.__name__ == "Turn":
        seen.append(sender)
        if len(seen) == 3:
            os.kill(os.getpid(), signal.SIGKILL)

seen = []
post_delete.connect(die_in_the_second_batch)
main()
"""
    erase = [sys.executable, "-c", script, "erase", "--user", "carol", "--reason", "Asked", "--yes"]

    killed = subprocess.run(erase, env=deployment.env | {"AGENTHOST_BATCH_SIZE": "20"})

    assert killed.returncode == -signal.SIGKILL
    assert census(carol)["Turn"] == 3

    deployment.worker("--beat", AGENTHOST_PRUNE_INTERVAL_SECONDS="1")

    wait_until(lambda: rows(Erasure)[0].finished_at, 120)
    assert not any(census(carol).values())
    assert rows(Erasure)[0].deleted["turn"] == 5
    assert audit_log.verify().problem == ""


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("write", ["commit", "memory", "checkpoint"])
def test_a_running_turn_cannot_write_the_person_back(api, background, write):
    entered, erased, left = threading.Event(), threading.Event(), threading.Event()

    @agenthost.agent("stubborn", default=True)
    async def stubborn(turn):
        try:
            yield "carol-before"
            entered.set()
            while not erased.is_set():
                with suppress(asyncio.CancelledError):
                    await asyncio.sleep(0.01)
            if write == "memory":
                await turn.memory.put("note", "carol-after")
            if write == "checkpoint":
                await turn.checkpoints.save("carol-after")
            turn.state["note"] = "carol-after"
            yield "carol-after"
        finally:
            left.set()

    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(api.user("carol").say, background=background)
        assert entered.wait(60)
        erase_user(owner_of("carol"), **BY)
        erased.set()
        assert reply.result()["status"] == ("queued" if background else "cancelled")
    assert left.wait(60)
    api.call(_drained())

    assert b"carol" not in everything_stored()


async def _drained():
    await supervisor().drain(30)


def test_erasure_in_a_burst_of_turns_leaves_none_from_before_it(api, small_batches):
    agents.recall()
    done = threading.Event()

    def chat(number):
        caller, statuses = api.user("carol"), set()
        while not done.is_set():
            statuses.add(caller.post(conversation=f"c{number}").status_code)
        return statuses

    with ThreadPoolExecutor(3) as pool:
        chats = [pool.submit(chat, number) for number in range(3)]
        try:
            for _ in range(3):
                wait_until(lambda: len(rows(Turn)) > 6)
                carol = owner_of("carol")
                erase_user(carol, **BY)
                assert not any(census(carol).values())
        finally:
            done.set()

    assert set().union(*(chat.result() for chat in chats)) <= {200, 409}
    assert not any(census(carol).values())


@pytest.mark.sqlite_only
def test_erased_bytes_leave_the_file_and_its_log(api):
    owners = [leave_traces(api, who) for who in ("carol", "dave")]
    # Rows of two users that share pages and grow, which makes SQLite move them and leave copies.
    turns, dice = [rows(Turn, end_user_id=owner.id)[0] for owner in owners], random.Random(0)
    with across_users(write=True):
        for number in range(3000):
            owner, turn = dice.choice(list(zip(owners, turns, strict=True)))
            body = f"{owner.user_id}-item".encode() + b" " * dice.randrange(400)
            name = f"{dice.random()}-{owner.user_id}-{number}"
            Item.objects.create(end_user_id=owner.id, turn=turn, public_id=name, body=body)
    assert b"carol" in database_files()

    erase_user(owners[0], **BY)

    assert b"carol" not in database_files()
    assert b"dave" in database_files()


@pytest.mark.sqlite_only
def test_an_erasure_is_pending_while_a_reader_keeps_the_old_pages(api):
    carol = leave_traces(api, "carol")
    connection.cursor().execute("PRAGMA busy_timeout=200")

    with closing(sqlite3.connect(connection.settings_dict["NAME"])) as backup, closing(connection):
        backup.execute("BEGIN")
        backup.execute("SELECT * FROM sessions_app_item").fetchone()
        assert erase_user(carol, **BY).receipt()["status"] == "pending"

    prune_now()
    assert rows(Erasure)[0].finished_at
    assert b"carol" not in database_files()


def test_erasing_a_session_spares_the_users_others(api, small_batches):
    carol = leave_traces(api, "carol")
    [talk] = rows(Session, key="talk")

    receipt = erase_session(carol, talk.id, **BY).receipt()

    assert receipt["deleted"] == {
        "feedback": 1,
        "session": 1,
        "turn": 3,
        "item": 4,
        "checkpoint": 1,
        "former_metadata": 1,
        "held_content": 1,
        "shared_prompt": 1,
        "turn_steps": 1,
    }
    assert b"carol-input" not in everything_stored()
    assert (census(carol)["Turn"], census(carol)["Memory"]) == (2, 1)


def test_a_session_is_erased_only_under_its_own_user(api):
    carol, dave = leave_traces(api, "carol"), leave_traces(api, "dave")
    before = census(carol), census(dave)

    with pytest.raises(Refused, match="no such session"):
        erase_session(dave, rows(Session, end_user_id=carol.id)[0].id, **BY)

    assert (census(carol), census(dave)) == before


def test_erasing_a_tenant_resumes_and_spares_a_namesake_elsewhere(api, small_batches, monkeypatch):
    key = new_key("acme")
    elsewhere, _ = leave_traces(api, "carol"), leave_traces(api, "carol", key=key)
    policy.suspend_user(leave_traces(api, "dave", key=key), True, actor="test", reason="dave was rude")
    before = census(elsewhere)

    cut_off(monkeypatch, erase_tenant, tenant("acme"))
    assert api.user("new", key=key).refusal(model="hoarder") == (403, "tenant_suspended")
    prune_now()

    assert [user.id for user in rows(EndUser)] == [elsewhere.id]
    assert census(elsewhere) == before
    assert [row.name for row in rows(Tenant)] == ["default"]
    assert {row.tenant_id for row in rows(DailyUsage)} == {elsewhere.tenant_id}
    assert b"dave" not in everything_stored()
    assert api.user("carol", key=key).refusal(model="hoarder") == (401, "invalid_api_key")
    assert {"end_user": 2, "turn": 10, "api_key": 1, "tenant": 1}.items() <= rows(Erasure)[0].deleted.items()
    assert audit_log.verify().problem == ""


def test_the_default_tenant_is_emptied_and_goes_on_under_its_policy(api, alice):
    agents.recall()
    alice.say()
    new_key()
    policy.change(tenant(), {"retention_days": 7}, actor="test")

    erase_tenant(tenant(), **BY)

    assert rows(EndUser) == rows(ApiKey) == rows(DailyUsage) == []
    assert tenant().retention_days == 7
    assert alice.say()["status"] == "completed"
