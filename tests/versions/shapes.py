"""Agents that ask a question, and whose versions differ in shape. Each says its version in the end."""

from agent_framework import Executor, WorkflowBuilder, WorkflowContext, handler, response_handler
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

import agenthost


def plain(version):
    @agenthost.agent("subject", version=version)
    async def run(turn):
        if turn.answers:
            yield f"{version}: {turn.answers[0].output}"
        else:
            yield agenthost.Question(f"{version}?")


def graph(version):
    def ask(state):
        return {"messages": [("ai", f"{version}: {interrupt(f'{version}?')}")]}

    builder = StateGraph(MessagesState).add_node(f"ask{version}", ask).add_edge(START, f"ask{version}")
    agenthost.register("subject", builder.compile(), version=version)


class Asker(Executor):
    @handler
    async def start(self, said: str, context: WorkflowContext) -> None:
        await context.request_info(f"{self.id}?", str)

    @response_handler
    async def answered(self, asked: str, said: str, context: WorkflowContext[None, str]) -> None:
        await context.yield_output(f"{self.id}: {said}")


def workflow(version):
    agenthost.register(
        "subject", lambda: WorkflowBuilder(start_executor=Asker(version)).build(), version=version
    )
