"""Each framework's own ways to make a file."""

import asyncio
import threading
from dataclasses import dataclass
from typing import Annotated

import agent_framework as af
import agents
import pydantic
import pydantic_ai as pai
import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langchain_openai import ChatOpenAI
from langgraph.config import get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from pydantic_ai.models.function import FunctionModel

from agenthost import File
from tests.actions import record
from tests.actions.record import serve
from tests.adapters.agent_framework.building import chain
from tests.behaviour.conftest import model  # noqa: F401
from tests.privacy.conftest import direct  # noqa: F401
from tests.support.client import items, text
from tests.support.database import everything_stored, lose_lease
from tests.support.model_replies import Call, InContainer, Raw
from tests.support.servers import wait_until
from tests.support.turn_files import PDF, PNG, citations, delete, downloads, encoded, upload, with_files

# ruff: noqa: F811
pytestmark = pytest.mark.sqlite_only
REPORT = File("may.pdf", PDF)
IMAGE = {"type": "image_generation_call", "id": "ig_1", "status": "completed", "output_format": "png"}


def langchain(url, *tools):
    return create_agent(ChatOpenAI(model="m", base_url=url, api_key="unused", use_responses_api=True), tools)


BUILDERS = [record.agent_framework, record.workflow, langchain, record.openai_agents, record.pydantic_ai]


@pytest.mark.parametrize("build", BUILDERS)
def test_a_models_image_reaches_a_direct_caller_and_goes_when_it_is_deleted(direct, model, build):
    serve(build(model.url))
    model.queue([Raw(IMAGE | {"result": encoded(PNG)}), "Drawn."])
    response = direct.say()

    assert (text(response), downloads(direct, response)) == ("Drawn.", [("image.png", PNG)])
    delete(direct, citations(response)[0]["file_id"])
    assert encoded(PNG).encode() not in everything_stored()
    assert direct.say(after=response)["status"] == "completed"


@pytest.mark.parametrize("build", BUILDERS[:3])  # The other two frameworks ask their model again.
def test_a_models_image_needs_no_text(alice, model, build):
    serve(build(model.url))
    model.queue([Raw(IMAGE | {"result": encoded(PNG)})])
    response = alice.say()

    assert (text(response), downloads(alice, response)) == ("", [("image.png", PNG)])
    assert downloads(alice, alice.say(after=response)) == []


@pytest.mark.parametrize("build", [record.agent_framework, langchain, record.openai_agents])
def test_a_file_that_stays_at_the_model_service_is_reported(alice, model, build):
    serve(build(model.url))
    model.queue(["See it.", InContainer("cfile_1", "plot.png")])
    response = alice.say()
    [call] = items(response, "mcp_call")

    assert (text(response), call["name"]) == ("See it.", "attachment")
    assert call["attachments"] == [{"type": "input_file", "filename": "plot.png", "file_id": "cfile_1"}]
    assert alice.say(after=response)["status"] == "completed"


@dataclass
class Filed:
    pages: int
    file: File


class Modelled(pydantic.BaseModel):
    file: File
    margin: str = pydantic.Field("for staff only", exclude=True)


@pytest.mark.parametrize("build", BUILDERS)
def test_files_anywhere_in_a_tools_result_reach_a_direct_caller(direct, model, build):
    def report():
        """Make a report."""
        return {"all": [Filed(3, REPORT), Modelled(file=File("a.txt", b"the notes"))]}

    serve(build(model.url, report))
    model.queue(Call("report"), "Here.")

    assert downloads(direct, direct.say()) == [("may.pdf", PDF), ("a.txt", b"the notes")]
    [result] = model.requests[-1].results
    assert ("may.pdf" in result, "a.txt" in result, "the notes" in result) == (True, True, False)
    assert "for staff only" not in result


def test_a_langchain_tools_own_message_stays_a_message(alice, model):
    def report(call_id: Annotated[str, InjectedToolCallId]):
        """Make a report."""
        return ToolMessage("Made.", artifact=REPORT, tool_call_id=call_id)

    serve(langchain(model.url, report))
    model.queue(Call("report"), "Here.")

    assert (downloads(alice, alice.say()), model.requests[-1].results) == ([("may.pdf", PDF)], ["Made."])


OWN_PDFS = {
    record.agent_framework: af.Content.from_data(PDF, "application/pdf"),
    langchain: [
        {"type": "file", "base64": encoded(PDF), "mime_type": "application/pdf", "filename": "a.pdf"}
    ],
    record.openai_agents: agents.ToolOutputFileContent(file_data=encoded(PDF), filename="a.pdf"),
    record.pydantic_ai: pai.BinaryContent(PDF, media_type="application/pdf"),
}
OWN_PDFS[record.workflow] = OWN_PDFS[record.agent_framework]


