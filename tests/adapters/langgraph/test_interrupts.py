"""Interrupts are questions, and an answer runs its step once."""

import json

import pytest
from langgraph.func import entrypoint, task
from langgraph.types import interrupt
from pydantic import BaseModel

from agenthost.agents import registry
from agenthost.testing import ApiError
from tests.adapters.langgraph.graphs import answer, parallel, questions, recite, say, sequence, serve, texts


async def confirm(state):
    return say(repr(interrupt({"about": state["messages"][-1].text})))


@pytest.mark.parametrize(
    ("given", "received"),
    [("yes", "yes"), ("", ""), ("false", False), ("null", None), ('{"a": [1]}', {"a": [1]}), ("{}", {})],
)
def test_an_interrupt_is_a_question(ann, given, received):
    serve(sequence(confirm))
    paused = ann.send("this")

    assert [call["name"] for call in paused.function_calls] == ["request_info"]
    assert questions(paused) == [{"about": "this"}]
    assert paused.answer(given).text == repr(received)
    with pytest.raises(ApiError, match="already decided"):
        paused.answer(given)


def test_a_node_may_ask_several_times(ann):
    serve(sequence(("form", lambda state: say(f"{interrupt('Name?')} {interrupt('Town?')}"))))
    second = ann.send("go").answer("Ann")

    assert questions(second) == ["Town?"]
    assert second.answer("Oslo").text == "Ann Oslo"


@pytest.mark.parametrize("depth", [1, 2])
def test_a_subgraph_goes_on_where_it_paused(ann, depth):
    runs = []

    async def prepare(state):
        runs.append("prepare")
        return say("ready")

    graph = sequence(prepare, confirm)
    for _ in range(depth):
        graph = sequence(("inner", graph.compile()))
    serve(graph)
    paused = ann.send("go")
    done = paused.answer("yes")

    assert (texts(paused), texts(done), runs) == (["ready"], ["'yes'"], ["prepare"])
    assert texts(done.send("again")) == ["ready"]


@pytest.fixture
def both():
    """Two nodes ask at once, and a third finishes meanwhile. Returns what ran after its answer."""
    runs = []

    async def left(state):
        runs.append(answered := interrupt("left"))
        if answered == "fail":
            raise RuntimeError
        return say(answered)

    async def right(state):
        runs.append(answered := interrupt("right"))
        return say(answered)

    async def free(state):
        runs.append("free")
        return say("free")

    async def join(state):
        return say(" ".join(message.text for message in state["messages"]))

    serve(parallel(left, right, free, then=join))
    return runs


def test_parallel_questions_are_answered_one_by_one_and_finished_nodes_stay_finished(ann, both):
    paused = ann.send("go")
    left, right = paused.function_calls
    half = paused.send([answer(right, "R")])
    done = half.send([answer(left, "L")])

    assert (texts(paused), texts(half), half.function_calls) == (["free"], ["R"], [])
    assert texts(done) == ["L", "go free L R"]
    assert both == ["free", "R", "L"]


def test_a_subgraph_does_not_repeat_what_it_said_before_its_pause(ann):
    async def free(state):
        return say("free")

    serve(sequence(("inner", parallel(confirm, free).compile())))
    paused = ann.send("go")

    assert (texts(paused), texts(paused.answer("yes"))) == (["free"], ["'yes'"])


def test_a_used_up_answer_never_runs_its_step_again(host, ann, both):
    host.raise_failures = False
    paused = ann.send("go")
    left, right = paused.function_calls
    assert paused.send([answer(left, "fail")]).status == "failed"

    after = paused.send([answer(right, "R")])

    assert both == ["free", "fail", "R"]
    assert texts(after)[-1].startswith("Outcome unknown")
    assert not after.function_calls
    assert questions(after.send("anew")) == ["left", "right"]


def test_a_new_message_abandons_the_questions_and_keeps_finished_work(ann, both):
    done = ann.send("go").send("instead").answer("L", "R")

    assert texts(done)[-1] == "go free instead free L R"


def test_an_answer_and_a_message_are_taken_in_that_order(ann):
    serve(sequence(confirm))
    paused = ann.send("first")
    reply = paused.send([answer(paused.function_calls[0], "yes"), {"role": "user", "content": "second"}])

    assert (reply.text, questions(reply)) == ("'yes'", [{"about": "second"}])


def test_an_empty_request_leaves_a_pause_as_it_is(ann):
    serve(sequence(confirm))
    paused = ann.send("this")
    idle = paused.send([])

    assert idle.response["output"] == []
    assert idle.send([answer(paused.function_calls[0], "yes")]).text == "'yes'"


class Seat(BaseModel):
    row: int


def test_an_answer_that_does_not_fit_the_schema_is_asked_for_again(ann):
    async def book(state):
        seat, code = interrupt("Seat?", response_schema=Seat), interrupt("Code?", response_schema=str)
        return say(f"{seat.row} {code!r}")

    serve(sequence(book))
    paused = ann.send("go")
    again = paused.answer({"row": "front"})

    assert (
        questions(again)
        == questions(paused)
        == [{"value": "Seat?", "response_schema": Seat.model_json_schema()}]
    )
    assert again.answer({"row": 3}).answer("42").text == "3 '42'"


def test_an_entrypoints_parallel_tasks_all_ask(ann):
    @task
    async def price(item):
        return interrupt(item)

    @entrypoint()
    async def total(items, *, previous=None):
        prices = [price(item) for item in items]
        return (previous or 0) + sum([await one for one in prices])

    serve(total, input=lambda turn: turn.text.split(), output=lambda total: {"total": total})
    paused = ann.send("tea cake")

    assert questions(paused) == ["tea", "cake"]
    assert json.loads(paused.answer(2, 3).send("jam").answer(4).text) == {"total": 9}


@pytest.mark.parametrize("nested", [False, True])
def test_a_changed_graph_refuses_the_answer_and_takes_a_new_message(ann, nested):
    def redeploy(*nodes):
        registry.agents.clear()
        serve(sequence(("inner", sequence(*nodes).compile())) if nested else sequence(*nodes))

    redeploy(confirm)
    paused = ann.send("one")
    other = ann.send("one")

    redeploy(("confirm", lambda state: say(f"Reworded: {interrupt('?')}")))
    assert other.answer("yes").text == "Reworded: yes"

    redeploy(recite)
    with pytest.raises(ApiError) as refused:
        paused.answer("yes")
    assert refused.value.code == "checkpoint_incompatible"
    assert json.loads(paused.send("two").text) == ["one", "two"]
