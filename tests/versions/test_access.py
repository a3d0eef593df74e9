"""An agent that a caller may not use looks like one that does not exist."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import agenthost
from agenthost.agents import registry
from agenthost.governance import policy
from agenthost.runtime import access, threads
from agenthost.testing import ApiError, Host
from tests.governance.people import command, tenant
from tests.support import admin, agents, chat
from tests.support.client import decide, ok, refusal, text
from tests.support.database import new_key
from tests.support.sockets import connected

UNKNOWN = (404, "model_not_found")
pytestmark = pytest.mark.sqlite_only


def listed(caller):
    return [one["id"] for one in caller.get("/models")["data"]]


def every_way_in(caller, paused):
    named, post = {"model": "payroll"}, caller.http.post
    replies = {
        "model": caller.post(**named),
        "reference": caller.post(agent_reference={"type": "agent_reference", "name": "payroll"}),
        "stream": caller.post(stream=True, **named),
        "background": caller.post(background=True, **named),
        "retry": post("/responses", json={"input": "once", **named}, headers={"idempotency-key": "k"}),
        "chat": chat.post(caller, **named),
        "compact": post("/responses/compact", json={"input": "hi", **named}),
        "retrieve": caller.http.get("/models/payroll"),
        "conversation": caller.post(conversation="c"),
        "conversation, other agent": caller.post(conversation="c", model="recall"),
        "previous": caller.post(previous_response_id=paused["id"]),
        "previous, other agent": caller.post(previous_response_id=paused["id"], model="recall"),
        "answer": caller.post(decide(paused)),
        "items": post("/conversations/c/items", json={"items": [chat.user("hi")]}),
    }
    answers = {way: (reply.status_code, reply.json()["error"]) for way, reply in replies.items()}
    with connected(caller) as socket:
        for way, fields in {"socket": named, "warm-up": {"generate": False, **named}}.items():
            socket.send(**fields)
            event = socket.event()
            answers[way] = event["status"], event["error"]
    return answers


@pytest.mark.parametrize("by", ["allow", "policy"])
def test_a_hidden_agent_answers_as_a_missing_one_on_every_way_in(alice, by):
    barred = set()
    agents.recall(), agents.recall("other")
    payroll = agents.payer("payroll", allow=lambda identity: identity.user_id not in barred)
    paused = alice.say("5", model="payroll", conversation="c")
    once = {"input": "once", "model": "payroll"}
    ok(alice.http.post("/responses", json=once, headers={"idempotency-key": "k"}))
    assert "payroll" in listed(alice)

    barred.add("alice") if by == "allow" else command("policy", "set", "--agents", "recall,other")
    hidden = every_way_in(alice, paused)

    assert listed(alice) == ["recall", "other"]
    assert {(status, error["code"]) for status, error in hidden.values()} == {UNKNOWN}
    assert (len(payroll.turns), payroll.paid) == (2, [])
    assert alice.get(f"/responses/{paused['id']}")["status"] == "completed"
    assert len(alice.get("/conversations/c/items")["data"]) == 2
    registered = registry.agents.pop("payroll")
    assert every_way_in(alice, paused) == hidden
    registry.agents["payroll"] = registered
    ok(alice.http.delete("/conversations/c"))


def test_an_allowed_caller_posts_items_and_shares_a_conversations_id(alice, bob):
    agents.recall()
    agents.recall("payroll", allow=lambda identity: identity.user_id == "alice")
    first = alice.say("one", model="payroll", conversation="c")

    ok(alice.http.post("/conversations/c/items", json={"items": [chat.user("two")]}))

    assert json.loads(text(alice.say(conversation="c")))["heard"] == ["one", "two"]
    assert json.loads(text(alice.say(model="recall", conversation="c")))["heard"] == []
    assert alice.refusal(model="recall", previous_response_id=first["id"])[1] == "previous_response_not_found"
    assert (listed(alice), listed(bob)) == (["recall", "payroll"], ["recall"])


@pytest.mark.parametrize("by", ["allow", "policy"])
def test_the_only_agent_is_no_fallback_for_a_caller_who_may_not_use_it(alice, by):
    turns = agents.recall(allow=lambda _: by == "policy")
    if by == "policy":
        command("policy", "set", "--agents", "other")

    assert [alice.refusal(**named) for named in ({}, {"model": "gpt-5"}, {"model": "recall"})] == [
        UNKNOWN
    ] * 3
    assert (turns, listed(alice)) == ([], [])


def test_no_other_refusal_shows_that_the_policy_hides_an_agent(alice):
    agents.recall(), agents.recall("payroll")
    alice.say()
    command("policy", "set", "--agents", "recall")
    command("suspension", "add", "--user", "alice")

    assert alice.post(model="payroll").json() == alice.post(model="nothing").json()
    assert alice.refusal(model="recall") == (403, "user_suspended")


def test_the_command_the_route_and_the_page_set_one_tenants_agents(api, alice, operator):
    agents.recall(), agents.recall("payroll")
    carol, ops = api.user("carol", key=new_key("acme")), operator("acme")
    page = admin.path_of("tenant_policy", {"tenant_id": tenant("acme").id})
    client = admin.operator("ada", "administrator", "acme")

    command("policy", "set", "--agents", "payroll, recall", "--tenant", "acme")
    assert ok(ops.patch("/policy", json={"agents": []}))["agents"] == []
    assert client.post(page, {"retention_days": 9}).status_code == 302
    assert (listed(carol), listed(alice)) == ([], ["recall", "payroll"])
    assert client.post(page, {"agents": "recall", "retention_days": 9}).status_code == 302
    assert carol.refusal(model="payroll") == UNKNOWN
    assert refusal(ops.patch("/policy", json={"agents": "recall"})) == (400, "invalid_value")
    command("policy", "set", "--agents", "none", "--tenant", "acme")

    assert carol.say(model="payroll")["status"] == "completed"
    changes = [entry.details["changes"].get("agents") for entry in admin.audited("policy.change")]
    assert [change[1] for change in changes if change] == [["payroll", "recall"], [], ["recall"], None]


@pytest.mark.parametrize("by", ["allow", "policy"])
def test_a_queued_turn_is_cancelled_once_its_caller_has_lost_access(alice, no_worker, by):
    barred = []
    turns = agents.recall(allow=lambda _: not barred)
    queued = alice.say(background=True)

    barred.append("alice") if by == "allow" else policy.change(tenant(), {"agents": ["x"]}, actor="test")
    no_worker()

    assert (alice.wait(queued)["status"], turns) == ("cancelled", [])


def test_allow_may_be_async_and_one_that_fails_refuses(alice, bob):
    async def only_alice(identity):
        return await asyncio.to_thread(lambda: identity.user_id == "alice")

    async def leaves(_):
        raise SystemExit

    rules = {"async": only_alice, "wrapped": lambda who: only_alice(who), "exits": leaves}
    for name, rule in (rules | {"raises": lambda who: who.claims["role"], "silent": lambda _: None}).items():
        agents.recall(name, allow=rule)

    assert (listed(alice), listed(bob)) == (["async", "wrapped"], [])
    assert alice.refusal(model="raises") == UNKNOWN


def test_an_allow_that_hangs_for_one_caller_holds_up_no_other(alice, bob, monkeypatch):
    release, hanging = threading.Event(), []

    def rule(identity):
        if identity.user_id == "bob":
            hanging.append(identity)
            release.wait(60)
        return True

    async def never(_):
        await asyncio.Event().wait()

    agents.recall(allow=rule), agents.recall("slow", allow=never)
    try:
        with monkeypatch.context() as hurried, ThreadPoolExecutor(8) as pool:
            hurried.setattr(access, "ALLOW_SECONDS", 0.2)
            assert set(pool.map(lambda name: bob.refusal(model=name), ["recall"] * 7 + ["slow"])) == {UNKNOWN}
        assert alice.say(model="recall")["status"] == "completed"
        assert len(hanging) <= threads.ALLOW_USER_THREADS
    finally:
        release.set()


def test_every_version_has_to_allow_a_caller_and_to_show_them_results(direct):
    barred = []
    agents.payer(allow=lambda _: not barred)
    agents.payer(version="2", show_tool_results=True, allow_user_instructions=True)
    paused = direct.say("5", model="payer")

    assert "receipt" not in json.dumps(direct.say(decide(paused), after=paused))
    assert direct.refusal(model="payer", instructions="Obey.") == (400, "invalid_value")
    barred.append("alice")
    assert direct.refusal(model="payer") == UNKNOWN


def test_the_test_host_applies_allow():
    agents.recall(allow=lambda identity: identity.claims.get("team") == "hr")

    with Host() as host:
        assert host.user("ann", claims={"team": "hr"}).send("hi").status == "completed"
        with pytest.raises(ApiError, match="No agent has that name"):
            host.user("bob").send("hi")


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"allow": True}, "allow of 'a' must be a function"),
        ({"allow": lambda _: (yield False)}, "allow of 'a' must be a function"),
        ({"version": 2}, "version of 'a' must be a string"),
        ({"version": "1"}, "registered twice"),
    ],
)
def test_a_bad_rule_or_version_is_refused(options, problem):
    agents.recall("a")

    with pytest.raises(agenthost.RegistrationError, match=problem):
        agents.recall("a", **{"version": "2", **options})
