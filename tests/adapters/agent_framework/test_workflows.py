import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import pytest
from agent_framework import (
    AgentExecutorResponse,
    Executor,
    Message,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowExecutor,
    executor,
    handler,
    response_handler,
)

from tests.adapters.agent_framework.building import Claim, agent, chain, expenses, serve
from tests.adapters.agent_framework.test_agents import Counting
from tests.behaviour.steps import heard, user
from tests.support.client import answer, decide, items, text
from tests.support.model_replies import USAGE, Fail, Hold


def question(response):
    [call] = items(response, "function_call")
    assert call["name"] == "request_info"
    return json.loads(call["arguments"])


@pytest.fixture
def steps():
    steps = []
    serve(expenses(lambda step: steps.append(step)))
    return steps


def test_a_question_pauses_and_its_answer_resumes_once(alice, steps):
    paused = alice.say("5")
    assert (text(paused), question(paused)["request"]) == ("Claim 1. ", {"amount": 5})

    assert text(alice.say(answer(paused, "true"), after=paused)) == "Pay 5."
    refusal = alice.refusal(answer(paused, "true"), previous_response_id=paused["id"])
    assert refusal == (400, "approval_already_used")
    assert steps == ["check", "review", "decided", "pay"]


def test_state_carries_on_along_a_branch_and_no_further(alice, bob, steps):
    paused = alice.say("5")
    done = alice.say(answer(paused, "no"), after=paused)

    assert [text(alice.say("6", after=done)) for _ in range(2)] == ["Claim 2. "] * 2
    assert text(bob.say("6")) == "Claim 1. "


def test_a_new_message_goes_back_to_before_the_abandoned_run(alice, steps):
    first = alice.say("5", conversation="c")
    alice.say(answer(first, "true"), conversation="c")
    alice.say("6", conversation="c")
    instead = alice.say("7", conversation="c")

    assert (text(instead), question(instead)["request"]) == ("Claim 2. ", {"amount": 7})
    assert text(alice.say(answer(instead, "true"), conversation="c")) == "Pay 7."


def test_an_answer_beside_a_message_resumes_and_then_starts_again(alice, steps):
    paused = alice.say("5")
    both = alice.say([*answer(paused, "true"), user("6")], after=paused)

    assert (text(both), question(both)["request"]) == ("Pay 5.Claim 2. ", {"amount": 6})


def test_an_answer_that_does_not_fit_is_explained_and_asked_again(alice, steps):
    paused = alice.say("5")
    again = alice.say(answer(paused, "perhaps"), after=paused)

    assert '{"type": "boolean"}' in text(again)
    assert question(again) == question(paused)
    assert text(alice.say(answer(again, "yes"), after=again)) == "Pay 5."


@pytest.mark.parametrize(
    ("kind", "sent", "received"),
    [
        (str, "5", "'5'"),
        (int | None, "5", "5"),
        (list[str], '["a"]', "['a']"),
        (Literal["go", "stop"], "go", "'go'"),
        (list[Message], "5", "['5']"),
        (Claim, '{"amount": 5}', "Claim(amount=5)"),
    ],
)
def test_an_answer_arrives_as_the_type_that_was_asked_for(alice, kind, sent, received):
    class Ask(Executor):
        @handler
        async def ask(self, said: str, ctx: WorkflowContext):
            await ctx.request_info(said, kind)

        @response_handler
        async def told(self, said: str, response: kind, ctx: WorkflowContext[None, str]):
            await ctx.yield_output(
                repr([one.text for one in response] if kind == list[Message] else response)
            )

    serve(chain(Ask("ask")))
    paused = alice.say()
    assert text(alice.say(answer(paused, sent), after=paused)) == received


def test_a_start_that_takes_a_class_reads_json_and_other_outputs_are_json(alice):
    @executor
    async def double(claim: Claim, ctx: WorkflowContext[None, Claim]):
        await ctx.yield_output(Claim(2 * claim.amount))

    serve(chain(double))
    assert json.loads(text(alice.say('{"amount": 4}'))) == {"amount": 8}
    assert "amount" in text(alice.say("four"))


def test_parallel_questions_may_be_answered_one_at_a_time(alice):
    class Ask(Executor):
        @handler
        async def ask(self, said: str, ctx: WorkflowContext[str]):
            await ctx.request_info(self.id, str)

        @response_handler
        async def told(self, asked: str, response: str, ctx: WorkflowContext[str]):
            await ctx.send_message(response)

    @executor
    async def start(said: str, ctx: WorkflowContext[str]):
        await ctx.send_message(said)

    @executor
    async def join(answers: list[str], ctx: WorkflowContext[None, str]):
        await ctx.yield_output("+".join(sorted(answers)))

    askers = [Ask("a"), Ask("b")]
    builder = WorkflowBuilder(start_executor=start, output_from=[join])
    serve(builder.add_fan_out_edges(start, askers).add_fan_in_edges(askers, join).build())
    paused = alice.say(conversation="c")

    assert alice.say(answer(paused, "1")[:1], conversation="c")["output"] == []
    assert text(alice.say(answer(paused, "2")[1:], conversation="c")) == "1+2"


