"""Middleware that was written, and tried, with `await agent.run(...)`."""

import pytest
from agent_framework import (
    AgentContext,
    AgentMiddleware,
    AgentResponse,
    ChatContext,
    Message,
    WorkflowBuilder,
)

import agenthost
from tests.differential.agent_framework.agents import agent, built
from tests.differential.agent_framework.direct import Unstreamed
from tests.differential.agent_framework.test_content import expect
from tests.differential.agent_framework.test_extensions import mask_input, mask_results, masked
from tests.differential.comparing import compare
from tests.differential.scenario import Decide, Say, Scenario, Stage
from tests.support.client import text
from tests.support.model_replies import USAGE, Call, Cite, CutShort
from tests.support.model_server import ModelServer

pytestmark = pytest.mark.sqlite_only
ADDRESS = ["Write to ", "ann@example.com"]


def mask_reply(context):
    for message in context.result.messages:
        for content in message.contents:
            content.text = content.text and masked(content.text)


async def unless_streamed(context: ChatContext, call_next):
    await call_next()
    if not context.stream:
        mask_reply(context)


class Signing(AgentMiddleware):
    async def process(self, context, call_next):
        await call_next()
        context.result = AgentResponse(messages=Message("assistant", [f"{context.result.text} Yours, Al."]))


async def counting(context: AgentContext, call_next):
    await call_next()
    assert len(context.result.messages) > 0


SCENARIOS = {
    "a redaction that skips streams": Scenario(
        built(middleware=[unless_streamed]),
        [Say("Who?", ADDRESS), Say("Thanks.", "Yes.")],
        lambda record: expect(record.got[0].text == "Write to [address]"),
    ),
    "a reply is replaced after the run": Scenario(
        built(middleware=[Signing()]),
        [Say("Hello.", "Hi.")],
        lambda record: expect(record.got[0].text == "Hi. Yours, Al."),
    ),
    "tools, approvals, sources and limits": Scenario(
        built("responses", middleware=[counting]),
        [
            Say("Go.", Call("look", {"page": 1}), Call("pay", {"amount": 5})),
            Decide(True, ["Paid.", Cite("https://bank.test", "Bank")]),
            Say("More.", ["So", CutShort()]),
        ],
        lambda record: expect(record.got[1].sources, record.got[2].status == "incomplete"),
    ),
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_hosted_agent_behaves_as_in_a_direct_run_that_is_not_streamed(api, name):
    compare(api, SCENARIOS[name], Unstreamed)


@pytest.mark.parametrize("in_a_workflow", [False, True])
def test_no_event_has_what_such_middleware_takes_out(alice, in_a_workflow):
    with ModelServer(lambda request: ADDRESS) as model:
        subject = agent(Stage(model.url), name="clerk", middleware=[unless_streamed])
        thing = WorkflowBuilder(start_executor=subject).build() if in_a_workflow else subject
        agenthost.register("subject", thing, default=True)
        events = alice.stream()

    response = events[-1]["response"]
    assert (text(response), response["usage"]["output_tokens"]) == ("Write to [address]", USAGE["output"])
    assert "ann@" not in str(events)


def test_middleware_that_leaves_the_reply_alone_keeps_the_stream(alice):
    with ModelServer(lambda request: ADDRESS) as model:
        agenthost.register(
            "subject", agent(Stage(model.url), middleware=[mask_input, mask_results]), default=True
        )
        events = alice.stream()

    assert [event["delta"] for event in events if "delta" in event] == ADDRESS
