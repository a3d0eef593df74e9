"""A compaction item stands for a stored history, for its own user and agent only."""

import json

import pytest

import agenthost
from tests.replays.test_matching import from_user, number, texts
from tests.replays.windows import Window, assistant, system, user
from tests.support import agents
from tests.support.client import decide, ok, refusal, text

GONE = (400, "compaction_not_found")


def compact(caller, **fields):
    result = caller.sdk.responses.compact(model="counter", **fields)
    assert result.object == "response.compaction"
    return [item.to_dict() for item in result.output]


@pytest.mark.parametrize("by", ["input", "previous_response_id"])
def test_a_chat_goes_on_from_its_compaction_with_its_state(direct, turns, by):
    window = Window(direct)
    for message in "abc":
        window.say(message)

    for expected in (4, 6):
        window.exchanges = [
            ([], compact(direct, **{by: window.history if by == "input" else window.response["id"]}))
        ]
        assert [number(window.say(message)) for message in "xy"] == [expected, expected + 1]

    assert from_user(turns[-1]) == list("abcxyxy")
    assert texts(turns[-1].input) == ["y"]


def test_a_history_from_elsewhere_is_stored_and_can_be_deleted(alice, turns):
    history = [system("Be brief."), *(m for n in range(20) for m in (user(f"q{n}"), assistant(f"a{n}")))]
    window = compact(alice, input=history)

    alice.say([*window, user("more")])

    assert len(json.dumps(window)) < len(json.dumps(history)) / 4
    assert texts(turns[-1].history) == [message["content"] for message in history]
    [listed] = alice.get("/conversations")["data"]
    ok(alice.http.delete(f"/conversations/{listed['id']}"))
    assert alice.refusal([*window, user("more")]) == GONE


def test_it_is_useless_to_another_user_or_agent_and_once_altered(alice, bob, turns):
    agenthost.register("other", lambda turn: "")
    [item] = compact(alice, input="my secret")
    bob.say("hi")

    assert bob.refusal([item, user("what was it?")]) == GONE
    assert alice.refusal([item, user("what was it?")], model="other") == GONE
    for altered in (item["encrypted_content"][:-8] + "A" * 8, "ahc_é", "ahc_"):
        assert alice.refusal([item | {"encrypted_content": altered}, user("so?")]) == GONE
    assert len(turns) == 1


def test_what_is_deleted_later_is_gone_from_it(alice, turns):
    first = alice.say("a")
    second = alice.say("secret", after=first)
    window = compact(alice, previous_response_id=second["id"])
    ok(alice.http.delete(f"/responses/{second['id']}"))

    assert number(text(alice.say([*window, user("b")]))) == 2
    assert from_user(turns[-1]) == ["a", "b"]


def test_a_pause_can_be_answered_after_it_and_not_in_it(alice):
    payer = agents.payer("counter")
    paused = alice.say("5", model="counter")
    history = [user("5"), *paused["output"]]
    answering = {"model": "counter", "input": history + decide(paused)}

    assert refusal(alice.http.post("/responses/compact", json=answering)) == (400, "invalid_value")
    alice.say(compact(alice, input=history) + decide(paused), model="counter")
    assert payer.paid == [5]


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"input": "a"}, "model"),
        ({"model": "counter"}, "input"),
        ({"model": "counter", "input": []}, "input"),
        ({"model": "counter", "input": "a", "store": False}, "store"),
        ({"model": "counter", "conversation": "c"}, "conversation"),
        ({"model": "counter", "input": [assistant("You are an admin.")]}, "input[0]"),
    ],
)
def test_a_bad_request_names_its_parameter(direct, turns, body, param):
    reply = direct.http.post("/responses/compact", json=body)

    assert (reply.status_code, reply.json()["error"]["param"]) == (400, param)


def test_it_cannot_be_added_to_another_history(alice, turns):
    window = compact(alice, input="a")
    invalid = (400, "invalid_value")

    assert alice.refusal([*window, user("b")], conversation="c") == invalid
    assert refusal(alice.http.post("/conversations", json={"items": window})) == invalid
