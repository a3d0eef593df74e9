"""Approvals that nobody decides: they expire, or the host closes them."""

import pytest

from agenthost.governance import approvals, erasure, policy
from agenthost.runtime import expiry, pauses
from sessions_app.models import Approval, AuditEntry, Session, Tenant
from sessions_app.scopes import across_users
from tests.support import agents
from tests.support.client import decide, ok
from tests.support.database import content, everything_stored, rows
from tests.support.reviews import decisions_logged, make_overdue, owner, refused, waiting
from tests.support.servers import wait_until

CLOSURES = {
    "message": (lambda alice: alice.say("Never mind", conversation="c"), "superseded"),
    "deletion": (lambda alice: ok(alice.http.delete("/conversations/c")), "abandoned"),
    "erasure": (lambda _: erasure.erase_user(owner(), actor="test", reason="Asked"), "abandoned"),
    "erasure of the session": (
        lambda _: erasure.erase_session(owner(), rows(Session)[0].id, actor="test", reason="Asked"),
        "abandoned",
    ),
    "erasure of the tenant": (
        lambda _: erasure.erase_tenant(Tenant.objects.get(), actor="test", reason="Asked"),
        "abandoned",
    ),
}


@pytest.mark.parametrize("how", CLOSURES)
def test_a_closure_by_the_host_is_not_logged_as_the_users_denial(alice, how):
    agents.payer(default=True)
    alice.say("5", conversation="c")
    close, action = CLOSURES[how]

    close(alice)

    assert decisions_logged() == [(action, "system", how.split()[0])]
    assert AuditEntry.objects.get(action=f"approval.{action}").details["tool"] == "pay"
    assert not any(content(row, "asker") for row in rows(Approval))


@pytest.mark.parametrize("reviewed", [["pay"], []])
def test_an_old_approval_cannot_be_approved_even_before_it_is_closed(alice, reviewed, monkeypatch):
    monkeypatch.setattr(expiry, "_owners_with_overdue", set)
    payer = agents.payer(default=True, reviewed=reviewed)
    paused = [alice.say("5", conversation=name) for name in "cd"]
    first, second = waiting()
    make_overdue()

    assert alice.refusal(decide(paused[0]), conversation="c") == (400, "approval_expired")
    assert alice.get(f"/approvals/{first}")["status"] == "expired"
    assert not any(one["pending_approvals"] for one in alice.get("/conversations")["data"])
    with across_users():
        assert not approvals.waiting()
    assert refused(second) == "approval_expired"
    alice.say("Hello?", conversation="c")

    assert decisions_logged() == [("expired", "system", "expiry")] * 2
    assert payer.paid == [] and payer.turns[-1].outcomes[0].output == pauses.EXPIRED


def test_the_host_closes_old_approvals_by_itself_and_leaves_the_rest(alice, payer):
    paused = alice.say("5")
    make_overdue()
    alice.say("6")
    young = waiting()[-1]

    wait_until(decisions_logged)

    assert decisions_logged() == [("expired", "system", "expiry")] and waiting() == [young]
    assert alice.refusal(decide(paused, False)) == (400, "approval_expired")
    Tenant.objects.update(approval_seconds=policy.MAX_LIMIT)
    with across_users():
        assert [approvals.describe(row)["id"] for row in approvals.waiting()] == [young]


def test_an_erasure_leaves_no_claims(direct, payer):
    direct.say("5")
    assert b"claims" in everything_stored()

    erasure.erase_user(owner(), actor="test", reason="Asked")

    assert b"claims" not in everything_stored()
