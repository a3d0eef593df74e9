"""What each framework's calls leave as steps."""

import asyncio
import threading

import mcp_types as types
import pytest

from tests.actions.record import (
    FRAMEWORKS,
    agent_framework,
    langchain,
    openai_agents,
    outcomes,
    pydantic_ai,
    serve,
    workflow,
)
from tests.actions.test_toolboxes import own_agent_framework, own_openai_agents
from tests.steps.reading import errors, outline, record
from tests.support import model_server
from tests.support.model_replies import USAGE, Call, Raw
from tests.toolboxes import agents as with_toolboxes

pytestmark = pytest.mark.sqlite_only
MODEL = ("model", "m", "completed")


def look_up(order: int) -> str:
    """Find an order."""
    raise LookupError(f"no order {order}")


def with_instructions(build, url, *tools):
    if build is langchain:
        from langchain.agents import create_agent
        from langchain_openai import ChatOpenAI

        model = ChatOpenAI(model="m", base_url=url, api_key="unused", stream_usage=True)
        return create_agent(model, list(tools), system_prompt="Sell tea.")
    agent = (agent_framework if build is workflow else build)(url, *tools)
    if build is openai_agents:
        agent.instructions = lambda context, agent: "Sell tea."
    elif build is pydantic_ai:
        agent.instructions(lambda: "Sell tea.")
    else:
        agent.default_options["instructions"] = "Sell tea."
    if build is workflow:
        from agent_framework import WorkflowBuilder

        return WorkflowBuilder(start_executor=agent, name="flow").build()
    return agent


@pytest.mark.parametrize("build", FRAMEWORKS)
def test_model_calls_have_their_tokens_and_the_instructions_that_the_model_got(alice, model, build):
    def stock() -> str:
        """Count."""
        return "a private result"

    serve(with_instructions(build, model.url, stock))
    model.queue(Call("stock"), "Done.")

    response = alice.say("a private question", instructions="Be brief.")

    found = record(response)
    assert outline(response) == [MODEL, ("tool", "stock", "completed"), MODEL]
    [instructions] = found["instructions"]
    assert sorted(instructions.split()) == ["Be", "Sell", "brief.", "tea."]
    assert {tuple(one.instructions.split()) for one in model.requests} == {tuple(instructions.split())}
    for step in found["steps"][::2]:
        used = {kind: step["usage"][f"{kind}_tokens"] for kind in USAGE}
        assert (used, step["instructions"]) == (USAGE, 0)
    assert "private" not in str(found)


@pytest.mark.parametrize("build", FRAMEWORKS)
def test_parallel_calls_overlap_and_each_keeps_its_own_ending(alice, model, build):
    together = threading.Barrier(2, timeout=30)

    async def check(order: int) -> str:
        """Check an order."""
        await asyncio.to_thread(together.wait)
        if order == 1:
            return "fine"
        while ("check", "completed") not in await asyncio.to_thread(outcomes):
            await asyncio.sleep(0.01)
        return look_up(order)

    serve(build(model.url, check))
    model.queue([Call("check", {"order": 2}), Call("check", {"order": 1})], "Sorry.")

    response = alice.say()

    first, second = [step for step in record(response)["steps"] if step["kind"] == "tool"]
    assert sorted(outcomes()) == [("check", "completed"), ("check", "failed")]
    assert {(step["outcome"], "no order 2" in step.get("error", "")) for step in (first, second)} == {
        ("completed", False),
        ("failed", True),
    }
    assert second["start_ms"] <= first["start_ms"] + first["ms"] + 0.2  # Each is rounded.


def delegating(build, url):
    inner = build(url, look_up)
    if build in (agent_framework, openai_agents):
        tool = inner.as_tool(name="ask") if build is agent_framework else inner.as_tool("ask", "Ask.")
        return build(url, tool), {"task" if build is agent_framework else "input": "hi"}

    async def ask() -> str:
        """Ask another agent."""
        try:
            await (inner.ainvoke({"messages": ["hi"]}) if build is langchain else inner.run("hi"))
        except LookupError:
            return "It failed."
        return "It answered."

    return build(url, ask), {}


@pytest.mark.parametrize("build", [agent_framework, langchain, openai_agents, pydantic_ai])
def test_an_inner_agents_calls_are_inside_its_tool(alice, model, build):
    agent, arguments = delegating(build, model.url)
    serve(agent)
    model.queue(Call("ask", arguments), Call("look_up", {"order": 7}))

    response = alice.say()

    steps = record(response)["steps"]
    assert response["status"] == "completed"
    assert outline(response)[:4] == [
        MODEL,
        ("tool", "ask", "completed"),
        MODEL,
        ("tool", "look_up", "failed"),
    ]
    assert [step.get("parent") for step in (*steps[:4], steps[-1])] == [None, None, 1, 1, None]
    assert [step["usage"]["input_tokens"] for step in steps if step["kind"] == "model"] == [
        USAGE["input"]
    ] * len(model.requests)
    assert "LookupError: no order 7" in steps[3]["error"]
    assert outcomes() == [("ask", "completed"), ("look_up", "failed")]


