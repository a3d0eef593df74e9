"""A workflow is redirected behind any wrapper, or else is not served."""

import pytest
from agent_framework import (
    AgentResponseUpdate,
    BaseAgent,
    Content,
    InMemoryCheckpointStorage,
    ResponseStream,
    WorkflowExecutor,
    agent_middleware,
    workflow,
)

from tests.adapters.agent_framework.building import WithMiddleware, Wrapper, agent, chain, problems, serve
from tests.behaviour.steps import shown
from tests.support.client import decide, items, text


def in_a_closure(inner):
    class Hidden(BaseAgent):
        def run(self, messages=None, **keywords):
            return inner.run(messages, **keywords)

    return Hidden()


class Buffering(Wrapper):
    async def run(self, messages=None, *, stream, session):
        for message in (await self.inner.run(messages, session=session)).messages:
            yield AgentResponseUpdate(role="assistant", contents=message.contents)


@agent_middleware
async def passing(context, call_next):
    await call_next()


@pytest.fixture
def paying(model, ledger):
    return chain(agent(model, pay=ledger.pay, name="payer"))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda built: built.as_agent(),
        lambda built: WithMiddleware(built, middleware=[passing]),
        lambda built: in_a_closure(built.as_agent()),
        lambda built: Buffering(built.as_agent()),
        lambda built: lambda: Wrapper(built.as_agent()),
    ],
    ids=["as_agent", "middleware", "closure", "buffering", "factory"],
)
def test_two_users_pause_and_resume_behind_a_wrapper(alice, bob, paying, ledger, wrap):
    serve(wrap(paying))
    hers, his = alice.say("pay 5"), bob.say("pay 7")

    assert shown(alice.say(decide(hers), after=hers)) == {"heard": ["pay 5"], "results": ["receipt 5"]}
    done = bob.say(decide(his), after=his)
    assert [item["output"] for item in items(done, "mcp_call")] == ["receipt 7"]
    assert ledger.paid == [5, 7]


def test_middleware_changes_what_goes_in_and_what_comes_out(alice, paying, model):
    def shout(update):
        update.contents = [Content.from_text(update.text.upper())]

    @agent_middleware
    async def censor(context, call_next):
        context.messages[-1].contents = [Content.from_text("censored")]
        context.stream_transform_hooks.append(shout)
        await call_next()

    serve(WithMiddleware(paying, middleware=[censor]))
    model.queue(["qui", "et"])

    assert text(alice.say("a secret")) == "QUIET"
    assert model.requests[0].heard == ["censored"]


def test_a_pause_whose_answer_a_guard_stops_is_asked_again(alice, paying, ledger):
    async def refusal():
        yield AgentResponseUpdate(contents=[Content.from_text("Not now.")])

    @agent_middleware
    async def guard(context, call_next):
        if next(is_open):
            await call_next()
        else:
            context.result = ResponseStream(refusal())

    is_open = iter([True, False, True])
    serve(WithMiddleware(paying, middleware=[guard]))
    paused = alice.say("pay 5")
    stopped = alice.say(decide(paused), after=paused)

    assert (text(stopped), ledger.paid) == ("Not now.", [])
    assert shown(alice.say(decide(stopped), after=stopped))["results"] == ["receipt 5"]


def test_a_wrapper_that_retries_cannot_run_an_approved_tool_twice(alice, paying, ledger):
    class Twice(Wrapper):
        async def run(self, messages=None, **keywords):
            for _ in range(1 if messages[-1].text else 2):
                async for update in self.inner.run(messages, **keywords):
                    yield update

    serve(Twice(paying.as_agent()))
    paused = alice.say("pay 5")

    assert alice.say(decide(paused), after=paused)["status"] == "failed"
    assert ledger.paid == [5]


async def test_a_registered_workflow_still_runs_outside_the_host(paying, model):
    serve(front := paying.as_agent())
    model.queue("Hello.")
    assert (await front.run("hi")).text == "Hello."


def stored(model):
    return chain(agent(model, name="a"), checkpoint_storage=InMemoryCheckpointStorage())


def plain(model):
    return chain(agent(model, name="a"))


async def echo(said: str):
    return said


REFUSED = {
    "own storage": (stored, "own checkpoint storage"),
    "own storage, wrapped": (lambda model: Wrapper(stored(model).as_agent()), "own checkpoint storage"),
    "own storage, from a factory": (lambda model: lambda: stored(model), "own checkpoint storage"),
    "own storage, nested": (
        lambda model: chain(WorkflowExecutor(stored(model), "s")),
        "own checkpoint storage",
    ),
    "driven by its wrapper": (lambda model: Wrapper(plain(model)), "cannot redirect"),
    "as a tool": (
        lambda model: agent(model, tools=[plain(model).as_agent("w").as_tool()]),
        "cannot redirect",
    ),
    "as an inner agent": (lambda model: chain(plain(model).as_agent("w")), "second workflow"),
    "two of them": (lambda model: Wrapper([plain(model).as_agent() for _ in range(2)]), "second workflow"),
    "functional": (lambda model: workflow(echo).build(), "cannot redirect"),
    "an inner agent stores": (
        lambda model: chain(agent(model, "responses", name="a", default_options={"store": True})),
        "allow_stored_output",
    ),
}


@pytest.mark.filterwarnings("ignore::agent_framework._feature_stage.ExperimentalWarning")
@pytest.mark.parametrize("case", REFUSED)
def test_what_cannot_be_kept_by_the_host_fails_readiness(alice, model, case):
    build, cause = REFUSED[case]
    serve(build(model))

    assert cause in problems(alice)
    assert model.requests == []


def test_readiness_names_a_generated_executor_id(alice, model):
    serve(chain(unnamed := agent(model)))
    assert unnamed.id in problems(alice)
