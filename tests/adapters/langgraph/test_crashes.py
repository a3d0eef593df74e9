"""A resumable background turn goes on from its last finished node, and uses no answer twice."""

import asyncio
import json

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.prebuilt import ToolNode
from langgraph.types import interrupt

from agenthost.adapters.langgraph import needs_approval
from agenthost.agents import registry
from checkpoints_app.models import Checkpoint
from sessions_app.models import Turn
from tests.adapters.langgraph.graphs import parallel, say, sequence, serve, tool_loop
from tests.support.client import answer, decide, items, text
from tests.support.database import content, lose_lease, rows
from tests.support.model_replies import Hold
from tests.support.servers import wait_until


def lose_the_lease(saved):
    """What the sweep does to the running turn once its process has died, after the node `saved`."""
    [turn] = rows(Turn, status="in_progress")
    if saved:
        wait_until(lambda: saved.encode() in [content(row, "label") for row in rows(Checkpoint, turn=turn)])
    lose_lease()


@pytest.fixture
def runs():
    return []


@pytest.fixture
def step(runs):
    """Makes a node that says its name, and whose first run may crash."""

    def make(name, *, crashes=False, after=None, asks=False):
        async def node(state):
            if asks:
                interrupt("Sure?")
            runs.append(name)
            if crashes and runs.count(name) == 1:
                await asyncio.to_thread(lose_the_lease, after)
                await asyncio.Event().wait()
            return say(f"{name} ")

        node.__name__ = name
        return node

    return make


def in_background(caller, input="go", **fields):
    response = caller.stream(input, background=True, conversation="c", **fields)[-1]["response"]
    assert response["status"] == "completed", response["error"]
    return response


async def count(state):
    return say(str(len(state["messages"])))


@pytest.mark.parametrize("nested", [False, True])
def test_finished_nodes_neither_run_nor_speak_again(alice, step, runs, nested):
    graph = sequence(step("a"), step("b", crashes=True, after="a"), count)
    serve(sequence(("inner", graph.compile())) if nested else graph, resumable=True)

    assert text(in_background(alice)) == "a b 3"
    assert runs == ["a", "b", "b"]
    assert text(alice.say("again", conversation="c")) == "a b 7"


def test_a_node_that_finished_beside_the_crash_stays_finished(alice, step, runs):
    serve(parallel(step("a"), step("b", crashes=True, after="a"), then=count), resumable=True)

    assert text(in_background(alice)) == "a b 3"
    assert sorted(runs) == ["a", "b", "b"]


def test_a_crash_before_the_first_save_starts_the_turn_again(alice, step):
    serve(sequence(step("a", crashes=True), count), resumable=True)

    assert text(in_background(alice)) == "a 2"


def test_a_crash_after_an_answered_step_goes_on(alice, step, runs):
    serve(sequence(step("a", asks=True), step("b", crashes=True, after="a")), resumable=True)

    assert text(in_background(alice, answer(in_background(alice), "yes"))) == "a b "
    assert runs == ["a", "b", "b"]


@pytest.mark.parametrize("saved", [None, "other"])
def test_a_crash_in_an_answered_step_does_not_repeat_it(alice, step, runs, saved):
    others = [step("other", asks=True)] if saved else []
    serve(parallel(step("a", asks=True, crashes=True, after=saved), *others), resumable=True)

    done = in_background(alice, answer(in_background(alice), "yes"))

    assert "Outcome unknown" in text(done)
    assert not items(done, "function_call")
    assert items(alice.say("anew", conversation="c"), "function_call")
    assert runs.count("a") == 1


def test_a_crash_before_the_commit_asks_again_and_runs_nothing(alice, step, runs, monkeypatch):
    serve(sequence(step("a"), step("b", asks=True)), resumable=True)
    agent, attempts = registry.agents["graph"], []
    run = type(agent.adapter).run

    async def crash_at_the_end(adapter, turn):
        async for output in run(adapter, turn):
            yield output
        attempts.append(turn.resumed)
        if len(attempts) == 1:
            await asyncio.to_thread(lose_the_lease, "end of turn")

    monkeypatch.setattr(type(agent.adapter), "run", crash_at_the_end)
    paused = in_background(alice)

    assert (text(paused), attempts) == ("a ", [False, True])
    assert text(alice.say(answer(paused, "yes"), conversation="c")) == "b "
    assert runs == ["a", "b"]


@pytest.mark.parametrize("middleware", [False, True])
@pytest.mark.parametrize("crashes_in", ["the tool", "the model"])
def test_an_approved_tool_runs_once(alice, model, llm, runs, middleware, crashes_in):
    async def pay(amount: int) -> str:
        """Pay an amount."""
        runs.append(amount)
        if crashes_in == "the tool":
            await asyncio.to_thread(lose_the_lease, None)
            await asyncio.Event().wait()
        return "receipt"

    if middleware:
        serve(create_agent(llm, [pay], middleware=[HumanInTheLoopMiddleware({"pay": True})]), resumable=True)
    else:
        serve(tool_loop(llm, ToolNode([pay], awrap_tool_call=needs_approval("pay"))), resumable=True)
    paused = in_background(alice, "pay 5")
    if crashes_in == "the model":
        model.queue(hold := Hold())
    running = alice.say(decide(paused), background=True, conversation="c")
    if crashes_in == "the model":
        assert hold.reached.wait(60)
        lose_the_lease("tools")

    done = alice.wait(running)

    [result] = json.loads(text(done))["results"]
    assert result.startswith("receipt" if crashes_in == "the model" else "Outcome unknown")
    assert (runs, len(items(done, "mcp_call"))) == ([5], 1)
