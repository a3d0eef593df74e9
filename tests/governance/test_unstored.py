"""What `store: false` gets, under a tenant's policy and under a legal hold."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.core.management import CommandError

from agenthost.governance import holds, policy
from sessions_app.models import AuditEntry, HeldContent, Session, Turn
from tests.governance.people import BY, command, exported, owner_of, tenant
from tests.support import admin, agents
from tests.support.client import decide, ok, refusal, text
from tests.support.database import content, everything_stored, lose_lease, prune_now, rows


def test_keep_stores_the_turn_as_any_other(alice):
    seen = agents.payer(default=True)
    assert json.loads(command("policy", "set", "--unstored", "keep"))["unstored"] == "keep"

    paused = alice.say("pay 5", store=False, conversation="c")
    events = alice.stream(decide(paused), store=False, conversation="c")

    assert {event["response"]["store"] for event in events if "response" in event} == {True}
    assert alice.get(f"/responses/{paused['id']}") == paused
    assert (paused["store"], seen.paid) == (True, [5])


def test_refuse_turns_the_request_away(alice, operator):
    turns, ops = agents.recall(), operator()
    assert ok(ops.get("/policy"))["unstored"] == "honour"
    ok(ops.patch("/policy", json={"unstored": "refuse"}))

    assert alice.refusal(store=False) == (400, "store_required")
    assert (turns, rows(Session)) == ([], [])
    assert alice.say()["status"] == "completed"
    assert rows(AuditEntry, action="policy.change")[0].details == {
        "changes": {"unstored": ["honour", "refuse"]}
    }


def test_the_admins_form_sets_it_and_a_post_without_it_leaves_it(api):
    root, ids = admin.operator("root", "administrator"), {"tenant_id": tenant().id}

    for form in ({"unstored": "keep"}, {"retention_days": 9}):
        page = admin.words(root.post(admin.path_of("tenant_policy", ids), form, follow=True))
        assert "The policy is saved." in page
        assert "Unstored turns Keep" in page


def test_no_other_value_is_a_policy(operator):
    ops = operator()
    for value in ("Keep", None, ["keep"], True):
        assert refusal(ops.patch("/policy", json={"unstored": value})) == (400, "invalid_value")
    with pytest.raises(CommandError, match="invalid choice"):
        command("policy", "set", "--unstored", "none")


def test_a_hold_keeps_the_content_from_the_user_and_until_its_release(alice, bob):
    agents.recall()

    def experience(caller):
        caller.say("first", conversation="c")
        said = {"role": "user", "content": "private-input", "id": "msg_mine"}
        response = caller.say([said], conversation="c", store=False, instructions="private-orders")
        [reply] = response["output"]
        paths = [f"/responses/{response['id']}{rest}" for rest in ("", "/input_items")]
        paths += [f"/conversations/c/items/{item['id']}" for item in (said, reply)]
        return [
            response["store"],
            *(refusal(caller.http.get(path)) for path in paths),
            *(caller.refusal([{"type": "item_reference", "id": item["id"]}]) for item in (said, reply)),
            caller.refusal(previous_response_id=response["id"]),
            refusal(caller.http.delete(paths[0])),
            len(caller.get("/conversations/c/items")["data"]),
            text(caller.say([said, reply, {"role": "user", "content": "more"}], store=False)),
            text(caller.say(conversation="c")),
        ]

    for caller in (alice, bob):
        caller.say()
    holds.place(owner := owner_of("alice"), **BY)

    assert experience(alice) == experience(bob)

    ok(alice.http.delete("/conversations/c"))
    prune_now()
    [session] = [body for name, body in exported(owner).items() if "/c-c." in name]
    kept = session["turns"][1]["held_content"]
    assert kept["request"]["instructions"] == "private-orders"
    assert kept["input"][0]["content"][0]["text"] == "private-input"
    assert json.loads(kept["output"][0]["content"][0]["text"])["heard"] == ["first"]
    holds.release(owner, **BY)
    assert rows(HeldContent) == []
    assert b"private-" not in everything_stored()


def test_the_admin_shows_it_only_once_it_is_revealed(alice):
    agents.recall()
    alice.say(conversation="c")
    holds.place(owner_of("alice"), **BY)
    alice.say("private-input", conversation="c", store=False, instructions="private-orders")
    alice.say("fail", conversation="c", store=False)
    auditor, ids = admin.operator("sam", "auditor"), {"session_id": rows(Session)[0].id}

    hidden = admin.words(auditor.get(admin.path_of("session", ids)))
    shown = admin.words(auditor.post(admin.path_of("session_reveal", ids), {"reason": "Case 1"}, follow=True))

    assert (hidden.count("kept under a legal hold"), "private" in hidden) == (2, False)
    assert [
        said
        for said in ("private-input", "private-orders", '"count": 2', "a private detail")
        if said not in shown
    ] == []


@pytest.mark.parametrize("ending", ["completed", "cancelled", "failed"])
def test_a_hold_that_begins_during_the_turn_keeps_it_however_it_ends(alice, ending):
    gate = agents.gated()
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(alice.say, "private-input", model="gated", store=False)
        assert gate.entered.acquire(timeout=30)
        holds.place(owner := owner_of("alice"), **BY)
        if ending == "cancelled":
            policy.suspend_user(owner, True, actor="test")
        elif ending == "failed":
            lose_lease()
        gate.open.set()
        assert reply.result()["status"] == ending

    [kept] = rows(HeldContent)
    assert b"private-input" in content(kept, "input")
    assert b"before " in content(kept, "output")


def test_the_input_is_kept_before_the_agent_runs_and_a_release_meanwhile_is_final(alice):
    gate = agents.gated()
    ok(alice.http.post("/conversations", json={}))
    holds.place(owner := owner_of("alice"), **BY)
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(alice.say, "private-input", model="gated", store=False)
        assert gate.entered.acquire(timeout=30)
        assert b"private-input" in everything_stored()
        holds.release(owner, **BY)
        gate.open.set()
        reply.result()

    assert b"private-input" not in everything_stored()
    assert [turn.status for turn in rows(Turn)] == ["completed"]