@pytest.mark.parametrize("build", [agent_framework, langchain, openai_agents])  # Pydantic AI drops it.
def test_a_count_of_tokens_that_cannot_be_right_fails_no_call(alice, model, build, monkeypatch):
    monkeypatch.setitem(USAGE, "reasoning", -1)
    agent, arguments = delegating(build, model.url)
    serve(agent)
    model.queue(Call("ask", arguments), "Yes.", "Done.")

    response = alice.say()

    assert response["status"] == "completed"
    assert outline(response) == [MODEL, ("tool", "ask", "completed"), MODEL, MODEL]
    assert record(response)["steps"][2]["usage"]["output_tokens"] == USAGE["output"]


def handling_langchain(url):
    from langchain_core.tools import StructuredTool, ToolException

    def pay() -> str:
        """Pay."""
        raise ToolException("no such invoice")

    handled = StructuredTool.from_function(pay, handle_tool_error="It did not work.")

    def outer() -> str:
        """Called with no id, the tool returns only a text."""
        return handled.invoke({})

    return langchain(url, outer), Call("outer")


def retrying_pydantic_ai(url):
    from pydantic_ai import ModelRetry

    def pay() -> str:
        """Pay."""
        raise ModelRetry("no such invoice")

    return pydantic_ai(url, pay), Call("pay")


def recovering_pydantic_ai(url):
    from pydantic_ai import Agent
    from pydantic_ai.capabilities import AbstractCapability

    class Recover(AbstractCapability):
        async def on_tool_execute_error(self, ctx, **_):
            return "It did not work."

    def pay() -> str:
        """Pay."""
        raise LookupError("no such invoice")

    return Agent(pydantic_ai(url).model, tools=[pay], capabilities=[Recover()]), Call("pay")


def openai_shell(url):
    from agents import ShellTool

    def pay(request):
        raise LookupError("no such invoice")

    call = {"type": "shell_call", "id": "sh_1", "call_id": "c1", "status": "completed"}
    return openai_agents(url, ShellTool(executor=pay)), Raw(call | {"action": {"commands": ["pay"]}})


@pytest.mark.parametrize(
    "build", [handling_langchain, retrying_pydantic_ai, recovering_pydantic_ai, openai_shell]
)
def test_an_exception_that_a_framework_turns_into_text_is_kept(alice, model, build):
    agent, call = build(model.url)
    serve(agent)
    model.queue(call, "Sorry.")

    response = alice.say()

    [error] = errors(response)
    assert response["status"] == "completed"
    assert ", in pay\n" in error
    assert "no such invoice" in error
    assert outcomes()[-1][1] == "failed"


@pytest.mark.parametrize("build", [*with_toolboxes.FRAMEWORKS, own_agent_framework, own_openai_agents])
def test_an_mcp_servers_error_is_one_failed_step(alice, model, shop, build):
    said = [types.TextContent(type="text", text="the index is down")]
    shop.script["search"] = types.CallToolResult(content=said, is_error=True)
    if is_toolbox := build in with_toolboxes.FRAMEWORKS:
        serve(build(model.url), toolboxes=[shop.toolbox()])
    else:
        serve(build(model.url, shop.url))
    model.queue(Call("search", {"query": "tea"}), "Sorry.")

    [step] = [one for one in record(alice.say())["steps"] if one["kind"] == "tool"]

    assert (step["outcome"], step.get("server_label")) == ("failed", "shop" if is_toolbox else None)
    assert "the index is down" in step["error"]
    assert outcomes() == [("search", "failed")]


def test_a_tool_of_the_agents_sdk_that_fails_its_whole_run_has_failed(alice, model):
    from agents import LocalShellTool

    serve(openai_agents(model.url, LocalShellTool(executor=lambda request: look_up(7))))
    call = {"type": "local_shell_call", "id": "sh_1", "call_id": "c1", "status": "completed"}
    model.queue(Raw(call | {"action": {"type": "exec", "command": ["true"], "env": {}}}))

    response = alice.say()

    assert (response["status"], outcomes()) == ("failed", [("local_shell", "failed")])
    assert "no order 7" in errors(response)[0]


@pytest.mark.parametrize("build", [agent_framework, langchain, openai_agents, pydantic_ai])
def test_a_model_call_that_breaks_off_has_failed(alice, model, build):
    def break_off(name, steps, send):
        send(b'event: error\ndata: {"type": "error", "error": {"message": "the line dropped"}}\n\n')

    serve(build(model.url))
    with pytest.MonkeyPatch.context() as patch:
        for api in ("responses", "completions"):
            patch.setitem(model_server._WRITERS, api, break_off)
        response = alice.say()

    assert outline(response) == [("model", "m", "failed")]
    assert "the line dropped" in errors(response)[0]
