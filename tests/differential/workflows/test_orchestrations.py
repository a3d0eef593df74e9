"""Each of the framework's orchestrations behaves as it does when it is run directly."""

import json

import pytest
from agent_framework.orchestrations import ConcurrentBuilder, GroupChatBuilder, SequentialBuilder

from tests.differential.comparing import compare
from tests.differential.scenario import Answer, Decide, Say, Scenario
from tests.differential.workflows.building import HIDDEN, agent, desk, says, speakers, task, team
from tests.differential.workflows.direct import Direct
from tests.support.model_replies import Call, Cite, Think

pytestmark = pytest.mark.sqlite_only
TO_BILLING = Call("handoff_to_billing")


def pair(stage, api="chat", **settings):
    return SequentialBuilder(
        participants=[agent(stage, name, api) for name in ("writer", "editor")], **settings
    )


def sequential(form):
    def check(record):
        says("Final.", "Shorter.")(record)
        assert record.requests[1][0].said("assistant") == ["Draft."]

    steps = [Say("Write", "Draft.", "Final."), Say("Shorten", "Short.", "Shorter.")]
    return Scenario(lambda stage: form(pair(stage)), steps, check, differs=HIDDEN)


def sequential_with_review():
    def check(record):
        assert [(got.questions, got.text) for got in record.got] == [(1, ""), (1, ""), (0, "Final.")]
        assert record.requests[1][0].heard == ["Write", "In verse"]

    steps = [Say("Write", "Draft."), Answer("In verse", "Verse."), Answer("approve", "Final.")]
    return Scenario(lambda stage: pair(stage).with_request_info(agents=["writer"]).build(), steps, check)


def concurrent(stage):
    return ConcurrentBuilder(participants=[agent(stage, name, "responses") for name in ("law", "tax")])


def by_name(request):
    return [f"By {request.instructions}.", Cite(f"https://example.com/{request.instructions}", "A page")]


def concurrent_with_sources():
    def check(record):
        says("By law.By tax.")(record)
        assert record.got[0].sources == ["https://example.com/law", "https://example.com/tax"]

    return Scenario(lambda s: concurrent(s).build(), [Say("Advise")], check, script=by_name, unordered=True)


def concurrent_with_an_aggregator():
    def count(results):
        return f"{len(results)} opinions"

    def build(stage):
        return concurrent(stage).with_aggregator(count).build

    steps, check = [Say("Advise"), Say("Again")], says("2 opinions", "2 opinions")
    return Scenario(build, steps, check, script=by_name, unordered=True, differs=HIDDEN)


def handoff(form, api="chat"):
    def check(record):
        says("Which bill?", "Found it.")(record)
        assert speakers(record) == [["triage", "billing"], ["billing"]]

    steps = [Say("My bill", TO_BILLING, "Which bill?"), Say("May's", "Found it.")]
    return Scenario(lambda stage: form(desk(stage, api)), steps, check, differs=HIDDEN)


def handoff_with_an_approval_and_back():
    def check(record):
        assert record.ran == [[], [("pay", 5)], []]
        assert speakers(record)[2] == ["billing", "triage"]

    steps = [
        Say("Pay", TO_BILLING, Call("pay", {"amount": 5})),
        Decide(True, "Paid."),
        Say("Something else", Call("handoff_to_triage"), "Yes?"),
    ]
    return Scenario(lambda stage: desk(stage).build(), steps, check, differs=HIDDEN)


def handoff_that_ends():
    def build(stage):
        return desk(stage, termination_condition=lambda chat: "Bye" in chat[-1].text).build()

    def check(record):
        assert speakers(record) == [["triage", "billing"], ["triage"]]

    steps = [Say("My bill", TO_BILLING, "Bye."), Say("One more thing", "Yes?")]
    return Scenario(build, steps, check, differs=HIDDEN)


def autonomous_handoff():
    def build(stage):
        return desk(stage).with_autonomous_mode(turn_limits={"billing": 1}).build()

    return Scenario(build, [Say("My bill", TO_BILLING, "One.", "Two.")], says("One.Two."))


