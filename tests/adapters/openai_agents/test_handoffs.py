"""Handoffs, agents used as tools, and guardrails."""

import json

import pytest
from agents import GuardrailFunctionOutput, Handoff, handoff, input_guardrail, output_guardrail
from agents.extensions.handoff_filters import remove_all_tools

import agenthost
from agenthost.agents import registry
from tests.adapters.openai_agents.building import agent
from tests.behaviour.steps import decide, heard, shown, user
from tests.support import client
from tests.support.model_replies import Call, Fail

TO_BILLING = "transfer_to_billing"


@pytest.fixture
def desk(model, ledger):
    """Registers triage and billing, which hand off to each other."""

    def desk(input_filter=None, **fields):
        billing = agent(model, "billing", instructions="Bill.", approved=[ledger.pay])
        to_billing = handoff(billing, input_filter=input_filter)
        triage = agent(model, "triage", instructions="Sort.", handoffs=[to_billing], **fields)
        billing.handoffs.append(triage)
        agenthost.register("desk", triage, default=True)

    return desk


def test_the_active_agent_carries_over_on_its_own_branch(alice, model, desk):
    desk()
    root = alice.say("hello")
    model.queue(Call(TO_BILLING))
    handed = alice.say("my bill", after=root)
    assert [call["name"] for call in client.items(handed, "mcp_call")] == [TO_BILLING]

    assert heard(alice.say("more", after=handed)) == ["hello", "my bill", "more"]
    alice.say("elsewhere", after=root)
    alice.say([user("my bill"), *handed["output"], user("replayed")])

    assert [request.instructions for request in model.requests[-3:]] == ["Bill.", "Sort.", "Sort."]


def test_a_handoff_in_a_failed_turn_does_not_count(alice, model, desk):
    desk()
    model.queue(Call(TO_BILLING), Fail())
    alice.say("my bill", conversation="c")
    alice.say("again", conversation="c")

    assert model.requests[-1].instructions == "Sort."


def test_a_session_whose_agent_is_gone_starts_from_the_first(alice, model, desk):
    desk()
    model.queue(Call(TO_BILLING))
    handed = alice.say("my bill")
    registry.agents.clear()
    agenthost.register("desk", agent(model, "alone", instructions="Cope."))

    assert heard(alice.say("more", after=handed)) == ["my bill", "more"]
    assert model.requests[-1].instructions == "Cope."


@pytest.mark.parametrize(("asking", "deciding"), [("Rhyme.", None), (None, "Rhyme.")])
def test_a_pause_after_a_handoff_resumes_whatever_each_request_changes(
    alice, model, desk, ledger, asking, deciding
):
    desk()
    model.queue(Call(TO_BILLING), Call("pay", {"amount": 5}), Call("transfer_to_triage"))
    paused = alice.say("my bill", instructions=asking)
    done = alice.say(decide(paused), after=paused, instructions=deciding)
    alice.say("thanks", after=done)

    def told(own, extra):
        return f"{own}\n\n{extra}" if extra else own

    assert ledger.paid == [5]
    assert [request.instructions for request in model.requests] == [
        *(
            told("Sort.", asking),
            told("Bill.", asking),
            told("Bill.", deciding),
            told("Sort.", deciding),
            "Sort.",
        )
    ]


def test_what_a_handoff_filtered_out_stays_out(alice, model, desk):
    def look_up() -> str:
        return "internal notes"

    desk(remove_all_tools, tools=[look_up])
    model.queue(Call("look_up"), "Found.", Call(TO_BILLING), Call("pay", {"amount": 5}))
    alice.say("one", conversation="c")
    paused = alice.say("two", conversation="c")
    alice.say(decide(paused), conversation="c")

    assert shown(alice.say("three", conversation="c")) == {
        "heard": ["one", "two", "three"],
        "results": ["receipt 5"],
    }


def test_two_agents_of_one_name_are_not_ready(alice, api, model):
    agenthost.register("desk", agent(model, "twin", handoffs=[agent(model, "twin")]))

    assert "2 agents are named 'twin'" in alice.http.get(f"{api.url}/readiness").text


@pytest.fixture
def boss(model, ledger):
    """An agent whose tool is an agent, which has asked to pay 5."""
    clerk = agent(model, "clerk", instructions="Serve.", approved=[ledger.pay])
    agenthost.register("boss", agent(model, tools=[clerk.as_tool("clerk", "Pays.")]), default=True)
    model.queue(Call("clerk", {"input": "pay 5"}))


