"""No way of ending a turn gets round a quota, and no turn outlives its user's suspension or erasure."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import pytest

import agenthost
from agenthost.governance import erasure, policy
from agenthost.runtime.supervisor import supervisor
from checkpoints_app.models import Checkpoint
from sessions_app.models import DailyUsage, EndUser, Memory, Session, Tenant, Turn, UserUsage
from sessions_app.scopes import across_users
from tests.support.client import events, ok, text
from tests.support.database import change, everything_stored, new_key, rows
from tests.support.servers import wait_until

WHO = {"actor": "test", "reason": "Asked."}


@pytest.fixture
def spender(api):
    """Uses 110 tokens and waits. Once let go, or cancelled, it tries to store something in each way."""
    seen = SimpleNamespace(go=threading.Event(), started=[], cancelled=[], done=[])

    async def run(turn):
        yield agenthost.Usage(100, 10)
        seen.started.append(turn.text)
        try:
            while turn.text != "quick" and not seen.go.is_set():
                await asyncio.sleep(0.01)
        except asyncio.CancelledError:
            seen.cancelled.append(turn.text)
        late = f"late words of {turn.text}"
        try:
            with suppress(Exception):
                await turn.memory.put("late", late)
            with suppress(Exception):
                await turn.checkpoints.save(late, label=late)
        finally:
            seen.done.append(turn.text)
        turn.state["late"] = late
        yield late

    agenthost.register("spender", run, default=True)
    agenthost.register("other", run)
    yield seen
    seen.go.set()


@pytest.fixture
def pool(spender):
    with ThreadPoolExecutor() as started:
        yield started
        spender.go.set()


def settle(api):
    """Wait until every run has ended and has counted what it used."""

    async def idle():
        return not supervisor()._tasks

    wait_until(lambda: api.call(idle()), what="the runs to end")


def counted(model=DailyUsage):
    return sum(row.input_tokens + row.output_tokens for row in rows(model))


def owner_of(name):
    with across_users():
        return EndUser.objects.select_related("tenant").get(user_id=name).as_owner()


@pytest.mark.parametrize(
    ("fields", "method", "path"),
    [
        ({}, "DELETE", "/responses/{id}"),
        ({"conversation": "c"}, "DELETE", "/responses/{id}"),
        ({"conversation": "c"}, "DELETE", "/conversations/c"),
        ({"conversation": "c", "store": False}, "DELETE", "/conversations/c"),
        ({"background": True}, "POST", "/responses/{id}/cancel"),
        ({"background": True}, "DELETE", "/responses/{id}"),
    ],
)
def test_the_tokens_of_a_turn_that_its_caller_ends_count(
    api, alice, bob, spender, pool, fields, method, path
):
    change(Tenant, {"user_tokens_per_day": 100})
    reply = pool.submit(alice.post, "slow", **fields)
    wait_until(lambda: spender.started)
    ok(alice.http.request(method, path.format(id=rows(Turn)[0].response_id)))
    reply.result()
    settle(api)

    assert spender.cancelled == ["slow"]
    assert counted() == counted(UserUsage) == 110
    assert alice.refusal("quick")[0] == 429
    assert bob.say("quick")["status"] == "completed"


def test_tokens_count_once_when_the_agent_finishes_just_after_the_cancellation(api, alice, spender):
    response = alice.say("slow", background=True)
    wait_until(lambda: spender.started)
    for _ in range(2):
        ok(alice.http.post(f"/responses/{response['id']}/cancel"))
        spender.go.set()
        settle(api)
    assert counted() == 110
    assert [(turn.status, turn.input_tokens, turn.output_tokens) for turn in rows(Turn)] == [
        ("cancelled", 100, 10)
    ]
    assert sum(row.turns for row in rows(DailyUsage)) == 1


def test_the_tokens_of_a_stream_that_its_caller_leaves_count(api, alice, spender):
    with alice.http.stream("POST", "/responses", json={"input": "slow", "stream": True}):
        wait_until(lambda: spender.started)
    settle(api)
    assert counted() == counted(UserUsage) == 110


def tenant():
    return Tenant.objects.get(name="ours")


ENDINGS = {
    "user suspended": lambda: policy.suspend_user(owner_of("ann"), True, **WHO),
    "tenant suspended": lambda: policy.change(tenant(), {"suspended": True}, **WHO),
    "agent suspended": lambda: policy.change(tenant(), {"suspended_agents": ["spender"]}, **WHO),
    "user erased": lambda: erasure.erase_user(owner_of("ann"), **WHO),
    "tenant erased": lambda: erasure.erase_tenant(tenant(), **WHO),
    "sessions erased": lambda: [
        erasure.erase_session(owner_of("ann"), session.id, **WHO)
        for session in rows(Session, end_user__user_id="ann")[::-1]
    ],
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_queued_and_running_turns_end_and_store_nothing_more(api, spender, pool, settings, ending):
    settings.AGENTHOST_WORKER_USER_TURNS = 1
    key = new_key("ours")
    ann, ben = api.user("ann", key=key), api.user("ben", key=new_key("theirs") if "tenant" in ending else key)
    plain, streamed = pool.submit(ann.say, "ann plain"), pool.submit(ann.post, "ann streamed", stream=True)
    bystander = pool.submit(ben.say, "ben", model="other")
    ann.say("ann background", background=True)
    wait_until(lambda: len(spender.started) == 4)
    assert ann.say("ann queued", background=True)["status"] == "queued"

    ENDINGS[ending]()
    # Already, and not once a worker or the run notices.
    assert {turn.status for turn in rows(Turn, end_user__user_id="ann")} <= {"cancelled"}
    wait_until(lambda: len(spender.done) == 3)
    assert sorted(spender.cancelled) == ["ann background", "ann plain", "ann streamed"]
    assert plain.result()["status"] == "cancelled"
    assert list(events(streamed.result().text.split("\n")))[-1]["response"]["status"] == "cancelled"

    spender.go.set()
    assert text(bystander.result()) == "late words of ben"
    settle(api)
    assert "ann queued" not in spender.started
    assert b"late words of ann" not in everything_stored()
    assert {row.end_user_id for row in rows(Memory) + rows(Checkpoint)} == {owner_of("ben").id}
    # An erased tenant's usage goes with it, and must not spring up again.
    assert counted() == (110 if ending == "tenant erased" else 440)


@pytest.mark.parametrize("ending", ["user suspended", "user erased"])
def test_a_run_that_has_not_yet_heard_of_its_end_stores_nothing(api, spender, pool, monkeypatch, ending):
    async def deafen():
        monkeypatch.setattr(supervisor(), "_stop_lost", lambda lost: None)

    api.call(deafen())
    reply = pool.submit(api.user("ann").say, "ann")
    wait_until(lambda: spender.started)
    ENDINGS[ending]()
    spender.go.set()

    assert reply.result()["status"] == "cancelled"
    assert (spender.cancelled, spender.done) == ([], ["ann"])
    assert b"late words" not in everything_stored()
    assert rows(Memory) == rows(Checkpoint) == []


@pytest.mark.sqlite_only
def test_a_worker_does_not_start_a_turn_that_the_suspension_missed(api, alice, spender, settings):
    """As when the operator's process dies between suspending a tenant and cancelling its turns."""
    settings.AGENTHOST_WORKER_USER_TURNS = 1
    alice.say("first", background=True)
    wait_until(lambda: spender.started)
    queued = alice.say("second", background=True)
    change(Tenant, {"suspended": True})
    spender.go.set()
    wait_until(lambda: rows(Turn, response_id=queued["id"])[0].ended)
    assert (rows(Turn)[-1].status, spender.started) == ("cancelled", ["first"])
