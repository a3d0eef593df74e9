"""The agents of the upgrade benchmark, written by the manual of 1.0.0. Both releases serve this file."""

import asyncio
import json
import os
from pathlib import Path

from agent_framework import Executor, WorkflowBuilder, WorkflowContext, handler, response_handler

import agenthost


@agenthost.agent("chat", default=True)
async def chat(turn):
    turn.state["said"] = [*turn.state.get("said", []), turn.text]
    heard = sum(item.get("role") == "user" for item in turn.history)
    yield json.dumps({"said": turn.state["said"], "heard": heard, "name": await turn.memory.get("name")})
    await turn.memory.put("name", turn.user_id)
    await asyncio.sleep(0.2)


@agenthost.agent("report", resumable=True)
async def report(turn):
    """With "wait", its second step lasts until the file RELEASE exists."""
    done = await turn.checkpoints.latest() if turn.resumed else []
    for step in ["collect", "analyse", "write"][len(done) :]:
        while done and turn.text == "wait" and not Path(os.environ["RELEASE"]).exists():
            await asyncio.sleep(0.2)
        yield f"{step} "
        done.append(step)
        await turn.checkpoints.save(done, label=step)


@agenthost.agent("refunds")
async def refunds(turn):
    for decision in turn.approvals:
        yield agenthost.ToolCall(decision.name, decision.arguments, "Paid.")
        yield f"Paid {decision.arguments['amount']}."
    if turn.text:
        yield agenthost.ApprovalRequest("pay", {"amount": 25})


class Review(Executor):
    @handler
    async def ask(self, text: str, ctx: WorkflowContext):
        await ctx.request_info(text, bool)

    @response_handler
    async def answered(self, text: str, approved: bool, ctx: WorkflowContext[None, str]):
        await ctx.yield_output(f"{text}: {approved}")


agenthost.register(
    "workflow", lambda: WorkflowBuilder(start_executor=Review("review"), output_from="all").build()
)
