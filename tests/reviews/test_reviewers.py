"""A reviewer decides, and the host goes on."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from agenthost.agents import registry
from agenthost.governance import approvals, policy
from agenthost.governance.errors import Refused
from agenthost.runtime import expiry, pauses, queue
from sessions_app import clock, db
from sessions_app.models import Approval, AuditEntry, Tenant, Turn
from tests.replays.windows import user
from tests.support import agents
from tests.support.client import decide, items, ok, refusal, text
from tests.support.database import change, content, rows
from tests.support.reviews import (
    USED,
    WAITS,
    continued,
    decisions_logged,
    owner,
    refused,
    review,
    waiting,
)
from tests.support.servers import wait_until


def test_the_user_cannot_approve_or_go_on_and_a_reviewers_yes_pays_once(alice, payer):
    paused = alice.say("5", conversation="c")
    [asked] = items(paused, "mcp_approval_request")

    assert asked["needs_reviewer"] is True
    assert alice.refusal(decide(paused), conversation="c") == (403, "approval_needs_reviewer")
    assert alice.refusal("Any news?", conversation="c") == WAITS
    assert alice.refusal("Any news?", previous_response_id=paused["id"]) == WAITS
    assert alice.refusal([user("5"), *paused["output"], user("Any news?")]) == WAITS
    assert alice.get(f"/approvals/{asked['id']}")["status"] == "pending" and payer.paid == []

    review(asked["id"])

    assert text(continued(alice, asked["id"])) == "paid. " and payer.paid == [5]
    shown = alice.sdk.conversations.items.list("c", order="asc")
    assert [item.type for item in shown][2:] == ["mcp_approval_response", "mcp_call", "message"]
    assert refused(asked["id"]) == "approval_already_used"
    assert alice.refusal(decide(paused, False), conversation="c") == USED
    assert alice.say("Thanks", conversation="c")["status"] == "completed" and payer.paid == [5]


def test_the_audit_log_alone_tells_who_approved_what_and_when(alice, payer):
    alice.say("5")
    [row] = rows(Approval)
    approvals.read(approvals.find(Tenant.objects.get(), row.public_id), actor="operator:rita")
    review(row.public_id, reviewer="Rita Okafor")
    continued(alice, row.public_id)

    log = {entry.action: entry for entry in AuditEntry.objects.filter(action__startswith="approval.")}
    entry, [row] = log["approval.approved"], rows(Approval)
    assert set(log) == {f"approval.{step}" for step in ("requested", "read", "approved", "used")}
    assert (entry.actor, bytes(entry.reason), entry.subject) == ("operator:rita", b"Checked it", owner().id)
    assert entry.details == {
        "approval": row.public_id,
        "session": row.session_id,
        "turn": row.turn_id,
        "agent": "payer",
        "agent_version": "1",
        "tool": "pay",
        "decider": "reviewer",
        "reviewer": "Rita Okafor",
    }
    assert row.created_at < row.decided_at <= entry.at < row.decided_at + timedelta(seconds=10)


def test_it_runs_with_the_askers_claims_and_instructions_and_then_forgets_them(direct, api):
    payer = agents.payer(default=True, reviewed=["pay"], allow_user_instructions=True)
    direct.say("5", instructions="Be brief", metadata={"order": "7"})
    review(public_id := waiting()[0])

    response = continued(direct, public_id)

    asking, going_on = payer.turns
    assert asking.claims and going_on.claims == asking.claims and going_on.caller == asking.caller
    assert going_on.instructions == "Be brief" and response["metadata"] == {"order": "7"}
    assert content(rows(Approval)[0], "asker") == b""


@pytest.mark.parametrize("reviewed", [["pay"], []])
def test_an_operator_can_deny_any_approval_and_the_reason_stays_with_operators(alice, reviewed):
    payer = agents.payer(default=True, reviewed=reviewed)
    alice.say("5", conversation="c")
    [public_id] = waiting()
    assert reviewed or refused(public_id) == "approval_needs_user"

    review(public_id, False)

    assert text(continued(alice, public_id)) == "denied. " and payer.paid == []
    assert payer.turns[-1].approvals[0].reason == pauses.DENIED_BY_REVIEWER
    shown = json.dumps([alice.get("/conversations/c/items"), alice.get(f"/approvals/{public_id}")])
    assert "Checked it" not in shown and "rita" not in shown


def test_the_user_may_withdraw(alice, payer):
    paused = alice.say("5")
    [public_id] = waiting()

    assert text(alice.say(decide(paused, False), after=paused)) == "denied. "
    assert refused(public_id) == "approval_already_used" and payer.paid == []
    assert decisions_logged() == [("denied", "end user", "user")]


def test_a_tool_that_became_reviewed_after_it_paused_cannot_be_approved_by_its_user(alice):
    agents.payer(default=True)
    paused = alice.say("5")
    registry.agents["payer"].reviewed = frozenset(["pay"])

    assert alice.refusal(decide(paused)) == (403, "approval_needs_reviewer")


def test_another_user_or_tenant_cannot_find_it(alice, bob, payer):
    alice.say("5")
    policy.create_tenant("other", actor="test")

    assert refusal(bob.http.get(f"/approvals/{waiting()[0]}"))[0] == 404
    assert refused(waiting()[0], tenant="other") == "not_found"


@pytest.mark.parametrize("seed", range(6))
def test_of_a_yes_a_no_a_withdrawal_and_expiry_at_once_exactly_one_counts(alice, payer, seed):
    paused = alice.say("5", conversation="c")
    [public_id], asker = waiting(), owner()
    # Its time runs out during the race.
    Tenant.objects.update(approval_seconds=600)
    start = threading.Barrier(4)

    def by_reviewer(approve):
        try:
            return bool(review(public_id, approve))
        except Refused as error:
            assert error.code in ("approval_already_used", "approval_expired")
            return False

    def withdraw():
        reply = alice.post(decide(paused, False), conversation="c")
        assert reply.status_code == 200 or refusal(reply) in (USED, (400, "approval_expired"))
        return reply.status_code == 200

    def expire():
        change(Approval, {"created_at": clock.now() - timedelta(seconds=600 - seed * 0.02)})
        db.write_blocking(expiry.expire, asker)

    def race(work):
        start.wait()
        return work()

    racers = [lambda: by_reviewer(True), lambda: by_reviewer(False), withdraw, expire]
    with ThreadPoolExecutor(4) as pool:
        yes, no, withdrawn, _ = pool.map(race, racers)

    [(action, _, decider)] = decisions_logged()
    won = {("approved", "reviewer"): yes, ("denied", "reviewer"): no, ("denied", "user"): withdrawn}
    assert [outcome for outcome in won if won[outcome]] == (
        [] if action == "expired" else [(action, decider)]
    )
    if decider == "reviewer":
        continued(alice, public_id)
    assert payer.paid == [5] * yes and len(rows(Turn)) == 1 + (action != "expired")


def test_two_calls_are_decided_one_after_the_other(alice, payer):
    paused = alice.say("5 6")
    first, second = waiting()

    review(second)
    continued(alice, second)
    assert alice.refusal("And?", previous_response_id=paused["id"]) == WAITS
    review(first)
    last = continued(alice, first)
    alice.say("Thanks", after=paused)

    assert payer.paid == [6, 5]
    assert rows(Turn)[-1].parent_id == rows(Turn, response_id=last["id"])[0].id


def test_a_decision_waits_for_a_worker_and_so_does_the_user(alice, payer, no_worker):
    paused = alice.say("5", conversation="c")
    review(public_id := waiting()[0])

    assert alice.refusal("Well?", conversation="c") == (400, "approval_in_progress")
    assert alice.get(f"/approvals/{public_id}")["awaits_turn"] is True
    ok(alice.http.post("/conversations/c/items", json={"items": [user("A note")]}))
    no_worker()

    assert text(continued(alice, public_id)) == "paid. "
    assert "A note" in json.dumps(payer.turns[-1].history)
    alice.say("Thanks", after=paused)
    assert "paid. " in json.dumps(payer.turns[-1].history)


def test_a_user_may_go_on_without_a_yes_that_no_worker_takes(alice, payer, no_worker):
    alice.say("5", conversation="c")
    review(waiting()[0])
    change(Approval, {"due_at": clock.now() - timedelta(hours=2)})

    alice.say("Well?", conversation="c")

    assert payer.turns[-1].outcomes[0].output == pauses.NOT_RUN
    assert decisions_logged()[-1][0] == "not_run" and not rows(Approval, unused=True)


def test_a_turn_that_waits_too_long_in_the_queue_is_queued_anew(alice, payer, settings, monkeypatch):
    alice.say("5", conversation="c")
    with monkeypatch.context() as patched:
        patched.setattr(queue, "waiting", lambda *_: [])
        review(public_id := waiting()[0])
        wait_until(lambda: change(Turn, {"lease_expires_at": clock.now()}, status="queued"))
        wait_until(lambda: rows(Turn, status="failed"))

    assert text(continued(alice, public_id)) == "paid. " and payer.paid == [5]


SHUT_OUT = {
    "user": lambda tenant: policy.suspend_user(owner(), True, actor="test"),
    "tenant": lambda tenant: policy.suspend_tenant(tenant, True, actor="test"),
    "agent": lambda tenant: policy.suspend_agent(tenant, "payer", True, actor="test"),
    "policy": lambda tenant: policy.change(tenant, {"agents": ["other"]}, actor="test"),
}


@pytest.mark.parametrize("how", SHUT_OUT)
def test_nothing_runs_for_someone_who_has_been_shut_out(alice, payer, no_worker, how):
    alice.say("5 6")
    first, second = waiting()
    review(first)
    SHUT_OUT[how](Tenant.objects.get())
    assert refused(second) == "not_allowed"

    no_worker()

    wait_until(lambda: decisions_logged()[-1][0] == "not_run")
    assert payer.paid == [] and len(rows(Turn)) == 1 and waiting() == [second]


def test_the_agents_own_check_is_asked_again(alice):
    allowed = {"alice"}
    payer = agents.payer(default=True, reviewed=["pay"], allow=lambda who: who.user_id in allowed)
    alice.say("5", conversation="c")
    allowed.clear()

    review(waiting()[0])

    wait_until(lambda: decisions_logged()[-1][0] == "not_run")
    allowed.add("alice")
    alice.say("Well?", conversation="c")
    assert payer.paid == [] and payer.turns[-1].outcomes[0].output == pauses.NOT_RUN


def test_an_allow_that_fails_is_asked_again(alice):
    answers = [True, None, True, None]

    def allow(_):
        if answers and not answers.pop(0):
            raise ConnectionError
        return True

    payer = agents.payer(default=True, reviewed=["pay"], allow=allow)
    alice.say("5")

    review(waiting()[0])

    wait_until(lambda: len(rows(Turn, status="completed")) == 2)
    assert payer.paid == [5] and not answers


@pytest.mark.parametrize("how", ["suspension", "cancelling", "allow"])
def test_a_turn_that_is_stopped_in_the_queue_is_known_not_to_have_run(alice, monkeypatch, how):
    allowed = {"alice"}
    payer = agents.payer(default=True, reviewed=["pay"], allow=lambda who: who.user_id in allowed)
    alice.say("5")
    with monkeypatch.context() as patched:
        patched.setattr(queue, "waiting", lambda *_: [])
        review(waiting()[0])
        [queued] = wait_until(lambda: rows(Turn, status="queued"))
        if how == "suspension":
            policy.suspend_user(owner(), True, actor="test")
        elif how == "cancelling":
            ok(alice.http.post(f"/responses/{queued.response_id}/cancel"))
        else:
            allowed.clear()

    wait_until(lambda: decisions_logged()[-1][0] == "not_run")
    assert payer.paid == [] and rows(Approval)[0].not_run


@pytest.mark.parametrize("what", ["conversation", "message"])
def test_a_deletion_stops_a_yes_that_has_not_been_used(alice, payer, no_worker, what):
    alice.say("5", conversation="c")
    review(waiting()[0])
    first = alice.get("/conversations/c/items", order="asc")["data"][0]["id"]

    ok(alice.http.delete("/conversations/c" + (f"/items/{first}" if what == "message" else "")))

    assert decisions_logged()[-1][0] == "not_run" and not rows(Approval, unused=True)
