"""What the host adds to the framework's orchestrations, where a direct run has nothing to compare with."""

import json

import pytest
from agent_framework import WorkflowExecutor
from agent_framework.orchestrations import GroupChatBuilder, SequentialBuilder, StandardMagenticManager

from agenthost.adapters.agent_framework import orchestrations, runs
from tests.adapters.agent_framework.building import chain, serve
from tests.adapters.agent_framework.test_agents import Counting
from tests.behaviour.steps import user
from tests.differential.scenario import Stage
from tests.differential.workflows.building import agent, desk, progress, task, team
from tests.privacy.conftest import direct  # noqa: F401
from tests.privacy.looking import delete_item_with
from tests.support.client import answer, decide, items, text
from tests.support.model_replies import Call

pytestmark = pytest.mark.sqlite_only
TO_BILLING = Call("handoff_to_billing")


@pytest.fixture
def stage(model):
    return Stage(model.url)


@pytest.mark.parametrize("form", [lambda built: built, lambda built: built.as_agent()])
def test_each_user_stays_with_their_own_specialist(alice, bob, model, stage, form):
    serve(form(desk(stage).build()))
    model.queue(TO_BILLING, "Which bill?")
    hers, his = alice.say("My bill"), bob.say("Hello")
    assert [item["type"] for item in hers["output"]] == ["message"]

    alice.say("May's", after=hers), bob.say("Again", after=his)
    last = [(request.instructions, request.heard) for request in model.requests[-2:]]
    assert last == [("billing", ["My bill", "May's"]), ("triage", ["Hello", "Again"])]


def test_a_message_that_denies_an_approval_still_reaches_the_specialist(alice, model, stage):
    serve(desk(stage).build())
    model.queue(TO_BILLING, "Which bill?")
    for said in ("My bill", "pay 5", "No, wait"):
        alice.say(said, conversation="c")

    assert (model.requests[-1].instructions, stage.ran) == ("billing", [])
    assert model.requests[-1].heard == ["My bill", "pay 5", "No, wait"]


def test_a_handoffs_chat_outlasts_the_limit_on_steps(alice, model, stage):
    built = desk(stage).build()
    built._runner._max_iterations = 3
    serve(built)

    assert {alice.say(conversation="c")["status"] for _ in range(4)} == {"completed"}


def test_the_question_of_a_handoff_that_an_earlier_release_asked_can_be_answered(
    alice, model, stage, monkeypatch
):
    serve(desk(stage).build)
    model.queue(TO_BILLING, "Which bill?")
    with monkeypatch.context() as earlier:
        earlier.setattr(orchestrations, "awaits_a_message", lambda event: False)
        earlier.setattr(runs, "CODEC", runs.FIRST_CODEC)
        asked = alice.say("My bill")
    alice.say("Thanks", after=alice.say(answer(asked, "May's"), after=asked))

    assert (model.requests[-1].instructions, model.requests[-1].heard) == (
        "billing",
        ["My bill", "May's", "Thanks"],
    )


TEAMS = {
    "built": lambda builder: builder.build(),
    "as an agent": lambda builder: builder.build().as_agent(),
    "in a sub-workflow": lambda builder: chain(
        WorkflowExecutor(builder.build(), "t", allow_direct_output=True)
    ),
}


@pytest.mark.parametrize("form", TEAMS)
def test_magentic_does_a_second_task_and_a_replayed_one_alike(alice, model, stage, form):
    serve(TEAMS[form](team(stage, max_round_count=2)))
    model.queue(*task("Three."), *task("Six."), *task("Six."))
    first = alice.say("Count")

    assert text(alice.say("Double it", after=first)) == "Six."
    assert text(alice.say([user("Count"), *first["output"], user("Double it")])) == "Six."
    chained, replayed = ([one.entries for one in model.requests[start : start + 6]] for start in (6, 12))
    assert chained == replayed
    assert chained[0][1][1].endswith("user: Count\nassistant: Three.\n\nThe new message:\nDouble it")


def test_magentic_forgets_a_deleted_task(alice, model, stage):
    serve(team(stage).build())
    model.queue(*task("Three."), *task("Six."))
    alice.say("A secret", conversation="c")
    delete_item_with(alice, "A secret")
    alice.say("Count", conversation="c")

    assert "secret" not in json.dumps([request.body for request in model.requests[6:]])


def test_users_do_not_share_the_manager_that_a_builder_was_given(alice, model, stage):
    manager = StandardMagenticManager(agent(stage, "manager"))
    serve(team(stage, manager=manager).build)
    model.queue(*task("Three."))

    assert (text(alice.say("Count")), manager.task_ledger) == ("Three.", None)


def test_a_group_chats_chair_has_a_session_id_for_each_user(alice, bob, model, stage):
    chair = agent(stage, "chair", context_providers=[counting := Counting()])
    serve(GroupChatBuilder(participants=[agent(stage, "a")], orchestrator_agent=chair).build())
    model.script = lambda request: '{"terminate": true, "reason": ""}'
    alice.say(), bob.say()

    assert len({run[0] for run in counting.runs}) == 2


def test_the_agent_after_an_approval_is_sent_no_result_without_its_call(alice, model, stage):
    serve(
        SequentialBuilder(participants=[agent(stage, "payer", tools=["pay"]), agent(stage, "clerk")]).build()
    )
    model.queue(Call("pay", {"amount": 5}), "Paid.", "Filed.")
    asked = alice.say()

    assert (text(alice.say(decide(asked), after=asked)), model.faults) == ("Filed.", [])


def test_magentics_manager_goes_on_after_an_approval(alice, model, stage):
    serve(team(stage).build())
    model.queue(*task("")[:3], Call("pay", {"amount": 5}), "Paid.", progress(done=True), "Settled.")
    asked = alice.say()

    assert (text(alice.say(decide(asked), after=asked)), stage.ran) == ("Settled.", [("pay", 5)])


def test_a_review_shows_no_tools_results_to_a_caller_who_may_not_see_them(direct, model, stage):  # noqa: F811
    serve(SequentialBuilder(participants=[agent(stage, "a", tools=["look"])]).with_request_info().build())
    model.queue(Call("look", {"page": 7}), "Read.")
    [question] = items(direct.say(), "function_call")

    assert json.loads(question["arguments"])["request"] == {"executor_id": "a", "text": "Read."}
