"""What real processes serve: three steps, of which the second is an agent whose tool needs approval."""

import os
from pathlib import Path
from types import SimpleNamespace

from agent_framework import AgentExecutorResponse, WorkflowContext, executor

from tests.adapters.agent_framework.building import agent, chain, serve
from tests.behaviour.ledger import Ledger


def note(step):
    with Path(os.environ["STEPS"]).open("a") as file:
        file.write(f"{step}\n")


@executor
async def check(said: str, ctx: WorkflowContext[str]):
    note("check")
    await ctx.send_message(said)


@executor(id=os.environ.get("LAST_STEP", "report"))
async def report(paid: AgentExecutorResponse, ctx: WorkflowContext[None, str]):
    note("report")
    await ctx.yield_output(paid.agent_response.text)


payer = agent(
    SimpleNamespace(url=os.environ["MODEL_URL"]), name="payer", pay=Ledger(os.environ["LEDGER"]).pay
)
serve(chain(check, payer, report, output_from=[report]))
