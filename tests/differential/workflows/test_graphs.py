"""Workflows that are built by hand behave as they do when they are run directly."""

from datetime import datetime
from typing import Never

import pytest
from agent_framework import (
    AgentExecutor,
    AgentExecutorResponse,
    AgentSession,
    Case,
    Default,
    Executor,
    FunctionTool,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowExecutor,
    executor,
    handler,
    response_handler,
)
from pydantic import BaseModel

from tests.adapters.agent_framework.building import chain
from tests.differential import mishaps
from tests.differential.comparing import compare
from tests.differential.scenario import Answer, Decide, Say, Scenario
from tests.differential.workflows.building import APIS, HIDDEN, agent, desk, says
from tests.differential.workflows.direct import Direct
from tests.support.model_replies import Call, Cite, CutShort, Fail, Raw

pytestmark = pytest.mark.sqlite_only
PICTURE = "data:image/png;base64,aGk="


class Meeting(BaseModel):
    at: datetime


def zoned_time():
    @executor
    async def book(read: AgentExecutorResponse, ctx: WorkflowContext[Meeting, Meeting]):
        ctx.set_state("booked", read.agent_response.value)
        await ctx.yield_output(read.agent_response.value)

    def build(stage):
        return chain(agent(stage, "reader", options={"response_format": Meeting}), book, output_from=[book])

    said = '{"at": "2030-01-02T09:00:00+01:00"}'
    return Scenario(build, [Say("At nine", said), Say("Again", said)], says(said, said))


def drafts(form):
    def build(stage):
        drafter, editor = agent(stage, "drafter"), agent(stage, "editor")
        return form(chain(drafter, editor, intermediate_output_from=[drafter], output_from=[editor]))

    def check(record):
        assert (record.got[0].commentary, record.got[0].text) == ("rough notes", '{"title": "Tides"}')

    return Scenario(build, [Say("Write", ["rough ", "notes"], '{"title": "Tides"}')], check)


def inside(workflow):
    return chain(WorkflowExecutor(workflow, "inner", allow_direct_output=True, propagate_request=True))


def sources(form):
    def check(record):
        assert record.got[0].sources == ["https://example.com/tides"]

    steps = [Say("Why?", ["The moon.", Cite("https://example.com/tides", "Tides")])]
    return Scenario(lambda stage: form(chain(agent(stage, "a", "responses"))), steps, check)


def cut_short(form):
    def check(record):
        assert record.got[0].status == "incomplete"

    return Scenario(lambda stage: form(chain(agent(stage, "a"))), [Say("Talk", ["So", CutShort()])], check)


def approvals_in_a_sub_workflow():
    def check(record):
        assert record.ran == [[], [("look", 1), ("pay", 5)]]

    calls = [Call("pay", {"amount": 5}), Call("pay", {"amount": 7}), Call("look", {"page": 1})]
    steps = [Say("Pay", calls), Decide([True, False], "Paid one.")]
    return Scenario(lambda stage: inside(chain(agent(stage, "a", tools=["look", "pay"]))), steps, check)


def handoff_in_a_sub_workflow():
    steps = [Say("My bill", Call("handoff_to_billing"), "Which?"), Say("May's", "Found.")]
    return Scenario(
        lambda stage: inside(desk(stage).build()), steps, says("Which?", "Found."), differs=HIDDEN
    )


def shared_state_and_a_switch():
    @executor
    async def count(said: str, ctx: WorkflowContext[int]):
        ctx.set_state("turns", ctx.get_state("turns", 0) + 1)
        await ctx.send_message(ctx.get_state("turns"))

    def saying(word):
        async def say(number: int, ctx: WorkflowContext[Never, str]):
            await ctx.yield_output(f"{word} {ctx.get_state('turns')}")

        return executor(say, id=word)

    def build(stage):
        cases = [Case(lambda number: number % 2, saying("odd")), Default(saying("even"))]
        return (
            WorkflowBuilder(start_executor=count, output_from="all")
            .add_switch_case_edge_group(count, cases)
            .build()
        )

    return Scenario(build, [Say("a"), Say("b"), Say("c")], says("odd 1", "even 2", "odd 3"), differs=HIDDEN)


class Guessing(Executor):
    tries = 0

    @handler
    async def start(self, said: str, ctx: WorkflowContext):
        await ctx.request_info("A number?", int)

    @response_handler
    async def guessed(self, asked: str, number: int, ctx: WorkflowContext[Never, str]):
        self.tries += 1
        await (ctx.yield_output(f"In {self.tries}.") if number == 7 else ctx.request_info("Another?", int))

    async def on_checkpoint_save(self):
        return {"tries": self.tries}

    async def on_checkpoint_restore(self, state):
        self.tries = state["tries"]


