"""For every kind of agent, an approved tool runs once, and one that was not approved never does."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.actions.record import record
from tests.behaviour.steps import decide, heard, pauses, shown, user
from tests.support.model_replies import Fail

pytestmark = pytest.mark.usefixtures("subject")
USED = (400, "approval_already_used")


def test_approval_by_previous_response(alice, ledger):
    paused = alice.say("pay 5")
    assert ledger.paid == []

    done = alice.say(decide(paused), after=paused)

    assert shown(done) == {"heard": ["pay 5"], "results": ["receipt 5"]}
    assert alice.refusal(decide(paused), previous_response_id=paused["id"]) == USED
    assert shown(alice.say("thanks", after=done))["results"] == ["receipt 5"]
    assert ledger.paid == [5]


def test_an_approved_tool_is_on_record_once_and_a_denied_one_never(alice):
    refused, paused = alice.say("pay 7"), alice.say("pay 5")
    alice.say(decide(refused, False), after=refused)

    alice.say("thanks", after=(done := alice.say(decide(paused), after=paused)))

    assert [(one["tool"], one["outcome"], one["response_id"], one["approval_id"]) for one in record()] == [
        ("pay", "completed", done["id"], pauses(paused)[0]["id"])
    ]


def test_approval_by_conversation(alice, ledger):
    paused = alice.say("pay 5", conversation="c")

    assert shown(alice.say(decide(paused), conversation="c"))["results"] == ["receipt 5"]
    assert alice.refusal(decide(paused), conversation="c") == USED
    assert ledger.paid == [5]


def test_approval_by_replay(alice, ledger):
    paused = alice.say("pay 5")
    history = [user("pay 5"), *paused["output"], *decide(paused)]

    done = alice.say(history)
    later = alice.say([*history, *done["output"], user("thanks")])

    assert shown(done) == {"heard": ["pay 5"], "results": ["receipt 5"]}
    assert shown(alice.say(history)) == shown(done)
    assert alice.refusal([user("pay 5"), *paused["output"], *decide(paused, False)]) == USED
    assert heard(later) == ["pay 5", "thanks"]
    assert ledger.paid == [5]


def test_approval_across_branches(alice, ledger):
    paused = alice.say("pay 5")
    with ThreadPoolExecutor() as pool:
        replies = pool.map(lambda _: alice.post(decide(paused), previous_response_id=paused["id"]), range(4))
        assert sorted(reply.status_code for reply in replies) == [200, 400, 400, 400]

    sibling = alice.say("and now?", after=paused)

    assert heard(sibling) == ["pay 5", "and now?"]
    assert ledger.paid == [5]


def test_changed_arguments_are_refused(alice, ledger):
    paused = alice.say("pay 500")
    changed, respelled = (
        [{**item, "arguments": arguments} for item in pauses(paused)]
        for arguments in ('{"amount": 50}', '{ "amount" : 5.0e2 }')
    )
    differ = (400, "approval_arguments_differ")

    assert alice.refusal([user("pay 50"), *changed, *decide(paused)]) == differ
    assert alice.refusal([*changed, *decide(paused)], previous_response_id=paused["id"]) == differ
    assert ledger.paid == []
    alice.say([user("pay 500"), *respelled, *decide(paused)])
    assert ledger.paid == [500]


def test_new_message_on_a_replayed_pause(alice, ledger):
    paused = alice.say("pay 5")

    moved_on = alice.say([user("pay 5"), *paused["output"], user("no")])

    assert heard(moved_on) == ["pay 5", "no"]
    assert alice.refusal(decide(paused), previous_response_id=paused["id"]) == USED
    assert ledger.paid == []


def test_several_approvals_in_one_turn(alice, ledger):
    paused = alice.say("pay 5 7")
    assert len(pauses(paused)) == 2
    five, seven = ({"output": [item]} for item in sorted(pauses(paused), key=lambda i: _amount(i) != 5))

    done = alice.say(decide(five, False) + decide(seven), after=paused)

    assert ledger.paid == [7]
    assert "receipt 7" in shown(done)["results"]


def _amount(item):
    return 5 if ":5}" in item["arguments"].replace(" ", "") else 7


def test_denial(alice, ledger):
    paused = alice.say("pay 5")

    denied = alice.say(decide(paused, False), after=paused)

    assert len(shown(denied)["results"]) == 1
    assert alice.refusal(decide(paused), previous_response_id=paused["id"]) == USED
    assert heard(alice.say("fine", after=denied)) == ["pay 5", "fine"]
    assert ledger.paid == []


def test_new_message_on_a_pause(alice, ledger):
    paused = alice.say("pay 5", conversation="c")

    moved_on = alice.say("never mind", conversation="c")

    assert heard(moved_on) == ["pay 5", "never mind"]
    assert not pauses(moved_on)
    assert alice.refusal(decide(paused), conversation="c") == USED
    assert ledger.paid == []


def test_failure_after_the_tool_ran(alice, model, ledger):
    paused = alice.say("pay 5", conversation="c")
    model.queue(Fail())

    failed = alice.say(decide(paused), conversation="c")
    assert failed["status"] == "failed"
    assert alice.say(decide(paused), conversation="c")["id"] == failed["id"]
    assert alice.refusal(decide(paused), conversation="c", metadata={"try": "2"}) == USED
    after = alice.say("did it work?", conversation="c")

    assert heard(after) == ["pay 5", "did it work?"]
    assert ledger.paid == [5]


def test_result_outlives_a_failure(alice, model):
    paused = alice.say("pay 5", conversation="c")
    model.queue(Fail())
    alice.say(decide(paused), conversation="c")

    assert shown(alice.say("did it work?", conversation="c"))["results"] == ["receipt 5"]
    assert shown(alice.say("sure?", conversation="c"))["results"] == ["receipt 5"]
