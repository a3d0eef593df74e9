"""The shape of most hosted Agent Framework scripts: an async `main` that enters what its agent needs."""

import asyncio
import os
import sys
from dataclasses import dataclass

from agent_framework import Agent, WorkflowBuilder, WorkflowContext, executor
from agent_framework.openai import OpenAIChatCompletionClient

import agenthost


@dataclass
class Draft:
    text: str


class Library:
    """Works only while it is open, and only on the loop that opened it."""

    async def __aenter__(self):
        self.loop = asyncio.get_running_loop()
        return self

    async def __aexit__(self, *_):
        await asyncio.sleep(0)
        print("The library is closed.", flush=True)

    async def look(self) -> str:
        return f"same loop: {self.loop is asyncio.get_running_loop()}"


@executor(id="write")
async def write(text: str, context: WorkflowContext[Draft]):
    await context.send_message(Draft(text))


@executor(id="edit")
async def edit(draft: Draft, context: WorkflowContext[None, str]):
    await context.yield_output(draft.text.upper())


async def main():
    client = OpenAIChatCompletionClient("m", base_url=os.environ["MODEL_URL"], api_key="unused")
    agenthost.register("editor", WorkflowBuilder(start_executor=write).add_edge(write, edit).build())
    async with Library() as library, Agent(client, tools=[library.look]) as agent:
        await agenthost.aserve("support", agent)
    sys.exit(7)


if __name__ == "__main__":
    asyncio.run(main())
