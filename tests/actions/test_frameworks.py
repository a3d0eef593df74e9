"""Each framework's tools are on record before they start, once each."""

import asyncio

import pytest

from agenthost.agents import registry
from tests.actions.record import (
    FRAMEWORKS,
    agent_framework,
    break_writes,
    langchain,
    openai_agents,
    outcomes,
    pydantic_ai,
    record,
    serve,
    workflow,
)
from tests.support.client import decide, items
from tests.support.model_replies import Call, Fail, Raw

pytestmark = pytest.mark.sqlite_only
each_framework = pytest.mark.parametrize("build", FRAMEWORKS)
REMOTE = {"type": "mcp_call", "id": "mcp_1", "server_label": "crm", "name": "close", "arguments": "{}"}


@pytest.fixture
def tools():
    """A sync tool and an async one, which note what was on record as they ran."""

    class Tools:
        saw = []

    def pay(amount: int) -> str:
        """Pay."""
        Tools.saw.append(outcomes())
        if not amount:
            raise ValueError("a private detail")
        return "a private receipt"

    async def search(query: str) -> str:
        """Search."""
        Tools.saw.append(await asyncio.to_thread(outcomes))
        return "found"

    Tools.both = (pay, search)
    return Tools


@each_framework
def test_a_tool_is_on_record_as_it_runs_and_after_its_turn_fails(alice, model, tools, build):
    serve(build(model.url, *tools.both), repeatable=["search"])
    model.queue(Call("pay", {"amount": 5}), Call("search", {"query": "tea"}), Fail())

    response = alice.say(store=False)

    assert response["status"] == "failed"
    assert tools.saw == [[("pay", "running")], [("pay", "completed"), ("search", "running")]]
    assert [(one["tool"], one["outcome"], one["repeatable"], one["response_id"]) for one in record()] == [
        ("pay", "completed", False, response["id"]),
        ("search", "completed", True, response["id"]),
    ]
    assert asyncio.run(registry.agents["subject"].inspection()).unseen_effects == (build is workflow)


@each_framework
def test_a_tool_that_raises_has_failed(alice, model, tools, build):
    serve(build(model.url, *tools.both))
    model.queue(Call("pay", {"amount": 0}))

    alice.say()

    assert outcomes() == [("pay", "failed")]


@each_framework
def test_only_calls_that_ran_are_recorded(alice, model, tools, build):
    serve(build(model.url, *tools.both))
    model.queue([Call("pay", {"amount": 5}) for _ in range(3)], "Done.", Call("made_up"))

    alice.say(max_tool_calls=2)
    alice.say()

    assert outcomes() == [("pay", "completed")] * 2 == [("pay", "completed")] * len(tools.saw)


@each_framework
@pytest.mark.parametrize(
    "call", [("pay", {"amount": 5}), ("search", {"query": "tea"})], ids=["sync", "async"]
)
def test_a_tool_that_cannot_be_recorded_does_not_start(alice, model, tools, build, call, monkeypatch):
    serve(build(model.url, *tools.both))
    model.queue(Call(*call))
    break_writes(monkeypatch, "start")

    assert alice.say()["error"]["cause"] == "action_not_recorded"
    assert (tools.saw, record()) == ([], [])


@pytest.mark.parametrize("build", [agent_framework, workflow, openai_agents, pydantic_ai])
def test_a_tool_that_the_model_service_ran_is_recorded_afterwards(alice, model, build):
    serve(build(model.url))
    model.queue([Raw(REMOTE | {"output": "closed", "status": "completed"}), "Done."])

    assert alice.say()["status"] == "completed"

    assert [one["outcome"] for one in record()] == ["completed"]


def test_an_agent_with_a_model_services_tool_has_unseen_effects(api, model):
    from agents import WebSearchTool
    from pydantic_ai import Agent, native_tools
    from pydantic_ai.capabilities import NativeTool

    for agent in (
        agent_framework(model.url, {"type": "web_search"}),
        langchain(model.url, {"type": "web_search"}),
        openai_agents(model.url, WebSearchTool()),
        Agent("test", capabilities=[NativeTool(native_tools.WebSearchTool())]),
    ):
        serve(agent)
        found = asyncio.run(registry.agents.pop("subject").inspection())
        assert (found.problems, found.unseen_effects) == ({}, True)


