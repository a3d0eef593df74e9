"""The model is shown the framework's own history, for as long as that agrees with the host's."""

import json
import random

import pytest

from checkpoints_app.models import Checkpoint
from tests.behaviour.steps import decide, heard, shown, user
from tests.support.client import ok, text
from tests.support.database import prune_now, rows
from tests.support.model_replies import Call, Raw

pytestmark = pytest.mark.usefixtures("serve")
SIGNED = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "signed-thought"}


def weather(city: str) -> str:
    return f"Sun in {city}"


def items_of(caller):
    return caller.get("/conversations/c/items", order="asc")["data"]


def post(caller, *items):
    ok(caller.http.post("/conversations/c/items", json={"items": items}))


def delete(caller, item):
    ok(caller.http.delete(f"/conversations/c/items/{item['id']}"))


def test_what_items_cannot_hold_reaches_later_turns(alice, model):
    model.queue([Raw(SIGNED), "Hello."])
    first = alice.say("one")
    alice.say("three", after=alice.say("two", after=first))

    assert "signed-thought" not in json.dumps(first)
    assert json.dumps(model.requests[-1].body).count("signed-thought") == 1


def test_it_outlasts_a_pause_too(alice, model):
    model.queue([Raw(SIGNED), Call("pay", {"amount": 5})])
    paused = alice.say("one")
    alice.say("two", after=alice.say(decide(paused), after=paused))

    assert [json.dumps(request.body).count("signed-thought") for request in model.requests] == [0, 1, 1]


def test_a_deleted_item_is_no_longer_shown_and_other_turns_stay_native(alice, model):
    model.queue([Raw(SIGNED), "first"], "second")
    alice.say("one", conversation="c")
    alice.say("a secret", conversation="c")
    delete(alice, items_of(alice)[-2])

    assert heard(alice.say("three", conversation="c")) == ["one", "three"]
    assert model.requests[-1].said("assistant") == ["first", "second"]
    assert heard(alice.say("four", conversation="c")) == ["one", "three", "four"]
    assert "signed-thought" in json.dumps(model.requests[-1].body)


def test_an_edited_reply_replaces_the_original(alice, model):
    alice.say("one", conversation="c")
    reply = items_of(alice)[-1]
    delete(alice, reply)
    post(alice, {**reply, "content": "edited"})
    alice.say("two", conversation="c")

    assert model.requests[-1].said("assistant") == ["edited"]


def test_posted_items_are_shown_once_and_in_place(alice, model):
    model.queue("first", "second")
    alice.say("one", conversation="c")
    post(alice, user("posted"), {"role": "assistant", "content": "noted"})
    alice.say("two", conversation="c")
    alice.say("three", conversation="c")

    assert model.requests[-1].said("user", "assistant") == [
        *("one", "first", "posted", "noted", "two", "second", "three")
    ]


def test_a_posted_message_is_answered_by_a_request_without_input(alice):
    alice.say("one", conversation="c")
    post(alice, user("posted"))

    assert heard(alice.say([], conversation="c")) == ["one", "posted"]


@pytest.mark.parametrize("chat", [False, True])
def test_a_replayed_history_keeps_its_tool_results(alice, model, serve, chat):
    serve(tools=[weather], chat=chat)
    model.queue(Call("weather", {"city": "Oslo"}), "Sunny.")
    first = alice.say("one")
    dangling = {"type": "function_call", "call_id": "c1", "name": "f", "arguments": "{}"}

    second = alice.say([user("one"), *first["output"], dangling, user("two")])

    assert shown(second) == {"heard": ["one", "two"], "results": ["Sun in Oslo"]}
    assert first["output"][-1]["id"] not in json.dumps(model.requests[-1].body)


def test_history_limit_bounds_what_is_shown(alice, model, serve):
    serve(history_limit=3)
    model.script = lambda request: f"re {request.heard[-1]}"
    for word in ("one", "two", "three", "four"):
        alice.say(word, conversation="c")

    assert model.requests[-1].said("user", "assistant") == ["re two", "three", "re three", "four"]


@pytest.mark.parametrize("limit", [0, 1])
def test_history_limit_never_cuts_a_paused_call(alice, serve, ledger, limit):
    serve(history_limit=limit)
    alice.say("one", conversation="c")
    paused = alice.say("pay 5", conversation="c")

    assert shown(alice.say(decide(paused), conversation="c"))["results"] == ["receipt 5"]
    assert heard(alice.say("two", conversation="c")) == ["two"]
    assert ledger.paid == [5]


def test_an_unstored_turn_can_read_a_stored_one(alice):
    assert heard(alice.say("two", after=alice.say("one"), store=False)) == ["one", "two"]


@pytest.mark.sqlite_only
@pytest.mark.slow
def test_storage_grows_with_what_was_said(alice, model):
    noise = random.Random(1)
    model.script = lambda request: noise.randbytes(100).hex()

    def stored_after(turns):
        for _ in range(turns):
            assert text(alice.say(noise.randbytes(100).hex(), conversation="c"))
        prune_now()
        return sum(row.stored_size for row in rows(Checkpoint))

    at_15, at_60 = stored_after(15), stored_after(45)

    assert at_60 < 7 * at_15  # Whole snapshots would take 16 times as much.
