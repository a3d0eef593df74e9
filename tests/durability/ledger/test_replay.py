"""A restore undoes nothing that was promised: `reconcile` repeats it."""

import asyncio
import threading
from contextlib import suppress

import pytest
from django.db import connection

import agenthost
from agenthost.governance import audit_log, erasure, holds, policy, prices, roles
from agenthost.models import Erasure, Grant
from agenthost.runtime import queue
from sessions_app import unfinished
from sessions_app.ledger import outbox
from sessions_app.models import ApiKey, Approval, EndUser, Item, Session, Tenant, Turn
from sessions_app.stores import keys
from tests.durability.ledger.tables import back_up
from tests.governance.people import BY, command, owner_of, tenant
from tests.privacy.looking import delete_item_with
from tests.support.admin import account
from tests.support.client import decide, ok, text
from tests.support.database import change, everything_stored, new_key, rows
from tests.support.servers import wait_until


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
        roles.grant(account(name), "reviewer", None, actor="test")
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
    roles.revoke(Grant.objects.get(account__username="gone", role="administrator"), actor="test")
    roles.revoke(Grant.objects.get(account__username="lowered", role="reviewer"), actor="test")
    roles.grant(account("lowered"), "viewer", None, actor="test")
    policy.change(
        tenant(), {"retention_days": 365, "suspended_agents": ["payer"], "unstored": "keep"}, actor="test"
    )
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
    assert set(Grant.objects.values_list("account__username", "role")) == {
        ("gone", "reviewer"),
        ("lowered", "viewer"),
    }
    assert list(Tenant.objects.values_list("retention_days", "suspended_agents", "unstored")) == [
        (365, ["payer"], "keep")
    ]


def test_a_row_id_that_is_given_again_is_not_mistaken_for_its_first_owner(api, seen, restore, reconcile):
    new_key("acme")
    empty = back_up()
    restore(empty)  # Row ids then start over, however many earlier tests have used.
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


def test_changed_prices_stand(restore, reconcile):
    prices.set_price(tenant(), "gone", "1", "1", **BY)
    backup = back_up()
    prices.remove(tenant(), "gone", **BY)
    kept = prices.describe(prices.set_price(tenant(), "kept", "0.15", "0.6", "2025-03-01", **BY))

    restore(backup)
    reconcile()

    assert list(map(prices.describe, prices.of(tenant()))) == [kept]