def test_a_sub_workflow_pauses_and_resumes(alice):
    steps = []
    inner = expenses(lambda step: steps.append(step))
    serve(chain(WorkflowExecutor(inner, "inner", allow_direct_output=True, propagate_request=True)))
    first, second = alice.say("5"), alice.say("6")

    assert text(alice.say(answer(first, "true"), after=first)) == "Pay 5."
    assert text(alice.say(answer(second, "true"), after=second)) == "Pay 6."
    assert steps.count("check") == 2


def test_an_agent_that_gives_no_output_still_reports_its_approved_tool_and_usage(alice, model, ledger):
    @executor
    async def sign(said: AgentExecutorResponse, ctx: WorkflowContext[None, str]):
        await ctx.yield_output("Signed.")

    serve(chain(agent(model, pay=ledger.pay, name="payer"), sign, output_from=[sign]))
    paused = alice.say("pay 5")
    done = alice.say(decide(paused), after=paused)

    assert [item["output"] for item in items(done, "mcp_call")] == ["receipt 5"]
    assert (text(done), done["usage"]["input_tokens"]) == ("Signed.", USAGE["input"])


def test_after_a_failure_the_workflow_goes_on_with_the_stored_result(alice, model, ledger):
    serve(chain(agent(model, pay=ledger.pay, name="payer")))
    paused = alice.say("pay 5", conversation="c")
    model.queue(Fail())
    assert alice.say(decide(paused), conversation="c")["status"] == "failed"

    assert json.loads(text(alice.say([], conversation="c")))["results"] == ["receipt 5"]
    assert ledger.paid == [5]


def test_agents_that_stream_side_by_side_do_not_mix_their_words(alice, model):
    @executor
    async def start(messages: list[Message], ctx: WorkflowContext[list[Message]]):
        await ctx.send_message(messages)

    def script(request):
        if request.instructions == "slow":
            return ["s1 ", hold, "s2"]
        assert hold.reached.wait(60)
        return ["q1 ", "q2"]

    class Release(Counting):
        async def after_run(self, **_):
            hold.release.set()

    hold, model.script = Hold(), script
    slow = agent(model, name="slow", instructions="slow")
    quick = agent(model, name="quick", context_providers=[Release()])
    serve(
        WorkflowBuilder(start_executor=start, output_from="all")
        .add_fan_out_edges(start, [slow, quick])
        .build()
    )

    said = [item["content"][0]["text"] for item in items(alice.say(), "message")]
    assert sorted(said) == ["q1 q2", "s1 s2"]


def test_items_posted_to_the_conversation_reach_the_workflow_once(alice, model):
    serve(chain(agent(model, name="a")))
    alice.say("one", conversation="c")
    alice.http.post("/conversations/c/items", json={"items": [user("posted")]})
    alice.say("two", conversation="c")

    assert heard(alice.say("three", conversation="c")) == ["one", "posted", "two", "three"]


class Notes(Executor):
    """Has state of its own, and a resource that cannot be copied."""

    def __init__(self, meet):
        super().__init__("notes")
        self.notes, self.lock, self.meet = {"said": []}, threading.Lock(), meet

    @handler
    async def note(self, said: str, ctx: WorkflowContext[None, str]):
        self.notes["said"].append(said)
        await asyncio.to_thread(self.meet, 60)
        await ctx.yield_output(" ".join(self.notes["said"]))


@pytest.mark.parametrize("form", ["instance", "factory of one instance", "factory of one executor"])
def test_turns_at_once_never_share_an_executor(alice, bob, form):
    notes = Notes(threading.Barrier(2).wait)
    built = chain(notes)
    forms = {"instance": built, "factory of one instance": lambda: built}
    serve(forms.get(form, lambda: chain(notes)))

    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda caller, said: caller.say(said), (alice, bob), ("hers", "his")))
    assert list(map(text, replies)) == ["hers", "his"]


def test_what_a_factory_builds_is_not_copied(alice):
    def build():
        notes = Notes(lambda _: None)
        notes.notes = shared
        return chain(notes)

    shared = {"said": []}
    serve(build)
    alice.say("one")
    assert shared == {"said": ["one"]}


def test_each_session_gives_an_inner_agent_a_session_id_of_its_own(alice, bob, model):
    serve(chain(agent(model, name="a", context_providers=[counting := Counting()])))
    alice.say(after=alice.say())
    bob.say()

    first, second, his = (run[0] for run in counting.runs)
    assert first == second != his
