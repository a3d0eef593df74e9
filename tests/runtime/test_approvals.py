"""The edges of approvals and questions. tests/behaviour has what every kind of agent shares."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import agenthost
from sessions_app.models import Approval, Session
from tests.support import agents
from tests.support.client import answer, decide, items, text
from tests.support.database import rows

USED = (400, "approval_already_used")


@pytest.fixture(autouse=True)
def payer():
    return agents.payer(default=True)


@pytest.fixture
def asker():
    turns = []

    @agenthost.agent("asker")
    async def run(turn):
        turns.append(turn)
        yield f"You chose {turn.answers[0].output}." if turn.answers else agenthost.Question("Which?", ref=7)

    return turns


def test_twenty_copies_of_an_approval_have_one_effect(alice, payer):
    paused = alice.say("5")
    with ThreadPoolExecutor(20) as pool:
        replies = list(pool.map(lambda _: alice.post(decide(paused)), range(20)))

    assert sorted(reply.status_code for reply in replies) == [200] + [400] * 19
    assert payer.paid == [5]


def test_a_replayed_history_continues_the_turn_that_asked(alice, payer):
    paused = alice.say("5")

    alice.say([{"role": "user", "content": "5"}, *paused["output"], *decide(paused)])

    assert payer.paid == [5]
    assert [item["type"] for item in payer.turns[-1].input] == ["mcp_approval_response"]
    assert len(rows(Session)) == 1


def test_a_used_approval_beside_a_new_message_is_just_history(alice, payer):
    paused = alice.say("5")
    alice.say(decide(paused), after=paused, instructions="fail late")

    later = alice.say([*paused["output"], *decide(paused), {"role": "user", "content": "well?"}])

    assert (later["status"], payer.paid) == ("completed", [5])
    assert [item["output"] for item in payer.turns[-1].input if item["type"] == "mcp_call"] == ["receipt 5"]


@pytest.mark.parametrize(("when", "told"), [("fail late", "receipt 5"), ("fail early", "Outcome unknown")])
@pytest.mark.parametrize("by", ["conversation", "the failed response", "the paused response"])
def test_after_a_failure_the_tool_is_not_run_again_and_its_result_is_told(alice, payer, when, told, by):
    paused = alice.say("5", conversation="c")
    failed = alice.say(decide(paused), conversation="c", instructions=when)
    place = {"conversation": {"conversation": "c"}, "the failed response": {"after": failed}}

    after = alice.say("well?", **place.get(by, {"after": paused}))

    [outcome] = payer.turns[-1].outcomes
    assert (outcome.ref, outcome.output.startswith(told), payer.turns[-1].approvals) == ("ref-5", True, [])
    assert told in json.dumps(payer.turns[-1].history[-1])
    alice.say("and now?", after=after)
    assert (payer.turns[-1].outcomes, payer.paid) == ([], [5])


def test_approvals_can_be_decided_one_at_a_time(alice, payer):
    paused = alice.say("5 7", conversation="c")
    five, seven = decide(paused)

    alice.say([seven], conversation="c")
    assert payer.turns[-1].waiting == ["ref-5"]
    assert alice.get("/conversations")["data"][0]["pending_approvals"] == paused["output"][:1]
    alice.say([five], conversation="c")

    assert payer.paid == [7, 5]


def test_an_approval_is_not_found_from_another_session_or_agent(alice, payer):
    agents.payer("other")
    paused = alice.say("5")

    assert alice.refusal(decide(paused), conversation="elsewhere") == (400, "approval_not_found")
    assert alice.refusal(decide(paused), model="other") == (400, "approval_not_found")
    assert alice.refusal(decide(paused) + decide(paused, False)) == (400, "invalid_value")
    assert [row.status for row in rows(Approval)] == ["pending"]


def test_a_new_message_denies_what_is_pending(alice, payer):
    paused = alice.say("5")

    assert text(alice.say("never mind", after=paused)) == "denied. "
    assert alice.refusal(decide(paused)) == USED


def test_an_approval_needs_storage(alice, payer):
    failed = alice.say("5", store=False)
    assert "store=true" in failed["error"]["message"]
    assert failed["output"] == []

    paused = alice.say("5")
    assert alice.post(decide(paused), store=False).json()["error"]["param"] == "store"
    assert payer.paid == []


def test_a_failed_turn_offers_no_approval(alice):
    @agenthost.agent("fickle")
    async def run(turn):
        yield agenthost.ApprovalRequest("pay", {})
        raise RuntimeError

    assert "mcp_approval_request" not in json.dumps(alice.stream(model="fickle"))
    assert rows(Approval) == []


def test_a_deleted_approval_cannot_be_answered(alice, payer):
    paused = alice.say("5", conversation="c")
    alice.http.delete(f"/conversations/c/items/{paused['output'][0]['id']}")

    assert alice.refusal(decide(paused), conversation="c") == (400, "approval_not_found")
    assert alice.say("go on", conversation="c")["status"] == "completed"
    assert payer.paid == []


def test_a_question_is_answered_once(alice, asker):
    paused = alice.say(model="asker")
    [call] = items(paused, "function_call")
    assert (call["name"], json.loads(call["arguments"])["request"]) == ("request_info", "Which?")

    assert text(alice.say(answer(paused, "red"), after=paused)) == "You chose red."
    assert asker[-1].answers[0].ref == 7
    assert alice.refusal(answer(paused, "blue"), model="asker", previous_response_id=paused["id"]) == USED


def test_a_new_message_abandons_a_question(alice, asker):
    paused = alice.say(model="asker")
    alice.say("never mind", after=paused)

    assert asker[-1].answers == asker[-1].waiting == []
    assert alice.refusal(answer(paused, "red"), model="asker") == USED


def test_the_output_of_a_client_function_may_branch(alice):
    @agenthost.agent("caller")
    async def run(turn):
        yield turn.input[0]["output"] if turn.history else agenthost.FunctionCall("roll", {})

    asked = alice.say(model="caller")
    assert [text(alice.say(answer(asked, roll), after=asked)) for roll in "16"] == ["1", "6"]


@pytest.mark.parametrize(
    "change",
    [
        {"arguments": '{"amount": true}'},
        {"arguments": '{"amount": "1"}'},
        {"arguments": '{"amount": 1, "to": "me"}'},
        {"arguments": "{}"},
        {"arguments": "no JSON"},
        {"arguments": {"amount": 2}, "id": "another"},
        {"name": "look"},
        {"server_label": "elsewhere"},
    ],
)
@pytest.mark.parametrize("approve", [True, False])
def test_a_request_that_is_shown_changed_is_refused_and_stays_open(alice, payer, change, approve):
    paused = alice.say("1", conversation="c")
    sent = [paused["output"][0] | change, *decide(paused, approve)]

    assert alice.refusal(sent) == alice.refusal(sent, conversation="c") == (400, "approval_arguments_differ")
    alice.say([{"type": "mcp_approval_request", "id": paused["output"][0]["id"]}, *decide(paused)])
    assert payer.paid == [1]


def test_arguments_cannot_be_changed_in_the_decision_or_by_posting_the_request(alice, payer):
    paused = alice.say("500", conversation="c")
    changed = {"arguments": '{"amount": 50}'}
    posted = alice.http.post("/conversations/c/items", json={"items": [paused["output"][0] | changed]})

    assert alice.refusal(decide(paused, **changed), conversation="c") == (400, "approval_arguments_differ")
    assert posted.json()["error"]["code"] == "approval_arguments_differ"


@pytest.mark.parametrize("way", ["reference", "unstored", "another conversation", "text alone"])
def test_any_replay_that_goes_on_with_a_message_denies(alice, way):
    @agenthost.agent("asker")
    def asker(turn):
        yield "Shall I?"
        yield agenthost.ApprovalRequest("pay", {}) if turn.text == "pay" else "Fine."

    paused = alice.say("pay", model="asker")
    shown = {"reference": [{"id": paused["output"][1]["id"]}], "text alone": paused["output"][:1]}
    fields = {"unstored": {"store": False}, "another conversation": {"conversation": "other"}}.get(way, {})
    alice.say([*shown.get(way, paused["output"]), {"role": "user", "content": "no"}], model="asker", **fields)

    assert alice.refusal(decide(paused), model="asker") == (400, "approval_already_used")
