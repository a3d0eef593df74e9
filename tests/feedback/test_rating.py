"""A user rates a response, and the comment is treated as all their content is."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from agenthost.api.feedback import MAX_COMMENT
from agenthost.governance import erasure, holds, policy
from sessions_app import clock
from sessions_app.models import Feedback, Session
from tests.durability.ledger.tables import back_up
from tests.feedback.rating import listed, rate, route
from tests.governance.people import BY, command, exported, owner_of, tenant
from tests.support import agents
from tests.support.client import ok, refusal
from tests.support.database import change, everything_stored, prune_now, raw_values, rows

COMMENT = "It made my order up"
NOT_FOUND = (404, "not_found")


@pytest.fixture(autouse=True)
def recall():
    agents.recall()


def test_a_rating_is_read_replaced_and_withdrawn(alice):
    path = route(response := alice.say())
    assert refusal(alice.http.get(path)) == refusal(alice.http.delete(path)) == NOT_FOUND
    comment = f" {COMMENT} \0\n😞".ljust(MAX_COMMENT, "é")

    given = alice.sdk.post(path, body={"rating": "down", "comment": comment}, cast_to=object)

    about = {"object": "response.feedback", "response_id": response["id"]}
    assert given == {**about, "rating": "down", "comment": comment, "created_at": given["created_at"]}
    assert alice.get(path) == given
    assert not any(COMMENT.encode() in value for value in raw_values())
    rate(alice, response, "up")
    assert (alice.get(path)["rating"], alice.get(path)["comment"]) == ("up", None)
    assert COMMENT.encode() not in everything_stored()
    assert ok(alice.http.delete(path)) == {**about, "deleted": True}
    assert (refusal(alice.http.get(path)), rows(Feedback)) == (NOT_FOUND, [])


def test_of_ratings_sent_at_once_one_stays_whole(alice):
    response = alice.say()
    sent = [(rating, f"{rating} {number}") for number in range(4) for rating in ("up", "down")]

    with ThreadPoolExecutor(len(sent)) as pool:
        list(pool.map(lambda one: rate(alice, response, one[0], comment=one[1]), sent))

    kept = alice.get(route(response))
    assert (kept["rating"], kept["comment"]) in sent
    assert len(rows(Feedback)) == 1


@pytest.mark.sqlite_only
def test_any_stored_response_can_be_rated(alice):
    gate, chat = agents.gated(), {"model": "recall", "messages": [{"role": "user", "content": "hi"}]}
    responses = [
        {"id": alice.sdk.chat.completions.create(**chat).id},
        {"id": list(alice.sdk.chat.completions.create(**chat, stream=True))[-1].id},
        alice.say("fail"),
        running := alice.say(model="gated", background=True),
    ]

    for response in responses:
        rate(alice, response)
    gate.open.set()
    alice.wait(running)

    assert [one["response_id"] for one in listed()] == [one["id"] for one in reversed(responses)]
    unstored = alice.http.post(route(alice.say(store=False)), json={"rating": "down", "comment": COMMENT})
    assert refusal(unstored) == NOT_FOUND


@pytest.mark.sqlite_only
def test_a_bad_rating_names_its_fault_and_keeps_the_one_before(alice):
    path = route(rate(alice, alice.say(), "up"))
    faults = [
        ({}, "rating", "is required"),
        ({"comment": "Bad"}, "rating", "is required"),
        ({"rating": "Down"}, "rating", "one of up, down"),
        ({"rating": -1}, "rating", "a string"),
        ({"rating": ["down"]}, "rating", "a string"),
        ({"rating": "down", "comment": {"text": "Bad"}}, "comment", "a string"),
        ({"rating": "down", "comment": "x" * (MAX_COMMENT + 1)}, "comment", "the limit is 4000"),
        ({"rating": "down", "coment": "Bad"}, "coment", "one of rating, comment"),
    ]
    for body, param, words in faults:
        reply = alice.http.post(path, json=body)
        assert (reply.status_code, reply.json()["error"]["param"]) == (400, param), body
        assert words in reply.json()["error"]["message"]
    for body in ("", "null", "[]", "down"):
        assert alice.http.post(path, content=body).status_code == 400, body
    assert alice.get(path)["rating"] == "up"


REMOVALS = {
    "replaced": lambda caller, response: rate(caller, response, "up"),
    "withdrawn": lambda caller, response: ok(caller.http.delete(route(response))),
    "response deleted": lambda caller, response: ok(caller.http.delete(f"/responses/{response['id']}")),
    "conversation deleted": lambda caller, _: ok(caller.http.delete("/conversations/talk")),
}


@pytest.mark.parametrize("held", [False, True], ids=["free", "held"])
@pytest.mark.parametrize("remove", REMOVALS.values(), ids=REMOVALS)
def test_a_removed_comment_is_destroyed_at_once_or_when_its_hold_ends(alice, remove, held):
    other = rate(alice, alice.say(conversation="other"), comment="Another comment")
    response = rate(alice, alice.say(conversation="talk"), comment=COMMENT)
    if held:
        holds.place(owner_of("alice"), **BY)

    remove(alice, response)

    assert [one["response_id"] for one in listed()] == [other["id"]]
    assert COMMENT not in alice.http.get(route(response)).text
    assert (COMMENT in json.dumps(exported(owner_of("alice")))) == held
    holds.release(owner_of("alice"), **BY)
    assert COMMENT.encode() not in everything_stored()
    assert alice.get(route(other))["comment"] == "Another comment"


def test_a_rating_goes_with_a_session_that_expires_or_is_erased(alice):
    *_, kept = (rate(alice, alice.say(conversation=key)) for key in ("idle", "erased", "kept"))
    policy.change(tenant(), {"retention_days": 1}, actor="test")
    change(Session, {"active_at": clock.now() - timedelta(days=2)}, key="idle")

    prune_now()
    receipt = erasure.erase_session(owner_of("alice"), rows(Session, key="erased")[0].id, **BY).receipt()

    assert receipt["deleted"]["feedback"] == len(rows(Feedback)) == 1
    assert alice.get(route(kept))["rating"] == "down"


def test_a_restore_does_not_bring_back_a_withdrawn_rating(alice, restore, reconcile):
    withdrawn, kept = (rate(alice, alice.say(words), comment=f"{COMMENT} {words}") for words in ("a", "b"))
    backup = back_up()
    ok(alice.http.delete(route(withdrawn)))

    restore(backup)
    reconcile()

    assert [one["response_id"] for one in listed()] == [kept["id"]]
    assert f"{COMMENT} a".encode() not in everything_stored()


def test_a_rename_carries_ratings_along(alice, settings):
    settings.AGENTHOST_BATCH_SIZE, settings.AGENTHOST_BATCH_PAUSE_SECONDS = 2, 0
    responses = [rate(alice, alice.say(conversation="talk"), comment=COMMENT) for _ in range(5)]

    assert "5 ratings" in command("agents", "rename", "recall", "helper")

    assert (len(listed("feedback", "--agent", "helper")), listed("feedback", "--agent", "recall")) == (5, [])
    assert alice.get(route(responses[0]))["comment"] == COMMENT
