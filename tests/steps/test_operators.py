"""Reading steps in the admin, and when they go."""

import os
from datetime import timedelta

import pytest
from django.core.management import CommandError

import agenthost
from agenthost.governance import holds
from sessions_app import clock
from sessions_app.models import SharedPrompt, TurnSteps
from tests.governance.people import BY, command, exported, owner_of, tenant
from tests.steps.reading import attempts, page_of
from tests.support import admin
from tests.support.admin import MARKUP, audited, words
from tests.support.client import ok, refusal
from tests.support.database import change, everything_stored, prune_now, rows

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
LONG = os.urandom(2000).hex()


@pytest.fixture(autouse=True)
def subject():
    @agenthost.agent("subject", default=True)
    async def run(turn):
        said = " ".join(item["content"][0]["text"] for item in [*turn.history, *turn.input])
        turn.model_call(MARKUP, instructions=f"{LONG} {MARKUP}").end(agenthost.Usage(1200, 34))
        async with turn.action("look_up") as action:
            turn.model_call("inner", instructions=f"{LONG} {MARKUP}").end()
            action.fail(LookupError(f"nothing for {said} {MARKUP}"))
        return "Sorry."


def age(days, **which):
    change(TurnSteps, {"created_at": clock.now() - timedelta(days=days)}, **which)


def test_one_audited_reveal_on_the_turns_page_shows_its_steps_beside_its_messages(api):
    caller = api.user("alice", headers={"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"})
    page, ann = page_of(caller.say("my order")), admin.operator("ann", "auditor", "default")
    viewer = admin.operator("sam", "viewer", "default")

    assert f'href="{page}"' in ann.get(page.partition("turns/")[0]).text
    assert viewer.post(page, {"reason": "Curious."}).status_code == 403
    for hidden in (ann.get(page), ann.post(page, {"reason": " "}), viewer.get(page)):
        assert not [one for one in ("my order", LONG, TRACE, "LookupError") if one in words(hidden)]
    assert audited("reveal") == []

    revealed = ann.post(page, {"reason": "Ticket 7"}, follow=True)

    for part in (
        "supplied by the client my order",
        f"Trace {TRACE}",
        f"1 Model {MARKUP} completed",
        f"1,200 tokens in, 34 out Instructions {LONG} {MARKUP} 2 Tool look_up failed LookupError",
        f"LookupError: nothing for my order {MARKUP} 3 Model inner",
        "instructions as in step 1",
    ):
        assert part in words(revealed)
    assert "<img src=x" not in revealed.text
    assert [entry.actor for entry in audited("reveal")] == ["operator:ann"]


def test_a_turn_is_found_only_in_its_own_session_and_altered_steps_are_said_to_be(alice, bob):
    hers, his = page_of(alice.say()), page_of(bob.say())
    ann = admin.operator("ann", "auditor")
    ann.post(hers, {"reason": "Ticket 7"})
    change(TurnSteps, {"body": bytes(rows(TurnSteps)[-1].body)})

    assert ann.get(hers.partition("turns/")[0] + "".join(his.partition("turns/")[1:])).status_code == 404
    assert "Altered in the database" in words(ann.get(hers))
    assert "LookupError" not in words(ann.get(his))


def test_steps_expire_after_30_days_with_their_instructions_unless_they_are_held(alice, bob):
    old, young, held = alice.say(conversation="c"), alice.say(conversation="c"), bob.say()
    holds.place(owner_of("bob"), **BY)
    age(31)
    age(29, turn__response_id=young["id"])

    assert prune_now(dry_run=True).bytes_freed > 0
    assert len(rows(TurnSteps)) == 3
    prune_now()

    assert [len(attempts(one)) for one in (old, young, held)] == [0, 1, 1]
    assert alice.get(f"/responses/{old['id']}")["output"] == old["output"]
    holds.release(owner_of("bob"), **BY)
    age(31)
    prune_now()
    assert rows(TurnSteps) == rows(SharedPrompt) == []


def test_the_policy_keeps_them_for_ever_or_records_none(alice, operator):
    first, ops = alice.say(), operator()
    age(10_000)
    command("policy", "set", "--step-days", "none")
    prune_now()
    assert attempts(first)

    assert ok(ops.patch("/policy", json={"step_days": 0}))["step_days"] == 0
    assert not attempts(alice.say()) + attempts(alice.wait(alice.say(background=True)))
    prune_now()
    assert rows(TurnSteps) == []

    assert refusal(ops.patch("/policy", json={"step_days": -1})) == (400, "invalid_value")
    with pytest.raises(CommandError, match="'step_days' must be a whole number from 0"):
        command("policy", "set", "--step-days", "-1")
    root = admin.operator("root", "administrator")
    assert "Step days 0" in words(root.get(f"/admin/tenants/{tenant().id}/"))
    root.post(f"/admin/tenants/{tenant().id}/policy/", {"step_days": "7"})
    assert tenant().step_days == 7


@pytest.mark.parametrize("what", ["response", "item"])
@pytest.mark.parametrize("is_held", [False, True])
def test_a_deletion_takes_the_steps_that_could_quote_it(alice, what, is_held):
    said = [alice.say(text, conversation="c") for text in ("earlier", "my secret", "later")]
    [item] = [one for one in alice.get("/conversations/c/items")["data"] if "my secret" in str(one)]
    if is_held:
        holds.place(owner_of("alice"), **BY)

    path = f"/responses/{said[1]['id']}" if what == "response" else f"/conversations/c/items/{item['id']}"
    ok(alice.http.delete(path))

    if is_held:
        assert all(map(attempts, said))
        holds.release(owner_of("alice"), **BY)
    assert [len(attempts(one)) for one in said] == [1, 0, 0]
    assert b"my secret" not in everything_stored()


@pytest.mark.parametrize("is_held", [False, True])
def test_a_deleted_memory_takes_the_instructions_that_could_quote_it_and_leaves_the_rest(alice, is_held):
    @agenthost.agent("keeper")
    async def run(turn):
        if turn.text == "learn":
            await turn.memory.put("health", "has a nut allergy")
        known = "nothing" if turn.text == "ignore" else await turn.memory.get("health")
        turn.model_call("m", instructions=f"The user {known}").end(error="It is down.")
        if turn.text == "forget":
            await turn.memory.delete("health")
        return "Done."

    def instructions():
        return [attempts(one)[0]["instructions"] for one in said]

    said = [alice.say(text, model="keeper") for text in ("ignore", "learn", "learn")]
    assert instructions()[1:] == [["The user has a nut allergy"]] * 2
    if is_held:
        holds.place(owner_of("alice"), **BY)

    said.append(alice.say("forget", model="keeper"))

    if is_held:
        assert all(instructions())
        holds.release(owner_of("alice"), **BY)
    assert instructions() == [["The user nothing"], None, None, None]
    assert b"nut allergy" not in everything_stored()
    page = admin.operator("ann", "auditor").post(page_of(said[1]), {"reason": "Ticket 7"}, follow=True)
    assert "went with a memory" in words(page)
    assert "It is down." in words(page)


def test_an_export_has_them_with_their_shared_instructions(alice):
    response = alice.say(conversation="c")

    [session] = [body for name, body in exported(owner_of("alice")).items() if name.endswith("c-c.json")]

    assert session["turns"][0]["steps"] == attempts(response)
    assert attempts(response)[0]["instructions"] == [f"{LONG} {MARKUP}"]