def debate(stage, **settings):
    participants = [agent(stage, name) for name in ("pro", "con")]
    return GroupChatBuilder(
        participants=participants, intermediate_output_from=participants, **settings
    ).build()


def group_chat_by_turns():
    def build(stage):
        return debate(
            stage, selection_func=lambda state: ("pro", "con")[state.current_round % 2], max_rounds=2
        )

    def check(record):
        assert [got.commentary for got in record.got] == ["Yes.No.", "Still."]

    return Scenario(
        build, [Say("Tea?", "Yes.", "No."), Say("Sure?", "Still.", "Never.")], check, differs=HIDDEN
    )


def group_chat_with_a_chair():
    def rules(speaker=None, final=None):
        return json.dumps(
            {"terminate": not speaker, "reason": "", "next_speaker": speaker, "final_message": final}
        )

    steps = [Say("Tea?", rules("con"), "No.", rules(final="No tea.")), Say("Sure?", rules(final="Quite."))]
    return Scenario(
        lambda stage: debate(stage, orchestrator_agent=agent(stage, "chair")),
        steps,
        says("No tea.", "Quite."),
        differs=HIDDEN,
    )


def magentic(form):
    return Scenario(lambda stage: form(team(stage)), [Say("Count", *task("Three."))], says("Three."))


def magentic_with_a_plan_review():
    def check(record):
        assert [(got.questions, got.text) for got in record.got] == [(1, ""), (1, ""), (0, "Settled.")]
        assert "Be quick" in record.requests[1][0].heard

    steps = [
        Say("Settle", "Facts.", "Plan."),
        Answer("Be quick", "More facts.", "Quick plan."),
        Answer("approve", *task("Settled.")[2:]),
    ]
    return Scenario(lambda stage: team(stage, enable_plan_review=True).build(), steps, check)


def signed_reasoning_before_an_approval(api):
    def build(stage):
        return SequentialBuilder(participants=[agent(stage, "payer", api, tools=["pay"])]).build()

    def check(record):
        assert [one.rest for one in record.requests[2][0].conversation() if one.role == "reasoning"] != []

    asks = [Think("Hm.", signed=True), Call("pay", {"amount": 5})]
    return Scenario(build, [Say("Pay", asks), Decide(True, "Paid."), Say("Thanks", "Welcome.")], check)


def approvals_through_as_agent():
    def build(stage):
        return SequentialBuilder(participants=[agent(stage, "payer", tools=["pay"])]).build().as_agent()

    def check(record):
        assert record.ran == [[], [("pay", 5)]]

    return Scenario(build, [Say("Pay", Call("pay", {"amount": 5})), Decide(True, "Paid.")], check)


SCENARIOS = {
    "sequential": sequential(lambda builder: builder.build()),
    "sequential as an agent": sequential(lambda builder: builder.build().as_agent()),
    "sequential with review": sequential_with_review(),
    "concurrent with sources": concurrent_with_sources(),
    "concurrent from a builder, with an aggregator": concurrent_with_an_aggregator(),
    "handoff": handoff(lambda builder: builder.build()),
    "handoff from a builder, on Responses": handoff(lambda builder: builder.build, "responses"),
    "handoff with an approval and back": handoff_with_an_approval_and_back(),
    "handoff that ends": handoff_that_ends(),
    "autonomous handoff": autonomous_handoff(),
    "group chat by turns": group_chat_by_turns(),
    "group chat with a chair": group_chat_with_a_chair(),
    "magentic as an agent": magentic(lambda builder: builder.build().as_agent()),
    "magentic with a plan review": magentic_with_a_plan_review(),
    "signed reasoning on Responses": signed_reasoning_before_an_approval("responses"),
    "signed reasoning on Anthropic": signed_reasoning_before_an_approval("anthropic"),
    "approvals through as_agent": approvals_through_as_agent(),
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_an_orchestration_behaves_as_it_does_directly(api, name):
    compare(api, SCENARIOS[name], Direct)
