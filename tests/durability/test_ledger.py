"""A restore undoes nothing that was promised. Here the tables go back in time under a running host."""

import asyncio
import re
import sqlite3
import threading
from contextlib import closing, suppress

import httpx
import pytest
from django.apps import apps
from django.core.management import CommandError, call_command
from django.core.management.color import no_style
from django.db import connection

import agenthost
from agenthost.governance import audit_log, erasure, holds, policy, roles
from agenthost.models import Erasure, Grant
from agenthost.runtime import queue
from agenthost.runtime.gate import Gate
from agenthost.runtime.supervisor import supervisor
from sessions_app import db, unfinished
from sessions_app.ledger import outbox, store
from sessions_app.models import ApiKey, Approval, EndUser, Item, Session, Tenant, Turn
from sessions_app.scopes import across_users
from sessions_app.stores import keys
from tests.governance.conftest import operator as operator_client  # noqa: F401
from tests.governance.people import BY, command, owner_of, tenant
from tests.privacy.looking import delete_item_with
from tests.support import agents
from tests.support.admin import account, operator, path_of, visitor, words
from tests.support.client import decide, ok, text
from tests.support.database import change, everything_stored, new_key, rows
from tests.support.servers import wait_until

MODELS = apps.get_models(include_auto_created=True)


def back_up():
    outbox.catch_up()
    with across_users(), connection.cursor() as cursor:
        saved = {}
        for model in MODELS:
            cursor.execute(f"SELECT * FROM {model._meta.db_table}")
            saved[model._meta.db_table] = cursor.fetchall()
    return saved


@pytest.fixture
def restore(api):
    """As the database's own tools would: row ids that were given since are given again."""

    def restore(saved):
        with across_users(write=True), connection.cursor() as cursor:
            for table, values in saved.items():
                cursor.execute(f"DELETE FROM {table}")
                if values:
                    cursor.executemany(
                        f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(values[0]))})", values
                    )
            resets = connection.ops.sequence_reset_sql(no_style(), MODELS)
            for statement in resets or ["DELETE FROM sqlite_sequence"]:
                cursor.execute(statement)
        notice(api)

    return restore


def notice(api):
    """What the host does by itself within a second."""

    async def next_round():
        await supervisor().gate.catch_up()

    api.call(next_round())


@pytest.fixture
def reconcile(api):
    def reconcile():
        said = command("reconcile")
        notice(api)
        assert audit_log.verify().problem == ""
        return said

    return reconcile


@pytest.fixture
def seen():
    agents.recall()
    return agents.payer()


def ledger_file():
    return store.configured()["NAME"]


def readiness(api):
    return httpx.get(f"{api.url}/readiness", trust_env=False).json()


def test_an_approval_an_erasure_and_a_revocation_stand(api, alice, bob, seen, restore, reconcile):
    key = new_key("acme")
    asked, waiting, refused = (alice.say(f"pay {amount}", model="payer") for amount in (5, 6, 7))
    bob.say("his secret")
    backup = back_up()
    alice.say(decide(asked), after=asked)
    alice.say(decide(refused, False), after=refused)
    receipt = erasure.erase_user(owner_of("bob"), **BY)
    keys.revoke(ApiKey.objects.get(), actor="test")
    head = audit_log.verify().head

    restore(backup)
    assert "4 facts" in reconcile()

    for used in (asked, refused):
        assert alice.refusal(decide(used), model="payer", previous_response_id=used["id"]) == (
            400,
            "approval_already_used",
        )
    alice.say("And now?", after=asked)
    assert seen.turns[-1].outcomes[0].output.startswith("Outcome unknown")
    assert text(alice.say(decide(waiting), after=waiting)) == "paid. "
    assert seen.paid == [5, 6]
    assert b"his secret" not in everything_stored()
    assert Erasure.objects.get(public_id=receipt.public_id).finished_at
    assert api.user("ann", key=key).refusal()[0] == 401
    assert "were lost in a restore" in command("audit", "verify", "--head", head)
    assert reconcile() == "The database has all that its ledger has.\n"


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


def test_a_decision_that_was_queued_in_the_backup_is_not_run_again(
    alice, seen, restore, reconcile, monkeypatch
):
    asked = alice.say("pay 5", model="payer")
    with monkeypatch.context() as no_worker:
        no_worker.setattr(queue, "waiting", lambda *_: [])
        queued = alice.say(decide(asked), after=asked, background=True)
        backup = back_up()
    assert alice.wait(queued)["status"] == "completed"

    with monkeypatch.context() as no_worker:
        no_worker.setattr(queue, "waiting", lambda *_: [])
        restore(backup)
    assert "Ended 1 turns" in reconcile()

    assert (alice.wait(queued)["error"]["cause"], seen.paid) == ("interrupted", [5])


