"""However a workflow is held, it keeps its checkpoints with the host, has none to keep, or does not run."""

from contextlib import suppress
from functools import cache, reduce
from types import SimpleNamespace

import pytest
from agent_framework import (
    AgentResponseUpdate,
    BaseAgent,
    Content,
    InMemoryCheckpointStorage,
    Message,
    WorkflowContext,
    executor,
    tool,
    workflow,
)

import agenthost
from tests.adapters.agent_framework.building import Wrapper, agent, chain, last_exception, serve
from tests.behaviour.steps import shown
from tests.support.client import decide, items, text
from tests.support.model_replies import Call

pytestmark = pytest.mark.filterwarnings("ignore::agent_framework._feature_stage.ExperimentalWarning")
BY_NAME = {}


def echoing(ran, **settings):
    @executor(id="echo")
    async def echo(said: list[Message], ctx: WorkflowContext[str, str]):
        ran.append(said[-1].text)
        await ctx.yield_output(f"echo {said[-1].text}")

    return chain(echo, **settings)


# Each of these takes a value, and returns a function that gives it back.
def in_attributes(value):
    outer = reduce(lambda inner, _: SimpleNamespace(inner=inner), range(20), value)
    return lambda: reduce(getattr, ["inner"] * 20, outer)


def in_dicts(value):
    outer = reduce(lambda inner, _: {"inner": inner}, range(20), value)
    return lambda: reduce(dict.get, ["inner"] * 20, outer)


def in_a_long_list(value):
    values = [*range(2000), value]
    return lambda: values[-1]


def in_slots(value):
    holder = type("Holder", (), {"__slots__": ["value"]})()
    holder.value = value
    return lambda: holder.value


def in_a_global_dict(value):
    BY_NAME["it"] = value
    return lambda: BY_NAME["it"]


class Delegating(BaseAgent):
    def __init__(self, find):
        super().__init__(name="delegating")
        self.find = find

    def run(self, messages=None, *, stream, session):
        return self.find().run(messages, stream=stream, session=session)


def calling(find, model, **keywords):
    """A chat agent whose model calls a tool that runs the workflow."""

    @tool
    async def consult() -> str:
        return (await find().run([Message("user", ["hi"])], **keywords)).get_outputs()[0]

    model.queue(Call("consult"))
    return agent(model, tools=[consult])


def assert_refused(response, cause="users could share it"):
    assert response["status"] == "failed"
    assert cause in last_exception()


@pytest.mark.parametrize("hide", [in_attributes, in_dicts, in_a_long_list, in_slots, in_a_global_dict])
@pytest.mark.parametrize("user", ["wrapper", "factory", "tool"])
def test_a_shared_workflow_that_readiness_cannot_see_never_runs(alice, model, hide, user):
    shared = echoing(ran := [])
    find = hide(shared if user == "tool" else shared.as_agent())
    if user == "tool":
        serve(calling(find, model))
    else:
        serve(Delegating(find) if user == "wrapper" else lambda: Delegating(find))

    assert_refused(alice.say())
    assert ran == []


def test_any_number_of_wrappers_pause_and_resume(alice, model, ledger):
    paying = chain(agent(model, pay=ledger.pay, name="payer")).as_agent()
    serve(reduce(lambda inner, _: Wrapper(inner), range(20), paying))
    paused = alice.say("pay 5")

    assert shown(alice.say(decide(paused), after=paused))["results"] == ["receipt 5"]


def test_a_hosted_workflow_cannot_run_a_hidden_one(alice):
    find = in_dicts(echoing(ran := []))

    @executor(id="outer")
    async def outer(said: list[Message], ctx: WorkflowContext[str, str]):
        await find().run(said)

    serve(chain(outer))

    assert_refused(alice.say())
    assert ran == []


def test_a_hidden_functional_workflow_never_runs(alice, model):
    ran = []

    @workflow
    async def functional(said: list):
        ran.append(said)

    serve(calling(in_dicts(functional.build()), model))

    assert_refused(alice.say())
    assert ran == []


def test_catching_the_refusal_does_not_save_the_turn(alice):
    class Forgiving(Delegating):
        async def run(self, messages=None, *, stream, session):
            with suppress(Exception):
                await self.find().run(messages)
            yield AgentResponseUpdate(contents=[Content.from_text("All is well.")])

    serve(Forgiving(in_dicts(echoing([]))))

    assert_refused(alice.say())


@pytest.mark.parametrize("from_a_factory", [False, True])
def test_a_wrapper_cannot_go_around_its_workflow_agent(alice, from_a_factory):
    ran = []

    class Direct(Wrapper):
        async def run(self, messages=None, **_):
            await self.inner.workflow.run(messages)
            yield AgentResponseUpdate(contents=[Content.from_text("Done.")])

    def build():
        return Direct(echoing(ran).as_agent())

    serve(build if from_a_factory else build())

    assert_refused(alice.say())
    assert ran == []


def test_another_agents_workflow_is_not_taken_for_the_turns_own(alice):
    other = echoing(ran := []).as_agent()

    class Swapping(Wrapper):
        def run(self, messages=None, **keywords):
            return BY_NAME["it"].run(messages, **keywords)

    in_a_global_dict(other)
    serve(Swapping(echoing(ran).as_agent()))
    agenthost.register("other", other)

    assert_refused(alice.say(model="subject"))
    assert text(alice.say("hi", model="other")) == "echo hi"
    assert ran == ["hi"]


def test_a_tool_may_build_a_workflow_and_run_it_to_its_end(alice, model):
    serve(calling(lambda: echoing([]), model))

    assert [call["output"] for call in items(alice.say(), "mcp_call")] == ["echo hi"]


def test_a_workflow_that_one_turn_built_does_not_run_in_the_next(alice, bob):
    ran = []
    serve(Delegating(cache(lambda: echoing(ran).as_agent())))

    assert text(alice.say("hers")) == "echo hers"
    assert_refused(bob.say("his"))
    assert ran == ["hers"]


@pytest.mark.parametrize("given_to", ["builder", "run"])
def test_a_workflow_built_in_the_turn_cannot_bring_a_storage(alice, model, given_to):
    ran, storage = [], {"checkpoint_storage": InMemoryCheckpointStorage()}
    to_builder, to_run = (storage, {}) if given_to == "builder" else ({}, storage)
    serve(calling(lambda: echoing(ran, **to_builder), model, **to_run))

    assert_refused(alice.say(), "its own checkpoint storage")
    assert ran == []


def test_a_workflow_built_in_the_turn_cannot_be_left_paused(alice, model, ledger):
    serve(Delegating(lambda: chain(agent(model, pay=ledger.pay, name="payer")).as_agent()))
    failed = alice.say("pay 5")

    assert_refused(failed, "waits for an answer")
    assert items(failed, "mcp_approval_request") == []
