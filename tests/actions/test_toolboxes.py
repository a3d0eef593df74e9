import asyncio

import mcp_types as types
import pytest
from starlette.responses import Response

from agenthost.toolboxes import tools_for
from tests.actions.record import break_writes, outcomes, record, serve
from tests.support.client import decide, items
from tests.support.model_replies import Call
from tests.toolboxes.agents import FRAMEWORKS, caller, calls

pytestmark = pytest.mark.sqlite_only


@pytest.mark.parametrize("build", FRAMEWORKS)
def test_each_call_is_recorded_once_under_its_toolbox(alice, shop, model, build):
    shop.hints["search"] = types.ToolAnnotations(read_only_hint=True)
    serve(build(model.url), toolboxes=[shop.toolbox()])
    model.queue(Call("search", {"query": "tea"}), Call("pay", {"amount": 5}))

    paused = alice.say()
    alice.say(decide(paused), after=paused)

    [asked] = items(paused, "mcp_approval_request")
    assert [
        (one["server_label"], one["tool"], one["repeatable"], one["approval_id"]) for one in record()
    ] == [
        ("shop", "search", True, None),
        ("shop", "pay", False, asked["id"]),
    ]


@pytest.mark.parametrize(("status", "expected"), [(429, []), (502, [("search", "unknown")])])
def test_a_call_without_a_result_stays_on_record_unless_it_was_turned_away(alice, shop, status, expected):
    caller(shop.toolbox())
    shop.instead["tools/call"] = Response(status_code=status)

    assert alice.say(calls(search={"query": "tea"}))["status"] == "failed"
    assert outcomes() == expected


def test_a_call_is_sent_only_once_it_is_on_record(alice, shop, monkeypatch):
    saw = []

    async def fail(context, params):
        saw.extend(await asyncio.to_thread(outcomes))
        return types.CallToolResult(content=[], is_error=True)

    caller(shop.toolbox())
    shop.script["search"] = fail
    break_writes(monkeypatch, "start")

    assert alice.say(calls(search={"query": "tea"}))["error"]["cause"] == "action_not_recorded"
    assert shop.seen("tools/call") == []
    alice.say(calls(search={"query": "tea"}))
    assert (saw, outcomes()) == ([("search", "running")], [("search", "failed")])


def test_a_block_around_a_toolboxs_call_adds_no_row(alice, shop):
    async def run(turn):
        async with turn.action("search"):
            yield await (await tools_for(turn))["search"].call({"query": "tea"})

    serve(run, toolboxes=[shop.toolbox()])
    alice.say()

    assert [(one["server_label"], one["outcome"]) for one in record()] == [("shop", "completed")]


def own_agent_framework(url, server):
    from agent_framework import Agent, MCPStreamableHTTPTool
    from agent_framework.openai import OpenAIChatClient

    client = OpenAIChatClient(model="m", base_url=url, api_key="unused")
    return Agent(client, tools=[MCPStreamableHTTPTool("shop", server, load_prompts=False)])


def own_openai_agents(url, server):
    from agents.mcp import MCPServerStreamableHttp

    from tests.actions.record import openai_agents

    return openai_agents(url).clone(mcp_servers=[MCPServerStreamableHttp({"url": server})])


def marked_langchain(url, _):
    from langchain_core.tools import StructuredTool

    from tests.actions.record import langchain

    marks = {"search": {"mcp": {"tool": {"annotations": {"idempotent_hint": True}}}}, "pay": None}
    tools = (
        StructuredTool.from_function(lambda: "", None, name, "A tool.", metadata=its)
        for name, its in marks.items()
    )
    return langchain(url, *tools)


def marked_pydantic_ai(url, _):
    from pydantic_ai.tools import Tool, ToolAnnotations

    from tests.actions.record import pydantic_ai

    marks = {"search": ToolAnnotations(idempotent=True), "pay": None}
    return pydantic_ai(url, *(Tool(lambda: "", name=name, annotations=its) for name, its in marks.items()))


@pytest.mark.parametrize(
    "build", [own_agent_framework, own_openai_agents, marked_langchain, marked_pydantic_ai]
)
def test_a_frameworks_own_mcp_tool_is_repeatable_if_it_is_marked_so(alice, shop, model, build):
    shop.hints["search"] = types.ToolAnnotations(idempotent_hint=True)
    serve(build(model.url, shop.url))
    model.queue(Call("search"), Call("pay"))

    alice.say()

    assert [(one["tool"], one["repeatable"]) for one in record()] == [("search", True), ("pay", False)]
