from datetime import timedelta

import pytest
from django.core.management import CommandError
from django.db.models import F

from agenthost.governance import audit_log, erasure, holds, policy, pruning
from agenthost.governance.errors import Refused
from agenthost.protocol.errors import ApiError
from agenthost.resources import responses
from checkpoints_app.models import PruneRun
from sessions_app.models import AuditEntry, EndUser, Session, Turn
from sessions_app.scopes import atomic
from tests.governance.people import BY, command, tenant
from tests.quick.turns import end, say, start
from tests.support.database import change, prune_now, rows

pytestmark = pytest.mark.usefixtures("db")


def users():
    return [user.user_id for user in rows(EndUser)]


def idle_sessions(count):
    policy.change(tenant(), {"retention_days": 1}, actor="test")
    for number in range(count):
        say(conversation=f"c{number}")
    change(Session, {"active_at": F("active_at") - timedelta(days=2)})


def cut_off(user):
    """An erasure that has only begun."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(erasure, "_steps", lambda *_: iter(()))
        return erasure.erase_user(say(user).owner, **BY)


def test_an_erasure_counts_what_it_took_and_spares_the_others():
    alice, _ = say("alice").owner, say("bob")

    receipt = erasure.erase_user(alice, **BY)

    assert receipt.deleted == {"end_user": 1, "session": 1, "turn": 1, "item": 2, "user_usage": 1}
    assert (users(), len(rows(Turn)), audit_log.verify().problem) == (["bob"], 1, "")


def test_a_hold_refuses_an_erasure_until_its_release():
    alice = say().owner
    holds.place(alice, **BY)
    with pytest.raises(Refused, match="legal hold"):
        erasure.erase_user(alice, **BY)

    holds.release(alice, **BY)

    assert erasure.erase_user(alice, **BY).destroyed_at


def test_a_suspension_cancels_running_turns_and_refuses_new_ones():
    policy.suspend_user(start().owner, True, **BY)

    with pytest.raises(ApiError, match="suspended"):
        start()
    assert [turn.status for turn in rows(Turn)] == ["cancelled"]


@pytest.mark.parametrize(
    "values", [{"retention_days": 0}, {"retention_days": "5"}, {"suspended": 1}, {"nope": 1}]
)
def test_a_bad_policy_changes_nothing(values):
    with pytest.raises(Refused):
        policy.change(tenant(), {"turns_per_minute": 5, **values}, actor="test")

    assert tenant().turns_per_minute is None


def test_a_deletion_goes_back_past_turns_whose_state_has_expired():
    policy.change(tenant(), {"resumable_turns": 1}, actor="test")
    _, last = (end(start(conversation="c"), state=b'{"n": 1}') for _ in range(2))
    prune_now()
    with atomic():
        responses.delete(last.identity, last.turn.response_id)

    after = start(conversation="c")

    assert (after.state, after.rewind.missed) == ({}, 2), "The agent is given the whole history again."


def test_an_altered_audit_entry_is_found():
    holds.place(say().owner, **BY)
    AuditEntry._base_manager.update(actor="someone else")

    assert audit_log.verify().problem == "Entry 1 was altered."


@pytest.mark.parametrize(("turns", "is_long"), [(3, False), (erasure.STEPS_AT_ONCE + 1, True)])
def test_only_a_long_erasure_is_left_for_later(settings, turns, is_long):
    settings.AGENTHOST_BATCH_SIZE, handed_over = 10, []
    [owner] = {say(conversation="c").owner for _ in range(turns)}

    receipt = erasure.erase_user(owner, **BY, later=handed_over.append)

    assert (handed_over, receipt.destroyed_at is None) == ([receipt.id] if is_long else [], is_long)
    erasure.resume(id=receipt.id)
    assert users() == []


def test_one_failing_erasure_stops_neither_the_others_nor_the_prune(monkeypatch):
    idle_sessions(2)
    broken, destroy = cut_off("broken"), erasure._destroy
    cut_off("other")
    monkeypatch.setattr(
        erasure, "_destroy", lambda one, owner: 1 / 0 if one.id == broken.id else destroy(one, owner)
    )

    with pytest.raises(CommandError, match="1 of its batches failed"):
        command("prune")

    [run] = PruneRun.objects.all()
    assert (users(), run.sessions_expired, run.failures, bool(run.finished_at)) == (
        ["alice", "broken"],
        2,
        1,
        True,
    )


def test_a_scheduled_run_ends_with_its_last_batch_in_any_order_and_counts_nothing_twice(settings):
    settings.AGENTHOST_BATCH_SIZE = 80
    idle_sessions(5)
    run, batches = pruning.start_scheduled()
    assert len(batches) == 3 and pruning.start_scheduled() is None, "The first is still under way."

    for batch in reversed(batches):
        assert not PruneRun.objects.get().finished_at
        for _ in range(2):
            pruning.do_batch(run.id, *batch)
        pruning.end_batch(run.id, failed=False)

    run.refresh_from_db()
    assert (run.sessions_expired, bool(run.finished_at), rows(Session)) == (5, True, [])
    assert [entry.details["sessions_expired"] for entry in rows(AuditEntry, action="prune")] == [5]


def test_the_batches_of_a_run_that_stalled_are_listed_again():
    idle_sessions(1)
    _, lost = pruning.start_scheduled()
    PruneRun.objects.update(active_at=F("active_at") - timedelta(hours=1))

    assert pruning.start_scheduled()[1] == lost


@pytest.mark.parametrize("kind", ["expire_sessions", "purge_sessions"])
def test_a_late_batch_spares_what_is_not_due(kind):
    idle_sessions(1)
    run, [batch] = pruning.start_scheduled()
    say(conversation="c0")

    pruning.do_batch(run.id, kind, batch.ids)

    assert (len(rows(Turn)), PruneRun.objects.get().bytes_freed) == (2, 0)