def test_holds_suspensions_roles_policy_and_deletions_are_replayed_in_order(api, seen, restore, reconcile):
    callers = {name: api.user(name) for name in ("held", "freed", "suspended", "tidy")}
    for name, caller in callers.items():
        for key in ("a", "b"):
            caller.say(f"{name}-{key}-first", conversation=key)
    chain = callers["tidy"].say("tidy-chain")
    api.user("ann", key=new_key("acme")).say("ann-words")
    holds.place(owner_of("freed"), **BY)
    for name in ("gone", "lowered"):
        roles.grant(account(name), "administrator", None, actor="test")
    policy.change(tenant(), {"retention_days": 1}, actor="test")
    backup = back_up()

    erasure.erase_session(owner_of("held"), rows(Session, end_user__user_id="held")[0].id, **BY)
    holds.place(owner_of("held"), **BY)
    ok(callers["held"].http.delete("/conversations/b"))
    holds.release(owner_of("freed"), **BY)
    erasure.erase_user(owner_of("freed"), **BY)
    policy.suspend_user(owner_of("suspended"), True, **BY)
    ok(callers["tidy"].http.delete("/conversations/a"))
    ok(callers["tidy"].http.delete(f"/responses/{chain['id']}"))
    delete_item_with(callers["tidy"], "tidy-b-first", "b")
    erasure.erase_tenant(tenant("acme"), **BY)
    roles.revoke(Grant.objects.get(account__username="gone"), actor="test")
    roles.grant(account("lowered"), "viewer", None, actor="test")
    policy.change(tenant(), {"retention_days": 365, "suspended_agents": ["payer"]}, actor="test")
    api.user("newcomer").say()
    policy.suspend_user(owner_of("newcomer"), True, **BY)
    restore(backup)

    assert "user.suspend" in reconcile().partition("Its user came after the backup")[0]
    stored = everything_stored()
    gone = [b"held-a-", b"freed", b"tidy-a-", b"tidy-b-", b"tidy-chain", b"ann-words"]
    assert [one for one in gone if one in stored] == []
    assert b"held-b-first" in stored and callers["held"].http.get("/conversations/b").status_code == 404
    assert [user.user_id for user in rows(EndUser, held_since__isnull=False)] == ["held"]
    assert callers["suspended"].refusal() == (403, "user_suspended")
    assert list(Grant.objects.values_list("account__username", "role")) == [("lowered", "viewer")]
    assert list(Tenant.objects.values_list("retention_days", "suspended_agents")) == [(365, ["payer"])]


def test_a_row_id_that_is_given_again_is_not_mistaken_for_its_first_owner(api, seen, restore, reconcile):
    new_key("acme")
    empty = back_up()
    api.user("first").say("her words")
    with_first, first_id = back_up(), owner_of("first").id
    policy.change(tenant(), {"retention_days": 5}, actor="test")
    restore(empty)
    reconcile()
    api.user("second").say()
    if connection.vendor == "sqlite":
        assert owner_of("second").id == first_id
    erasure.erase_user(owner_of("second"), **BY)

    restore(with_first)
    reconcile()

    assert b"her words" in everything_stored()


def test_a_user_who_returns_after_an_erasure_is_someone_else(alice, seen, restore, reconcile):
    alice.say("old life")
    erasure.erase_user(owner_of("alice"), **BY)
    alice.say("new life")
    backup = back_up()
    new_key("acme")

    restore(backup)
    reconcile()

    assert b"new life" in everything_stored()


@pytest.mark.parametrize("ledger", ["kept", "new"])
def test_a_later_restore_repeats_only_what_its_backup_lacks(
    api, alice, bob, seen, restore, reconcile, settings, tmp_path, ledger
):
    api.user("ann", key=new_key("acme")).say("first life")
    alice.say("evidence", conversation="c")
    bob.say("his secret")
    holds.place(owner_of("alice"), **BY)
    early = back_up()
    erasure.erase_tenant(tenant("acme"), **BY)
    api.user("ann", key=new_key("acme")).say("second life")
    holds.release(owner_of("alice"), **BY)
    holds.place(owner_of("alice"), **BY)
    ok(alice.http.delete("/conversations/c"))
    late = back_up()
    erasure.erase_user(owner_of("bob"), **BY)
    restore(early)
    reconcile()
    if ledger == "new":
        settings.AGENTHOST_LEDGER_URL = f"sqlite:///{tmp_path}/new"
        outbox.catch_up()

    for _ in range(2):
        restore(late)
        assert "1 facts" in reconcile()
        stored = everything_stored()
        assert b"second life" in stored and b"evidence" in stored and b"his secret" not in stored


