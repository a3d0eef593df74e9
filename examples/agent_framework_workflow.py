"""An Agent Framework workflow: a model reads an expense claim, a person reviews it, and it is paid.

    pip install ".[agent-framework]"
    OPENAI_API_KEY=... agenthost serve examples/agent_framework_workflow.py

    curl localhost:8088/v1/responses --json '{"conversation": "c", "input": "Taxi, 42 euros"}'

The response ends in a `request_info` call. Answer it at any time, even after a restart:

    curl localhost:8088/v1/responses --json '{"conversation": "c", "input":
        [{"type": "function_call_output", "call_id": "THE_CALL_ID", "output": "true"}]}'

For a model server of your own, set OPENAI_BASE_URL (ending in /v1) and OPENAI_MODEL instead of the key.
"""

import os
from typing import Never

from agent_framework import (
    Agent,
    AgentExecutorResponse,
    Executor,
    WorkflowBuilder,
    WorkflowContext,
    executor,
    handler,
    response_handler,
)
from agent_framework.openai import OpenAIChatCompletionClient
from pydantic import BaseModel

import agenthost


class Claim(BaseModel):
    purpose: str
    euros: float


class Review(Executor):
    @handler
    async def ask(self, read: AgentExecutorResponse, ctx: WorkflowContext[Claim, str]) -> None:
        await ctx.request_info(Claim.model_validate_json(read.agent_response.text), bool)

    @response_handler
    async def decided(self, claim: Claim, approved: bool, ctx: WorkflowContext[Claim, str]) -> None:
        if approved:
            await ctx.send_message(claim)
        else:
            await ctx.yield_output(f"The claim for {claim.purpose} was refused.")


@executor
async def pay(claim: Claim, ctx: WorkflowContext[Never, str]) -> None:
    await ctx.yield_output(f"Paid {claim.euros:.2f} euros for {claim.purpose}.")


client = OpenAIChatCompletionClient(
    os.environ.get("OPENAI_MODEL", "gpt-5.6-luna"), api_key=os.environ.get("OPENAI_API_KEY", "none")
)
# The name becomes the id of this step, under which a paused run finds it again.
reader = Agent(client, "Read the newest claim.", name="reader", default_options={"response_format": Claim})
review = Review("review")
builder = WorkflowBuilder(start_executor=reader, output_from=[review, pay])

agenthost.register("expenses", builder.add_edge(reader, review).add_edge(review, pay).build(), default=True)
