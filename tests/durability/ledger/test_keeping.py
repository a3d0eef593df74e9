"""The ledger is written in time, holds nothing readable, and stops a database that is behind it."""

import asyncio
import re
import sqlite3
import threading
from contextlib import closing

import httpx
import pytest
from django.core.management import CommandError, call_command
from django.db import connection

import agenthost
from agenthost.governance import audit_log, erasure, holds
from agenthost.runtime.gate import Gate
from sessions_app import db
from sessions_app.ledger import outbox, store
from tests.durability.ledger.tables import back_up
from tests.governance.conftest import operator as operator_client  # noqa: F401
from tests.governance.people import BY, command, owner_of
from tests.support.admin import operator, path_of, visitor, words
from tests.support.client import decide, text
from tests.support.database import new_key
from tests.support.servers import wait_until


def ledger_file():
    return store.configured()["NAME"]


def readiness(api):
    return httpx.get(f"{api.url}/readiness", trust_env=False).json()


def test_a_database_that_is_behind_serves_nothing(api, alice, seen, restore, operator_client):  # noqa: F811
    admin, ops = operator("root", "administrator"), operator_client()
    asked = alice.say("pay 5", model="payer")
    backup = back_up()
    alice.say(decide(asked), after=asked)

    restore(backup)

    reply = alice.post(decide(asked), previous_response_id=asked["id"])
    assert (reply.status_code, "agenthost reconcile" in reply.text, seen.paid) == (503, True, [5])
    others = (
        alice.http.get("/conversations"),
        ops.get("/users"),
        admin.get(path_of("users")),
        visitor().get("/admin/login/"),
    )
    assert {one.status_code for one in others} == {503}
    assert readiness(api)["checks"]["ledger"] == {"ok": False, "details": [outbox.BEHIND]}
    for arguments in (["keys", "list"], ["prune"]):
        with pytest.raises(CommandError, match="reconcile"):
            call_command(*arguments, skip_checks=False)


def test_a_host_that_has_not_noticed_yet_still_runs_no_tool(api, alice, seen, restore, monkeypatch):
    asked = alice.say("pay 5", model="payer")
    backup = back_up()
    alice.say(decide(asked), after=asked)
    restore(backup)

    async def let_in(_):
        pass

    monkeypatch.setattr(Gate, "require", let_in)

    assert alice.say(decide(asked), after=asked)["status"] == "failed"
    assert seen.paid == [5]


@pytest.mark.parametrize("error", [db.DatabaseUnavailable, RuntimeError])
def test_no_tool_starts_while_the_ledger_cannot_be_told(alice, seen, monkeypatch, settings, error):
    asked = alice.say("pay 5", model="payer")
    settings.AGENTHOST_LEASE_SECONDS = 1

    async def fail(_):
        raise error

    monkeypatch.setattr(Gate, "catch_up", fail)

    assert (alice.say(decide(asked), after=asked)["error"]["cause"], seen.paid) == ("interrupted", [])


def test_work_goes_on_while_the_ledger_is_down_and_it_catches_up(
    api, alice, seen, restore, reconcile, settings, tmp_path
):
    settings.AGENTHOST_LEDGER_URL = f"sqlite:///{tmp_path}/away/ledger"
    asked = alice.say("pay 5", model="payer")
    backup = back_up()

    assert text(alice.say(decide(asked), after=asked)) == "paid. "
    state = readiness(api)
    assert state["status"] == "ready" and "lacks up to 1 audit" in state["checks"]["ledger"]["details"][0]
    assert "agenthost_ledger_lag_entries 1.0" in httpx.get(f"{api.url}/metrics", trust_env=False).text
    assert "The ledger does not answer" in words(operator("root", "viewer").get(path_of("index")))
    with pytest.raises(CommandError, match="does not answer"):
        command("reconcile")

    (tmp_path / "away").mkdir()
    wait_until(lambda: "lag_entries 0.0" in httpx.get(f"{api.url}/metrics", trust_env=False).text)
    restore(backup)
    reconcile()
    assert alice.refusal(decide(asked), previous_response_id=asked["id"]) == (400, "approval_already_used")


def test_a_ledger_that_hangs_stops_no_turn(alice, seen, monkeypatch):
    asked, answer = alice.say("pay 5", model="payer"), threading.Event()
    monkeypatch.setattr(store, "ANSWER_SECONDS", 0.2)
    monkeypatch.setattr(store._Session, "_execute", lambda *_: answer.wait(60) and [])
    try:
        assert text(alice.say(decide(asked), after=asked)) == "paid. "
        assert outbox.catch_up().is_down
    finally:
        monkeypatch.undo()
        answer.set()


def test_the_ledger_has_an_approval_before_its_tool_starts_and_names_nobody(api):
    in_ledger = []

    @agenthost.agent("payer", default=True)
    async def run(turn):
        if turn.approvals:
            in_ledger.append(await asyncio.to_thread(store.newest, database, 1))
        else:
            yield agenthost.ApprovalRequest("pay", {"to": "zebra"})

    caller, database = api.user("wilhelmina"), outbox.own_id()
    asked = caller.say()
    caller.say(decide(asked), after=asked)
    erasure.erase_user(owner_of("wilhelmina"), actor="test", reason="Asked by giraffe")

    assert outbox.opened(in_ledger[0][0]).action == "approval.approved"
    entries = store.newest(database, 100)
    everything = repr([entries, [outbox.opened(entry) for entry in entries if entry.facts]])
    assert "erase.user" in everything and not re.search("wilhelmina|zebra|giraffe", everything)


def test_an_altered_ledger_is_not_replayed(alice, seen, restore):
    alice.say()
    backup = back_up()
    holds.place(owner_of("alice"), **BY)
    restore(backup)
    with closing(sqlite3.connect(ledger_file())) as ledger, ledger:
        ledger.execute(
            "UPDATE agenthost_ledger SET facts = facts || '00' WHERE database_id = ?", [outbox.own_id()]
        )

    with pytest.raises(CommandError, match="was altered"):
        command("reconcile")


def test_a_gap_cannot_hide_the_removal_of_more_entries(restore, reconcile):
    new_key()
    backup = back_up()
    new_key()
    restore(backup)
    reconcile()
    with connection.cursor() as cursor:
        cursor.execute("DELETE FROM sessions_app_auditentry WHERE id = 1")

    assert audit_log.verify().problem == "Entry 1 is missing."