def test_a_result_that_a_guardrail_stops_is_still_recorded(alice, model, tools):
    from agents import ToolGuardrailFunctionOutput, tool_output_guardrail

    agent = openai_agents(model.url, *tools.both)
    stop = tool_output_guardrail(lambda _: ToolGuardrailFunctionOutput.raise_exception())
    agent.tools[0].tool_output_guardrails = [stop]
    serve(agent)
    model.queue(Call("pay", {"amount": 5}))

    assert items(alice.say(), "mcp_call") == []
    assert outcomes() == [("pay", "completed")]


def test_an_agent_used_as_a_tool_and_its_approved_tool_are_each_recorded_once(alice, model, tools):
    inner = openai_agents(model.url, *tools.both)
    inner.tools[0].needs_approval = True
    serve(openai_agents(model.url, inner.clone(name="clerk").as_tool("clerk", "Pays.")))
    model.queue(Call("clerk", {"input": "go"}), Call("pay", {"amount": 5}))

    paused = alice.say()
    alice.say(decide(paused), after=paused)

    assert outcomes() == [("clerk", "completed"), ("pay", "completed")]


def test_a_local_shell_is_on_record_as_it_runs(alice, model):
    from agents import ShellTool

    saw = []

    async def execute(request):
        saw.extend(await asyncio.to_thread(outcomes))
        return "done"

    serve(openai_agents(model.url, ShellTool(executor=execute)))
    call = {"type": "shell_call", "id": "sh_1", "call_id": "c1", "status": "completed"}
    model.queue(Raw(call | {"action": {"commands": ["true"]}}), "Done.")

    alice.say()

    assert (saw, outcomes()) == ([("shell", "running")], [("shell", "completed")])


def test_a_structured_response_is_no_action(alice, model):
    from langchain.agents import create_agent
    from langchain.agents.structured_output import ToolStrategy
    from langchain_openai import ChatOpenAI

    schema = {"title": "Forecast", "type": "object", "properties": {"sky": {"type": "string"}}}
    serve(
        create_agent(
            ChatOpenAI(model="m", base_url=model.url, api_key="unused"), response_format=ToolStrategy(schema)
        )
    )
    model.queue(Call("Forecast", {"sky": "blue"}))

    assert [call["name"] for call in items(alice.say(), "mcp_call")] == ["Forecast"]
    assert record() == []


def asks_by_interrupt(amount: int) -> str:
    """Pay."""
    from langgraph.types import interrupt

    from agenthost import ApprovalRequest

    return "paid" if interrupt(ApprovalRequest("asks_by_interrupt", {"amount": amount})) else "no"


def asks_by_raising(amount: int) -> str:
    """Pay."""
    from pydantic_ai import ApprovalRequired

    from agenthost import current_turn

    if not current_turn().approvals:
        raise ApprovalRequired
    return "paid"


@pytest.mark.parametrize(("build", "tool"), [(langchain, asks_by_interrupt), (pydantic_ai, asks_by_raising)])
def test_a_tool_that_pauses_itself_is_recorded_when_it_goes_on(alice, model, build, tool):
    serve(build(model.url, tool))
    model.queue(Call(tool.__name__, {"amount": 5}))

    paused = alice.say()
    done = alice.say(decide(paused), after=paused)

    [asked] = items(paused, "mcp_approval_request")
    assert [(one["response_id"], one["approval_id"], one["outcome"]) for one in record()] == [
        (done["id"], asked["id"], "completed")
    ]


def test_a_sync_tool_may_be_called_on_the_event_loop_and_a_node_may_report_its_own_work(alice):
    from langchain_core.messages import AIMessage, ToolMessage
    from langchain_core.tools import tool
    from langgraph.graph import START, MessagesState, StateGraph

    @tool
    def look() -> str:
        """Look."""
        return "seen"

    async def node(state):
        calls = [{"name": name, "args": {}, "id": name, "type": "tool_call"} for name in ("look", "by_hand")]
        results = [look.invoke(calls[0]), ToolMessage("done", tool_call_id="by_hand")]
        return {"messages": [AIMessage("", tool_calls=calls), *results, AIMessage("Done.")]}

    serve(StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile())

    assert len(items(alice.say(), "mcp_call")) == 2
    assert outcomes() == [("look", "completed"), ("by_hand", "completed")]
