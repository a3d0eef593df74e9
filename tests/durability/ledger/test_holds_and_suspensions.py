from agenthost.governance import erased_users, holds, policy
from agenthost.governance.erasure import erase_user
from sessions_app.models import EndUser
from tests.durability.ledger.tables import back_up
from tests.governance.people import BY, owner_of, tenant
from tests.support.database import rows


def test_a_restore_keeps_each_hold_that_was_not_released(alice, seen, restore, reconcile):
    alice.say()
    old = holds.place(owner := owner_of("alice"), actor="operator:ann", reason="Case 1")
    backup = back_up()
    passing, new = (holds.place(owner, actor="operator:bea", reason=f"Case {n}") for n in (2, 3))
    newest = holds.place(owner, actor="operator:cy", reason="Case 4")
    holds.release(owner, hold=passing.id, **BY)

    restore(backup)
    reconcile()

    kept = holds.in_place(rows(EndUser)[0])
    assert [(one.id, one.actor, one.placed_at) for one in kept] == [
        (one.id, one.actor, one.placed_at) for one in (old, new, newest)
    ]


def test_a_restore_keeps_an_erased_users_suspension_unless_it_was_lifted(
    alice, bob, seen, restore, reconcile
):
    alice.say(), bob.say()
    backup = back_up()
    for name in ("alice", "bob"):
        policy.suspend_user(owner_of(name), True, **BY)
        erase_user(owner_of(name), **BY)
    erased_users.unsuspend(tenant(), "bob", **BY)

    restore(backup)
    reconcile()

    assert (alice.refusal(), bob.say()["status"]) == ((403, "user_suspended"), "completed")
