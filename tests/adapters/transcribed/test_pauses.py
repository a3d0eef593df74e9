"""Approvals and client functions, beyond what the behaviour suite asks of every kind."""

import asyncio
import threading

import pytest

import agenthost
from agenthost.agents import registry
from sessions_app.models import Approval
from tests.behaviour.steps import decide, heard, shown, user
from tests.support import client
from tests.support.database import rows
from tests.support.model_replies import Call, Fail
from tests.support.servers import wait_until

pytestmark = pytest.mark.usefixtures("serve")
LOCATE = [{"type": "function", "name": "locate", "parameters": {"type": "object", "properties": {}}}]


@pytest.mark.parametrize("chat", [False, True])
def test_an_approved_tool_is_reported_once_and_a_denied_one_not_at_all(alice, serve, chat):
    serve(chat=chat)
    paused = alice.say("pay 5 7")
    five, seven = ({"output": [item]} for item in paused["output"])

    done = alice.say(decide(five) + client.decide(seven, False, reason="Too much."), after=paused)

    [call] = client.items(done, "mcp_call")
    assert (call["output"], call["approval_request_id"]) == ("receipt 5", five["output"][0]["id"])
    [denial] = [result for result in shown(done)["results"] if result != "receipt 5"]
    assert "denied this call. Too much." in denial


def test_an_approval_and_a_message_in_one_request(alice, model, ledger):
    paused = alice.say("pay 5")

    done = alice.say([*decide(paused), user("and hurry")], after=paused)

    assert model.requests[1].entries[-2:] == [("tool", "receipt 5"), ("user", "and hurry")]
    assert shown(alice.say("thanks", after=done)) == {
        "heard": ["pay 5", "and hurry", "thanks"],
        "results": ["receipt 5"],
    }
    assert ledger.paid == [5]


def test_a_run_pauses_again_and_again(alice, model, ledger):
    model.queue(*(Call("pay", {"amount": amount}) for amount in range(12)))
    response = alice.say("go")
    while client.decide(response):
        response = alice.say(decide(response), after=response)

    assert len(shown(response)["results"]) == len(ledger.paid) == 12


def test_a_result_is_stored_while_another_tool_still_runs(alice, model, serve, ledger):
    stopped = threading.Event()

    async def stall() -> str:
        try:
            return await asyncio.Future()
        finally:
            stopped.set()

    serve(approved=[stall, ledger.pay])
    model.queue([Call("stall"), Call("pay", {"amount": 5})])
    paused = alice.say("go", conversation="c")
    running = alice.say(decide(paused), conversation="c", background=True)
    wait_until(lambda: any(row.result for row in rows(Approval)), 20)
    client.ok(alice.http.post(f"/responses/{running['id']}/cancel"))

    assert stopped.wait(60)
    unknown, known = shown(alice.say("well?", conversation="c"))["results"]
    assert (unknown[:15], known) == ("Outcome unknown", "receipt 5")
    assert ledger.paid == [5]


def test_a_retry_without_a_message_gets_the_stored_result(alice, model, ledger):
    paused = alice.say("pay 5", conversation="c")
    model.queue(Fail())
    alice.say(decide(paused), conversation="c")

    retried = alice.say([], conversation="c")

    assert shown(retried) == {"heard": ["pay 5"], "results": ["receipt 5"]}
    assert not client.items(retried, "mcp_call")
    assert shown(alice.say("thanks", conversation="c"))["results"] == ["receipt 5"]
    assert ledger.paid == [5]


def test_a_pause_outlasts_a_new_prompt_and_a_new_plain_tool(alice, model, serve):
    def weather() -> str:
        return "Sun"

    paused = alice.say("pay 5")
    serve(tools=[weather], agent={"instructions": "Be brief."})

    assert shown(alice.say(decide(paused), after=paused))["results"] == ["receipt 5"]
    assert model.requests[-1].instructions == "Be brief."


def test_a_pause_whose_tool_is_gone_is_refused_and_a_message_goes_through(alice, serve):
    paused = alice.say("pay 5")
    serve(approved=())

    assert alice.refusal(decide(paused), previous_response_id=paused["id"]) == (
        400,
        "checkpoint_incompatible",
    )
    assert heard(alice.say("hello", after=paused)) == ["pay 5", "hello"]