@pytest.mark.parametrize("error", [db.DatabaseUnavailable, RuntimeError])
def test_no_tool_starts_while_the_ledger_cannot_be_told(alice, seen, monkeypatch, settings, error):
    asked = alice.say("pay 5", model="payer")
    settings.AGENTHOST_LEASE_SECONDS = 1

    async def fail(_):
        raise error

    monkeypatch.setattr(Gate, "catch_up", fail)

    assert (alice.say(decide(asked), after=asked)["error"]["cause"], seen.paid) == ("interrupted", [])


def test_the_deleted_output_of_a_turn_that_ran_during_the_backup_stays_deleted(alice, restore, reconcile):
    go_on = threading.Event()

    @agenthost.agent("slow", default=True)
    async def run(turn):
        yield "regretted"
        await asyncio.to_thread(go_on.wait, 30)

    started = alice.say(conversation="c", background=True)
    wait_until(lambda: b"regretted" in everything_stored())
    backup = back_up()
    alice.say(conversation="other", background=True)  # Its input takes the next row id.
    go_on.set()
    wait_until(lambda: not rows(Turn, lease_expires_at__isnull=False))
    ok(alice.http.delete(f"/conversations/c/items/{alice.wait(started)['output'][0]['id']}"))

    restore(backup)
    reconcile()

    assert b"regretted" not in everything_stored()


def test_altered_content_does_not_stop_a_replay(alice, seen, restore, reconcile):
    alice.say("regretted", conversation="c")
    said = rows(Item)[0]
    change(Item, {"body": b"\x01" + bytes(40)}, id=said.id)
    backup = back_up()
    ok(alice.http.delete(f"/conversations/c/items/{said.public_id}"))

    restore(backup)
    reconcile()

    assert alice.say(conversation="c")["status"] == "completed"


def test_a_run_that_is_cut_off_at_any_step_is_finished_by_the_next(
    api, alice, bob, seen, restore, reconcile, monkeypatch
):
    asked, waiting = alice.say("pay 5", model="payer"), alice.say("pay 6", model="payer")
    bob.say("his secret")
    backup = back_up()
    alice.say(decide(asked), after=asked)
    holds.place(owner_of("alice"), **BY)
    erasure.erase_user(owner_of("bob"), **BY)
    restore(backup)

    class Killed(BaseException):
        pass

    # Each run gets one statement further that writes, until one reaches the end.
    for allowed in range(1, 200):
        writes = iter(range(allowed))

        def kill(execute, statement, *rest, writes=writes):
            if (
                not statement.startswith(("SELECT", "SAVEPOINT", "RELEASE", "ROLLBACK", "BEGIN"))
                and next(writes, None) is None
            ):
                raise Killed
            return execute(statement, *rest)

        with suppress(Killed), connection.execute_wrapper(kill):
            command("reconcile")
            break
        assert outbox.catch_up().problem

    assert allowed > 5 and reconcile() == "The database has all that its ledger has.\n"
    assert [row.status for row in rows(Approval)] == ["approved", "pending"]
    assert b"his secret" not in everything_stored() and Erasure.objects.get().finished_at
    assert rows(EndUser)[0].held_since and text(alice.say(decide(waiting), after=waiting)) == "paid. "


@pytest.mark.parametrize("ledger", ["none", "lost"])
def test_with_no_ledger_every_open_approval_is_closed(
    alice, seen, restore, reconcile, settings, tmp_path, ledger
):
    settings.AGENTHOST_LEDGER_URL = "none"
    new_key("acme")
    asked = alice.say("pay 5", model="payer")
    backup = back_up()
    alice.say(decide(asked), after=asked)
    restore(backup)
    if ledger == "lost":  # The host is stopped meanwhile, or it would start to fill the new one.
        connection.cursor().execute(unfinished.statement("restore"))
        settings.AGENTHOST_LEDGER_URL = f"sqlite:///{tmp_path}/new"

    said = reconcile()

    assert "1 open approvals were closed" in said and "Not replayed: the erasures" in said
    assert alice.refusal(decide(asked), previous_response_id=asked["id"]) == (400, "approval_closed")
    alice.say("And now?", after=asked)
    assert (seen.paid, seen.turns[-1].outcomes[0].output[:15]) == ([5], "Outcome unknown")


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