def questions_in_a_loop():
    steps = [Say("Play"), Answer("3"), Answer("7")]
    return Scenario(lambda stage: chain(Guessing("game")), steps, says("", "", "In 2."))


def a_tool_that_the_client_runs():
    def build(stage):
        return chain(agent(stage, "a", tools=[FunctionTool(name="locate", input_model={"type": "object"})]))

    def check(record):
        assert record.requests[1][0].results == ["Oslo"]

    return Scenario(build, [Say("Where?", Call("locate")), Answer("Oslo", "In Oslo.")], check)


def one_session_for_two_agents():
    def build(stage):
        session = AgentSession()
        steps = (
            AgentExecutor(agent(stage, name), session=session, context_mode="last_agent") for name in "ab"
        )
        return chain(*steps)

    def check(record):
        assert "B2" in record.requests[2][0].said("assistant")

    return Scenario(build, [Say(str(n), f"A{n}", f"B{n}") for n in (1, 2, 3)], check)


class Noting(Executor):
    """Gives its agent a method of its own, and a closure over itself."""

    def __init__(self, stage):
        super().__init__("noting")

        def clear() -> str:
            self.notes.append("cleared")
            return "Cleared."

        self.notes, self.agent = [], agent(stage, "a", tools=[self.note, clear])

    def note(self, line: str) -> str:
        self.notes.append(line)
        return "Noted."

    @handler
    async def listen(self, said: str, ctx: WorkflowContext[Never, str]):
        await self.agent.run(said)
        await ctx.yield_output(" ".join(self.notes))


def an_executors_own_tools():
    steps = [Say("Note", Call("note", {"line": "tea"}), Call("clear"), "Done.")]
    return Scenario(lambda stage: chain(Noting(stage)), steps, says("tea cleared"))


def an_image():
    def check(record):
        assert [one.rest for one in record.requests[1][0].conversation() if one.rest] == [("aGk=",)]

    parts = [{"type": "input_text", "text": "What?"}, {"type": "input_image", "image_url": PICTURE}]
    steps = [Say(parts, "A dot."), Say("Sure?", "Yes.")]
    return Scenario(lambda stage: chain(agent(stage, "a", "anthropic")), steps, check)


def a_search_at_the_model_service():
    page = {"type": "web_search_result", "url": "https://example.com", "title": "A", "encrypted_content": "x"}
    call = Raw({"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}})
    found = Raw({"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [page]})

    def check(record):
        assert "encrypted_content" in str(record.requests[1][0].body)

    steps = [Say("Search", [call, found, "Found."]), Say("More", "No more.")]
    return Scenario(lambda stage: chain(agent(stage, "a", "anthropic")), steps, check)


def malformed_calls_and_a_failure():
    def check(record):
        assert (record.ran, record.got[1].status) == ([[], []], "failed")

    steps = [Say("Read", [Call("look", "{not json"), Call("missing")], "Sorry."), Say("Again", Fail())]
    return Scenario(lambda stage: chain(agent(stage, "a", tools=["look"])), steps, check, differs=HIDDEN)


SCENARIOS = {
    "a zoned time": zoned_time(),
    "drafts": drafts(lambda built: built),
    "drafts in a sub-workflow": drafts(inside),
    "sources": sources(lambda built: built),
    "sources through as_agent": sources(lambda built: built.as_agent()),
    "cut short": cut_short(lambda built: built),
    "cut short in a sub-workflow": cut_short(inside),
    "approvals in a sub-workflow": approvals_in_a_sub_workflow(),
    "handoff in a sub-workflow": handoff_in_a_sub_workflow(),
    "shared state and a switch": shared_state_and_a_switch(),
    "questions in a loop": questions_in_a_loop(),
    "a tool that the client runs": a_tool_that_the_client_runs(),
    "one session for two agents": one_session_for_two_agents(),
    "an executor's own tools": an_executors_own_tools(),
    "a search at the model service": a_search_at_the_model_service(),
    "an image": an_image(),
    "malformed calls and a failure": malformed_calls_and_a_failure(),
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_workflow_behaves_as_it_does_directly(api, name):
    compare(api, SCENARIOS[name], Direct)


FORMS = {
    "one agent": lambda stage, kind: chain(agent(stage, "a", kind, tools=["look", "pay"])),
    "as an agent": lambda stage, kind: chain(agent(stage, "a", kind, tools=["look", "pay"])).as_agent(),
    "handoff": lambda stage, kind: desk(stage, kind).build(),
}


@pytest.mark.parametrize(("kind", "form"), list(zip(APIS, FORMS, strict=True)))
def test_requests_stay_well_formed_after_mishaps(api, kind, form):
    mishaps.survive(api, lambda stage: FORMS[form](stage, kind), seed=1, turns=25)