@pytest.mark.parametrize("build", OWN_PDFS)
def test_a_tools_pdf_in_its_frameworks_form_reaches_the_model_and_the_client(alice, model, build):
    def report():
        """Make a report."""
        return OWN_PDFS[build]

    serve(build(model.url, report))
    model.queue(Call("report"), "Here.")
    [(name, data)] = downloads(alice, alice.say())

    assert (name[-4:], data) == (".pdf", PDF)
    assert encoded(PDF) in str(model.requests[-1].body)


def test_a_tools_file_is_not_sent_when_a_guardrail_trips(alice, model):
    def report():
        """Make a report."""
        return REPORT

    agent = record.openai_agents(model.url, report)
    agent.output_guardrails = [agents.OutputGuardrail(lambda *_: agents.GuardrailFunctionOutput(None, True))]
    serve(agent)
    model.queue(Call("report"), "Here.")
    response = alice.say()

    assert (response["status"], citations(response), alice.get("/files")["data"]) == ("failed", [], [])


@pytest.mark.parametrize("output_type", [pai.BinaryImage, [str, pai.BinaryImage]])
def test_pydantic_ais_image_output_is_a_file_and_no_text(alice, output_type):
    def draw(*_):
        return pai.ModelResponse([pai.FilePart(pai.BinaryImage(PNG, media_type="image/png"))])

    serve(pai.Agent(FunctionModel(draw, profile={"supports_image_output": True}), output_type=output_type))
    response = alice.say()

    assert (text(response), downloads(alice, response)) == ("", [("image.png", PNG)])


def test_a_graphs_message_may_have_files(alice):
    def make(state):
        blocks = [
            {"type": "text", "text": "Here."},
            {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{encoded(PNG)}"}},
            {"type": "audio", "base64": encoded(b"a tune"), "mime_type": "audio/mpeg"},
            {"type": "image", "url": "https://example.com/a b.png"},
        ]
        return {"messages": [AIMessage(blocks)]}

    serve(StateGraph(MessagesState).add_node(make).add_edge(START, "make").compile())
    response = alice.say()

    assert downloads(alice, response) == [("image.png", PNG), ("audio.mp3", b"a tune")]
    assert text(response).split() == ["Here.", "<https://example.com/a%20b.png>"]


def test_a_tool_that_a_node_calls_itself_gives_its_file(alice):
    @tool
    def report():
        """Make a report."""
        return REPORT

    graph = StateGraph(MessagesState).add_node("make", lambda _: {"messages": [AIMessage(report.invoke({}))]})
    serve(graph.add_edge(START, "make").compile())

    assert downloads(alice, alice.say()) == [("may.pdf", PDF)]


def test_a_graphs_writer_and_output_may_give_files(alice):
    class State(MessagesState):
        files: list

    def make(state):
        get_stream_writer()(File("early.txt", b"early"))
        return {"files": [REPORT]}

    graph = StateGraph(State).add_node(make).add_edge(START, "make").compile()
    serve(graph, output=lambda state: ["Here.", *state["files"]])
    response = alice.say(after=alice.say())

    assert (text(response), downloads(alice, response)) == (
        "Here.",
        [("early.txt", b"early"), ("may.pdf", PDF)],
    )


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_workflows_outputs_may_be_files(alice, wrapped):
    async def make(said: list[af.Message], ctx: af.WorkflowContext[str, object]):
        await ctx.yield_output(af.Content.from_data(PNG, "image/png"))
        await ctx.yield_output({"total": 5, "report": REPORT})

    workflow = chain(af.executor(make, id="make"))
    serve(workflow.as_agent() if wrapped else workflow)
    response = alice.say()

    assert downloads(alice, response) == [("image.png", PNG), ("may.pdf", PDF)]
    assert text(response) == '{"total": 5, "report": "may.pdf"}'


def test_a_resumed_workflow_gives_the_file_of_its_repeated_step_once(alice):
    stuck = threading.Event()

    async def first(said: str, ctx: af.WorkflowContext[File]):
        await ctx.send_message(REPORT)

    async def second(file: File, ctx: af.WorkflowContext[str, File]):
        await ctx.yield_output(file)
        if not stuck.is_set():
            stuck.set()
            await asyncio.Event().wait()

    serve(chain(af.executor(first, id="first"), af.executor(second, id="second")), resumable=True)
    running = alice.say(background=True)
    assert stuck.wait(60)
    wait_until(lambda: alice.get("/files")["data"])
    lose_lease()

    assert downloads(alice, alice.wait(running)) == [("may.pdf", PDF)]
    assert len(alice.get("/files")["data"]) == 1


def test_a_workflow_is_given_an_uploaded_file_until_it_is_deleted(alice, model):
    serve(record.workflow(model.url))
    file = upload(alice)
    first = alice.say([with_files("Look.", file)])
    second = alice.say(after=first)
    assert encoded(PDF) in str(model.requests[-1].body)

    delete(alice, file)

    assert encoded(PDF).encode() not in everything_stored()
    assert items(alice.say(after=second), "message")
    assert encoded(PDF) not in str(model.requests[-1].body)