def test_an_agent_used_as_a_tool_pauses_for_approval(alice, model, boss, ledger):
    paused = alice.say("go", instructions="Rhyme.")
    done = alice.say(decide(paused), after=paused)

    inner, outer = client.items(done, "mcp_call")
    assert (inner["output"], inner["approval_request_id"]) == ("receipt 5", paused["output"][0]["id"])
    assert (outer["name"], json.loads(outer["output"])["results"]) == ("clerk", ["receipt 5"])
    assert (model.requests[1].instructions, model.requests[1].body["store"]) == ("Serve.", False)
    assert done["usage"]["input_tokens"] == 22
    assert ledger.paid == [5]


def test_an_agent_used_as_a_tool_is_given_the_stored_result_after_a_failure(alice, model, boss, ledger):
    paused = alice.say("go", conversation="c")
    model.queue("Paid.", Fail())
    assert alice.say(decide(paused), conversation="c")["status"] == "failed"

    assert alice.say([], conversation="c")["status"] == "completed"
    assert model.requests[-2].results == ["receipt 5"]
    assert ledger.paid == [5]


def test_the_first_agents_input_guardrail_still_guards_after_a_handoff(alice, model, desk):
    @input_guardrail(run_in_parallel=False)
    def polite(context, agent, given):
        return GuardrailFunctionOutput(None, tripwire_triggered=given[-1]["content"] == "rude")

    desk(input_guardrails=[polite])
    model.queue(Call(TO_BILLING))
    alice.say("my bill", conversation="c")

    assert alice.say("rude", conversation="c")["status"] == "failed"
    assert heard(alice.say("sorry", conversation="c")) == ["my bill", "sorry"]


def test_text_is_held_back_until_the_output_guardrail_has_passed_it(alice, model, desk):
    @output_guardrail
    def discreet(context, agent, output):
        return GuardrailFunctionOutput(None, tripwire_triggered="password" in output)

    desk(output_guardrails=[discreet])
    model.queue(["The pass", "word is x."], ["No ", "comment."])

    refused = alice.stream()

    assert (refused[-1]["type"], "word is x" in json.dumps(refused)) == ("response.failed", False)
    assert client.text(alice.say()) == "No comment."


@pytest.mark.parametrize("limit", [{"tool_choice": "none"}, {"max_tool_calls": 0}])
def test_a_handoff_that_the_request_forbids_does_not_happen(alice, model, desk, limit):
    desk()
    model.queue(Call(TO_BILLING), "I will see to it.")

    assert client.text(alice.say(**limit)) == "I will see to it."
    assert [request.instructions for request in model.requests] == ["Sort.", "Sort."]


def test_the_limit_on_calls_holds_across_a_handoff(alice, model, desk):
    desk()
    model.queue(Call(TO_BILLING), Call("pay", {"amount": 5}), "I cannot.")

    calls = alice.say(max_tool_calls=1)["output"][:-1]

    assert [(call["name"], call["status"]) for call in calls] == [
        (TO_BILLING, "completed"),
        ("pay", "failed"),
    ]


def test_an_approved_call_inside_an_agent_used_as_a_tool_runs_whatever_the_limits(alice, boss, ledger):
    paused = alice.say("go")

    assert alice.say(decide(paused), after=paused, max_tool_calls=0)["status"] == "completed"
    assert ledger.paid == [5]


def test_a_tools_result_that_is_the_reply_waits_for_the_output_guardrail(alice, model, desk):
    def look_up(word: str) -> str:
        return word.upper()

    discreet = output_guardrail(lambda _, agent, output: GuardrailFunctionOutput(None, output == "SECRET"))
    desk(tools=[look_up], tool_use_behavior="stop_on_first_tool", output_guardrails=[discreet])
    model.queue(Call("look_up", {"word": "secret"}), Call("look_up", {"word": "open"}))
    refused, passed = alice.say("one"), alice.say("two")

    assert ([item["name"] for item in refused["output"]], "SECRET" in json.dumps(refused)) == (
        ["look_up"],
        False,
    )
    assert (passed["output"][0]["output"], client.text(passed)) == ("OPEN", "OPEN")


def test_the_request_reaches_the_target_of_a_handoff_that_was_built_by_hand(alice, model, ledger):
    billing = agent(model, "billing", instructions="Bill.", tools=[ledger.pay])

    async def choose(context, arguments):
        return billing

    by_hand = Handoff(TO_BILLING, "Bills.", {}, choose, "billing")
    agenthost.register("desk", agent(model, "triage", handoffs=[by_hand]), default=True)
    model.queue(Call(TO_BILLING), Call("pay", {"amount": 5}), "No.")
    only_the_handoff = {"type": "allowed_tools", "tools": [{"type": "function", "name": TO_BILLING}]}

    reply = alice.say("my bill", instructions="Be brief.", tool_choice=only_the_handoff)

    assert (client.text(reply), model.requests[-1].instructions) == ("No.", "Bill.\n\nBe brief.")
    assert "does not allow" in model.requests[-1].results[-1]
