"""Small sessions of several users are pruned in one transaction, by the same rules as any other."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

import agenthost
from agenthost.governance import holds, pruning
from checkpoints_app.models import Checkpoint
from sessions_app import clock
from sessions_app.models import EndUser, Session, Tenant
from sessions_app.scopes import transaction_of
from sessions_app.stores import owners
from tests.support.client import ok, text
from tests.support.database import change, new_key, prune_now, rows
from tests.support.servers import wait_until


@pytest.fixture(autouse=True)
def stepper():
    @agenthost.agent("stepper", default=True)
    async def run(turn):
        start = await turn.checkpoints.latest() or 0
        for step in range(int(turn.text)):
            await turn.checkpoints.save(start + step + 1)
        yield str(start)


def owner(name):
    return rows(EndUser, user_id=name)[0].as_owner()


def left(name):
    return [row.position for row in rows(Checkpoint, end_user__user_id=name)]


def test_the_statements_do_not_grow_with_the_sessions_of_a_batch(api):
    def statements_for(users):
        for number in range(users):
            api.user(f"user-{users}-{number}").say("3")
        with CaptureQueriesContext(connection) as queries:
            assert prune_now().checkpoints_deleted == 2 * users
        return len([one for one in queries if "checkpoints_app_checkpoint" in one["sql"]])

    assert statements_for(12) == statements_for(1) == 2
    assert rows(Session, changed_at__isnull=False) == []


def test_each_session_keeps_to_its_own_hold_policy_and_grace(api, settings):
    settings.AGENTHOST_BATCH_SIZE, settings.AGENTHOST_BATCH_PAUSE_SECONDS = 400, 0
    callers = {name: api.user(name) for name in ("plain", "held", "young", "large", "deleting")}
    callers["strict"] = api.user("strict", key=new_key("strict"))
    Tenant.objects.filter(name="strict").update(resumable_turns=1)
    firsts = {name: caller.say("60" if name == "large" else "2") for name, caller in callers.items()}
    lasts = {name: caller.say("2", after=firsts[name]) for name, caller in callers.items()}
    holds.place(owner("held"), actor="test", reason="A case")
    ok(callers["deleting"].http.delete(f"/responses/{lasts['deleting']['id']}"))
    then = clock.now() - timedelta(days=1)
    change(Session, {"changed_at": then})
    change(Checkpoint, {"created_at": then})
    change(Checkpoint, {"created_at": clock.now()}, end_user_id=owner("young").id, position=3)

    run = pruning.prune()

    kept = {"plain": [2, 4], "held": [1, 2, 3, 4], "young": [2, 3, 4], "large": [60, 62]}
    assert {name: left(name) for name in callers} == kept | {"deleting": [2], "strict": [4]}
    assert dict(run.removals.values_list("tenant__name", "count")) == {"default": 64, "strict": 3}
    assert [row.end_user_id for row in rows(Session, changed_at__isnull=False)] == [owner("young").id]
    assert (
        callers["strict"].refusal("0", previous_response_id=firsts["strict"]["id"])[1] == "checkpoint_expired"
    )
    assert text(callers["plain"].say("0", after=firsts["plain"])) == "2"


@pytest.mark.postgresql_only
def test_a_locked_user_delays_nobody_else_and_their_new_hold_counts(api, alice, bob):
    def prune():
        try:
            return prune_now()
        finally:
            connection.close()

    def left_of_bob():
        return pool.submit(lambda: (left("bob"), connection.close())[0]).result()

    _, bobs = alice.say("3"), bob.say("3")
    locked = owner("alice")
    with ThreadPoolExecutor() as pool:
        with transaction_of(locked):
            owners.lock(locked)
            run = pool.submit(prune)
            wait_until(lambda: left_of_bob() == [3])
            assert text(bob.say("0", after=bobs)) == "3"
            EndUser.objects.of(locked).update(held_since=clock.now())
        assert (run.result().checkpoints_deleted, left("alice")) == (2, [1, 2, 3])
