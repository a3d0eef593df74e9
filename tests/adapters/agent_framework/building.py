"""Agents, wrappers and workflows, as their authors would write them."""

from dataclasses import dataclass
from itertools import pairwise

from agent_framework import (
    Agent,
    AgentMiddlewareLayer,
    BaseAgent,
    Executor,
    WorkflowAgent,
    WorkflowBuilder,
    WorkflowContext,
    handler,
    response_handler,
    tool,
)
from agent_framework.openai import OpenAIChatClient, OpenAIChatCompletionClient

import agenthost
from sessions_app.models import Turn
from tests.support.database import content, rows

CLIENTS = {"chat": OpenAIChatCompletionClient, "responses": OpenAIChatClient}


def agent(model, api="chat", *, pay=None, tools=(), **settings):
    guarded = [tool(pay, approval_mode="always_require")] if pay else []
    return Agent(
        CLIENTS[api]("m", base_url=model.url, api_key="unused"), tools=[*guarded, *tools], **settings
    )


def serve(thing, **options):
    """Make `thing` the default agent, in place of any other."""
    agenthost.agents.registry.agents.clear()
    agenthost.register("subject", thing, default=True, **options)


def problems(caller):
    """The readiness report, if the agent is refused."""
    reply = caller.http.get(f"{caller.url}/readiness")
    assert reply.status_code == 503
    assert caller.post().status_code != 200
    return reply.text


def last_exception():
    return content(rows(Turn)[-1], "exception").decode()


class Wrapper(BaseAgent):
    def __init__(self, inner):
        super().__init__(name="wrapper")
        self.inner = inner

    def run(self, messages=None, **keywords):
        return self.inner.run(messages, **keywords)


class _Unlayered(WorkflowAgent):
    def run(self, messages=None, *, stream=False, session=None, **_):
        return super().run(messages, stream=stream, session=session)


class WithMiddleware(AgentMiddlewareLayer, _Unlayered):
    pass


def chain(*steps, **settings):
    builder = WorkflowBuilder(start_executor=steps[0], **{"output_from": "all", **settings})
    for source, target in pairwise(steps):
        builder.add_edge(source, target)
    return builder.build()


@dataclass
class Claim:
    amount: int


def expenses(log, prompt="Pay", extra=()):
    """Three steps, of which the second asks. `log` is called with the name of each step that runs."""

    class Check(Executor):
        @handler
        async def check(self, text: str, ctx: WorkflowContext[Claim, str]):
            log("check")
            ctx.set_state("claims", ctx.get_state("claims", 0) + 1)
            await ctx.yield_output(f"Claim {ctx.get_state('claims')}. ")
            await ctx.send_message(Claim(int(text)))

    class Review(Executor):
        @handler
        async def ask(self, claim: Claim, ctx: WorkflowContext[Claim]):
            log("review")
            await ctx.request_info(claim, bool)

        @response_handler
        async def decided(self, claim: Claim, approved: bool, ctx: WorkflowContext[Claim]):
            log("decided")
            if approved:
                await ctx.send_message(claim)

    class Pay(Executor):
        @handler
        async def pay(self, claim: Claim, ctx: WorkflowContext[Claim, str]):
            log("pay")
            await ctx.yield_output(f"{prompt} {claim.amount}.")

    return chain(Check("check"), Review("review"), Pay("pay"), *map(Pay, extra))