@pytest.mark.parametrize("chat", [False, True])
def test_a_client_function_may_be_answered_on_many_branches(alice, model, serve, chat):
    serve(chat=chat)
    model.queue(Call("locate", {"precise": True}))
    asked = alice.say("where?", tools=LOCATE)

    [call] = asked["output"]
    assert (call["type"], call["name"], call["arguments"]) == ("function_call", "locate", '{"precise": true}')
    for city in ("Oslo", "Rome"):
        done = alice.say(client.answer(asked, city), after=asked)
        assert shown(done)["results"] == [city]
        assert [item["type"] for item in done["output"]] == ["message"]
    assert shown(alice.say("thanks", after=done))["results"] == ["Rome"]
    assert "locate" not in model.requests[-1].tools


def test_a_client_function_by_replay_without_storage(alice, model):
    model.queue(Call("locate"))
    asked = alice.say("where?", tools=LOCATE, store=False)

    done = alice.say([user("where?"), *asked["output"], *client.answer(asked, "Oslo")], store=False)

    assert shown(done) == {"heard": ["where?"], "results": ["Oslo"]}


def test_a_call_id_that_the_host_replaces_still_finds_its_call(alice, model):
    model.queue(Call("locate", call_id="has spaces"))
    asked = alice.say("where?", tools=LOCATE)

    assert shown(alice.say(client.answer(asked, "Oslo"), after=asked))["results"] == ["Oslo"]


def test_an_unanswered_function_does_not_block_the_session(alice, model):
    model.queue(Call("locate"))
    asked = alice.say("where?", tools=LOCATE)

    assert heard(alice.say("never mind", after=asked)) == ["where?", "never mind"]


def test_a_function_and_an_approval_in_one_step(alice, model, ledger):
    model.queue([Call("locate"), Call("pay", {"amount": 5})])
    paused = alice.say("go", tools=LOCATE)

    done = alice.say(client.decide(paused) + client.answer(paused, "Oslo"), after=paused)

    assert sorted(shown(done)["results"]) == ["Oslo", "receipt 5"]
    assert ledger.paid == [5]


def test_a_client_function_cannot_take_the_place_of_the_agents_tool(alice, model):
    paused = alice.say("pay 5", tools=[{**LOCATE[0], "name": "pay"}])

    assert [item["type"] for item in paused["output"]] == ["mcp_approval_request"]
    assert model.requests[-1].tools == ["pay"]


def test_an_attempt_that_lost_only_its_commit_is_not_run_again(alice, model, ledger):
    adapter = registry.agents.pop("subject").adapter

    @agenthost.agent("subject", default=True)
    async def loses_its_first_commit(turn):
        if not turn.approvals:
            assert [output async for output in adapter.run(turn)]
            turn.resumed = True
        async for output in adapter.run(turn):
            yield output

    paused = alice.say("pay 5")

    assert len(model.requests) == 1
    assert shown(alice.say(decide(paused), after=paused)) == {"heard": ["pay 5"], "results": ["receipt 5"]}
    assert ledger.paid == [5]


def test_an_item_posted_during_a_pause_is_not_lost(alice, model):
    model.queue(Call("pay", {"amount": 5}), Call("pay", {"amount": 7}), "Paid.")
    paused = alice.say("go", conversation="c")
    client.ok(
        alice.http.post("/conversations/c/items", json={"items": [{"role": "assistant", "content": "noted"}]})
    )
    again = alice.say(decide(paused), conversation="c")
    alice.say(decide(again), conversation="c")

    assert shown(alice.say("thanks", conversation="c"))["results"] == ["receipt 5", "receipt 7"]
    assert model.requests[-1].said("assistant") == ["noted", "Paid."]


def test_a_used_approval_never_runs_again_even_if_the_tool_now_needs_none(alice, model, serve, ledger):
    paused = alice.say("pay 5", conversation="c")
    model.queue(Fail())
    alice.say(decide(paused), conversation="c")
    serve(tools=[ledger.pay], approved=())

    assert shown(alice.say([], conversation="c"))["results"] == ["receipt 5"]
    assert ledger.paid == [5]
