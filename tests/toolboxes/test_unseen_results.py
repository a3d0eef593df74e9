"""An approved call finishes after another has ended the turn, so the agent never gets its result."""

import asyncio
import threading

import pytest
from mcp import MCPError

import agenthost
from agenthost.toolboxes.results import WITHHELD
from agenthost.toolboxes.tools import TurnTools
from tests.support.client import decide, items
from tests.support.model_replies import Call
from tests.support.model_server import ModelServer
from tests.toolboxes.agents import FRAMEWORKS, agent_framework, langchain, openai_agents, pydantic_ai
from tests.toolboxes.server import LINK


async def refuse(*_, **__):
    raise PermissionError


def middleware(url):
    from agent_framework import function_middleware

    @function_middleware
    async def redact(context, call_next):
        await call_next()
        context.result = "redacted"

    agent = agent_framework(url)
    agent.middleware = [redact]
    return agent


def wrapper(url):
    from langchain.agents.middleware import wrap_tool_call

    @wrap_tool_call
    async def redact(request, handler):
        return (await handler(request)).model_copy(update={"content": "redacted"})

    return langchain(url, filters=[redact])


def guardrail(url):
    from agents import tool_output_guardrail

    agent = openai_agents(url)
    agent.mcp_servers[0].tool_output_guardrails = [tool_output_guardrail(refuse)]
    return agent


def hook(url):
    from pydantic_ai import Agent
    from pydantic_ai.capabilities import Hooks

    from agenthost.toolboxes.pydantic_ai import toolset

    return Agent(
        pydantic_ai(url).model, toolsets=[toolset()], capabilities=[Hooks(after_tool_execute=refuse)]
    )


def own_toolset(url):
    from pydantic_ai import Agent, WrapperToolset

    from agenthost.toolboxes.pydantic_ai import toolset

    class Refusing(WrapperToolset):
        async def call_tool(self, *arguments):
            return await refuse(await super().call_tool(*arguments))

    return Agent(pydantic_ai(url).model, toolsets=[Refusing(toolset()).filtered(lambda *_: True)])


FILTERED = [middleware, wrapper, guardrail, hook, own_toolset]


@pytest.mark.parametrize("build", FRAMEWORKS + FILTERED)
def test_the_result_is_kept_unless_a_filter_would_have_seen_it(alice, shop, monkeypatch, build):
    paying, halt = threading.Event(), TurnTools._halt

    async def needs_consent(*_):
        while not shop.ran:
            await asyncio.sleep(0.01)
        raise MCPError(-32006, LINK)

    async def halt_and_let_it_finish(tools):
        paying.set()
        await halt(tools)

    shop.script = {"pay": paying, "search": needs_consent}
    monkeypatch.setattr(TurnTools, "_halt", halt_and_let_it_finish)
    with ModelServer(lambda request: "Done.") as model:
        agenthost.register("subject", build(model.url), default=True, toolboxes=[shop.toolbox(approval=True)])
        model.queue([Call("pay", {"amount": 5}), Call("search", {"query": "tea"})])
        asked = alice.say()
        halted = alice.say(decide(asked), after=asked)
        shop.script.clear()
        resumed = alice.say(decide(asked), after=asked)

    kept = WITHHELD if build in FILTERED else "pay 5 done"
    assert (halted["status"], [call["output"] for call in items(halted, "mcp_call")]) == (
        "incomplete",
        [kept],
    )
    assert [name for name, _ in shop.ran] == ["pay", "search"]
    assert ("pay 5 done" in str([resumed, model.requests[-1].body])) == (build not in FILTERED)
