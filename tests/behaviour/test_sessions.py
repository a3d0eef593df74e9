"""Every kind of agent remembers, branches, fails and forgets in the same way."""

import json
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from agenthost.governance.erasure import erase_user
from checkpoints_app.models import Checkpoint
from sessions_app.models import EndUser
from tests.behaviour.steps import decide, heard, shown, user
from tests.support.client import text
from tests.support.database import everything_stored, prune_now, rows
from tests.support.model_replies import Fail, Hold
from tests.support.model_server import assistant

pytestmark = pytest.mark.usefixtures("subject")


def test_chain(alice, model):
    first = alice.say("one")
    second = alice.say("two", after=first)
    events = alice.stream("three", previous_response_id=second["id"])

    assert heard(events[-1]["response"]) == ["one", "two", "three"]
    assert model.requests[-1].said("assistant") == [text(first), text(second)]
    deltas = [event["delta"] for event in events if event["type"] == "response.output_text.delta"]
    assert len(deltas) == 2
    assert "".join(deltas) == text(events[-1]["response"])


def test_branch(alice):
    root = alice.say("root")
    left, right = alice.say("left", after=root), alice.say("right", after=root)

    assert heard(alice.say("more", after=left)) == ["root", "left", "more"]
    assert heard(alice.say("more", after=right)) == ["root", "right", "more"]


def test_conversation(alice):
    alice.say("one", conversation="c")
    alice.say("elsewhere", conversation="d")

    assert heard(alice.say("two", conversation="c")) == ["one", "two"]


def test_replayed_history(alice, model):
    first = alice.say("one")
    second = alice.say([user("one"), *first["output"], user("two")])

    assert heard(alice.say("three", after=second)) == ["one", "two", "three"]
    assert model.requests[-1].said("assistant") == [text(first), text(second)]


def test_failure_and_carry_on(alice, model):
    alice.say("one", conversation="c")
    model.queue(Fail())
    failed = alice.say("two", conversation="c")

    assert failed["status"] == "failed"
    assert "private" not in json.dumps(failed)
    assert heard(alice.say("three", conversation="c")) == ["one", "three"]


def test_cancel(alice, model):
    alice.say("one", conversation="c")
    model.queue(["before ", hold := Hold(), "after"])
    running = alice.say("two", conversation="c", background=True)
    assert hold.reached.wait(60)

    assert alice.http.post(f"/responses/{running['id']}/cancel").json()["status"] == "cancelled"
    assert hold.dropped.wait(60), "the request to the model was left open"
    assert heard(alice.say("three", conversation="c")) == ["one", "three"]


def test_prune_then_resume(alice, ledger):
    first = alice.say("one")
    paused = alice.say("pay 5", after=alice.say("two", after=first))
    prune_now()

    done = alice.say(decide(paused), after=paused)
    prune_now()

    assert ledger.paid == [5]
    assert heard(alice.say("three", after=done)) == ["one", "two", "pay 5", "three"]
    assert heard(alice.say("branch", after=first)) == ["one", "branch"]


def test_erase(alice, bob, ledger):
    paused = alice.say("pay 5", after=alice.say("a-secret-of-hers", conversation="c"))
    bob.say("his", conversation="c")
    [her] = rows(EndUser, user_id="alice")
    assert b"a-secret-of-hers" in everything_stored()
    assert rows(Checkpoint, end_user=her)

    erase_user(her.as_owner(), actor="test", reason="She asked.")

    assert b"a-secret-of-hers" not in everything_stored()
    assert not rows(Checkpoint, end_user=her)
    assert alice.refusal(decide(paused)) == (400, "approval_not_found")
    assert ledger.paid == []
    assert heard(alice.say("anew", conversation="c")) == ["anew"]
    assert heard(bob.say("still", conversation="c")) == ["his", "still"]


def test_two_users_at_once(alice, bob, model, ledger):
    together = Barrier(2, timeout=60)

    def once_both_have_asked(request):
        together.wait()
        return assistant(request)

    def chat(caller, amount):
        caller.say(f"I owe {amount}", conversation="same")
        paused = caller.say(f"pay {amount}", conversation="same")
        return caller.say(decide(paused), conversation="same")

    model.script = once_both_have_asked
    with ThreadPoolExecutor() as pool:
        hers, his = pool.map(chat, (alice, bob), (5, 7))

    assert shown(hers) == {"heard": ["I owe 5", "pay 5"], "results": ["receipt 5"]}
    assert shown(his) == {"heard": ["I owe 7", "pay 7"], "results": ["receipt 7"]}
    assert sorted(ledger.entries) == [("alice", 5), ("bob", 7)]
    assert bob.refusal(previous_response_id=hers["id"]) == (400, "previous_response_not_found")
