"""What a user deletes reaches no model again, and leaves no copy."""

import json
from importlib import import_module
from types import SimpleNamespace

import pytest
from django.db import connection, transaction
from django.db.migrations.loader import MigrationLoader

import agenthost
from agenthost.governance import holds, pruning
from agenthost.runtime import rewinding
from tests.adapters.langgraph.graphs import asking, sequence, serve
from tests.behaviour.steps import decide
from tests.governance.people import BY, exported, owner_of
from tests.privacy import forms
from tests.privacy.looking import delete_item_with, held_on, in_checkpoints, shown_last
from tests.support import agents
from tests.support.client import answer, ok, refusal, text
from tests.support.database import everything_stored
from tests.support.model_replies import Fail, Hold

CARD = "4111-card"


@pytest.mark.parametrize("what", ["item", "response", "chained response"])
def test_a_deleted_text_is_gone_and_the_rest_remains(subject, alice, model, what):
    place = {} if what == "chained response" else {"conversation": "c"}
    said = []
    for words in ("before", f"It is {CARD}", "after"):
        said.append(alice.say(words, after=said[-1] if said and not place else None, **place))
    if what == "item":
        delete_item_with(alice, CARD)
    else:
        ok(alice.http.delete(f"/responses/{said[1]['id']}"))

    assert CARD not in held_on(owner_of("alice"))
    for words in ("next", "last"):
        said.append(alice.wait(alice.say(words, after=None if place else said[-1], background=True, **place)))
        assert CARD not in shown_last(model)
    assert model.requests[-1].heard == ["before", "after", "next", "last"]
    assert model.requests[-1].said("assistant")[-2:] == [text(said[2]), text(said[3])]


@pytest.mark.parametrize("deleted", [CARD, "pay 5"])
def test_a_deletion_closes_the_pause_that_came_after_it(subject, alice, model, ledger, deleted):
    alice.say(CARD, conversation="c")
    paused = alice.say("pay 5", conversation="c")
    delete_item_with(alice, deleted)

    assert alice.get("/conversations")["data"][0]["pending_approvals"] == []
    assert alice.refusal(decide(paused), conversation="c") == (400, "approval_closed")
    assert alice.refusal([*paused["output"], *decide(paused)]) == (400, "approval_closed")
    again = alice.say("pay 6", conversation="c")
    assert alice.say(decide(again), conversation="c")["status"] == "completed"
    assert deleted not in shown_last(model) + held_on(owner_of("alice"))
    assert ledger.paid == [6]


def test_deleting_a_paid_turn_does_not_pay_again(subject, alice, model, ledger):
    paused = alice.say("pay 5", conversation="c")
    paid = alice.say(decide(paused), conversation="c")
    ok(alice.http.delete(f"/responses/{paid['id']}"))

    assert alice.say("well?", conversation="c")["status"] == "completed"
    assert "receipt" not in shown_last(model) + held_on(owner_of("alice"))
    assert ledger.paid == [5]


def test_a_result_that_the_host_repeated_goes_with_its_response(subject, alice, model):
    paused = alice.say("pay 5", conversation="c")
    model.queue(Fail())
    failed = alice.say(decide(paused), conversation="c")
    alice.say("well?", conversation="c")
    assert "receipt 5" in shown_last(model)

    ok(alice.http.delete(f"/responses/{failed['id']}"))
    alice.say("and now?", conversation="c")

    assert "receipt" not in shown_last(model) + held_on(owner_of("alice"))


def test_a_hold_keeps_the_copies_from_the_agent_until_the_release(subject, alice, model):
    for words in (CARD, "after"):
        alice.say(words, conversation="c")
    owner = owner_of("alice")
    holds.place(owner, **BY)
    before = in_checkpoints(owner)
    delete_item_with(alice, CARD)
    pruning.prune()
    alice.say("next", conversation="c")

    assert model.requests[-1].heard == ["after", "next"]
    assert in_checkpoints(owner).startswith(before) and CARD in json.dumps(exported(owner))
    holds.release(owner, **BY)
    assert CARD not in held_on(owner)
    alice.say("last", conversation="c")
    assert model.requests[-1].heard == ["after", "next", "last"]


def test_a_turn_that_is_reading_the_deleted_text_is_cancelled(subject, alice, model):
    alice.say(CARD, conversation="c")
    model.queue([hold := Hold(), f"You said {CARD}"])
    running = alice.say("again", conversation="c", background=True)
    assert hold.reached.wait(60)

    delete_item_with(alice, CARD)

    assert alice.wait(running)["status"] == "cancelled"
    assert hold.dropped.wait(60)
    assert CARD not in held_on(owner_of("alice"))


def test_what_was_deleted_before_an_upgrade_goes_at_the_next_prune(subject, alice, model, monkeypatch):
    for words in ("before", CARD, "after"):
        alice.say(words, conversation="c")
    monkeypatch.setattr(rewinding, "after_deletion", lambda *_: None)
    delete_item_with(alice, CARD)
    migration = import_module("sessions_app.migrations.0004_earlier_deletions")
    apps = MigrationLoader(connection).project_state().apps
    with transaction.atomic(), connection.cursor() as cursor:
        migration.mark_stale_turns(apps, SimpleNamespace(connection=connection, execute=cursor.execute))

    alice.say("next", conversation="c")
    pruning.prune()

    assert model.requests[-1].heard == ["before", "after", "next"]
    assert CARD not in held_on(owner_of("alice"))


def test_state_goes_back_to_before_the_deleted_item_and_other_branches_keep_theirs(alice):
    @agenthost.agent("notes", default=True)
    def notes(turn):
        if turn.text == "fail":
            raise RuntimeError(turn.state["said"])
        turn.state["said"] = [*turn.state.get("said", []), turn.text]
        return json.dumps([turn.state["said"], len(turn.missed)])

    root = alice.say("root")
    card = alice.say(CARD, after=root)
    later, sibling = alice.say("later", after=card), alice.say("sibling", after=root)
    failed = alice.say("fail", after=later)
    ok(alice.http.delete(f"/responses/{card['id']}"))
    ok(alice.http.delete(f"/responses/{later['id']}"))

    assert CARD.encode() not in everything_stored()
    assert json.loads(text(alice.say("x", after=failed))) == [["root", "x"], 0]
    assert json.loads(text(alice.say("y", after=sibling))) == [["root", "sibling", "y"], 0]


def test_a_run_that_waited_for_a_function_is_not_resumed_twice(alice):
    @agenthost.agent("caller", default=True)
    def caller(turn):
        yield str(turn.state.get("waiting"))
        turn.state["waiting"] = turn.text == "call"
        if turn.state["waiting"]:
            yield agenthost.FunctionCall("look", {})

    alice.say("first", conversation="c")
    alice.say(answer(alice.say("call", conversation="c"), CARD), conversation="c")
    delete_item_with(alice, CARD)

    assert text(alice.say("next", conversation="c")) == "False"


def test_a_hold_keeps_replaced_metadata_and_a_deleted_items_events(alice):
    agents.recall()
    started = alice.wait(alice.say(CARD, conversation="c", background=True))
    ok(alice.http.post("/conversations/c", json={"metadata": {"note": "first-note"}}))
    owner = owner_of("alice")
    holds.place(owner, **BY)
    for note in ("second-note", "third-note"):
        ok(alice.http.post("/conversations/c", json={"metadata": {"note": note}}))
    delete_item_with(alice, "heard")

    assert alice.get("/conversations/c")["metadata"] == {"note": "third-note"}
    assert refusal(alice.http.get(f"/responses/{started['id']}?stream=true")) == (400, "stream_expired")
    session = exported(owner)["a-recall/u-alice/c-c.json"]
    assert [one["metadata"]["note"] for one in session["former_metadata"]] == ["first-note", "second-note"]
    assert session["turns"][0]["events"]
    holds.release(owner, **BY)
    assert [gone for gone in (b"first-note", b"second-note", b"heard") if gone in everything_stored()] == []


def test_a_graphs_input_function_maps_the_missed_messages_again(alice, model):
    graph = sequence(asking(forms.llm(model)))
    serve(graph, input=lambda turn: {"messages": [("user", turn.text.upper())]})
    for words in ("first", CARD, "third"):
        alice.say(words, conversation="c")
    delete_item_with(alice, CARD)

    for words in ("next", "last"):
        alice.say(words, conversation="c")
    assert model.requests[-1].heard == ["FIRST", "THIRD", "NEXT", "LAST"]
    assert len(model.requests[-1].said("assistant")) == 4


def test_the_newest_messages_remain_under_a_history_limit(form, alice, model, ledger):
    forms.register(form, "subject", model, ledger.pay, default=True, history_limit=4)
    for words in ("a", "b", CARD, "d", "e"):
        alice.say(words, conversation="c")
    delete_item_with(alice, CARD)

    alice.say("next", conversation="c")

    assert (model.requests[-1].heard[-3:], CARD in shown_last(model)) == (["d", "e", "next"], False)
