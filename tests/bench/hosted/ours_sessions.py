"""Agents that do not read their history, or have a limit on it. None of their models takes any time."""

from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from pydantic_ai import Agent
from pydantic_ai.models.function import FunctionModel

import agenthost
from tests.bench.hosted.framework_agent import agent
from tests.bench.hosted.script import pieces

LIMIT = 10


@agenthost.agent("unread")
async def unread(turn):
    yield "".join(pieces(0))


@agenthost.agent("limited", history_limit=LIMIT)
async def limited(turn):
    yield "".join(pieces(len(turn.history)))


async def node(state):
    return {"messages": [AIMessage("".join(pieces(len(state["messages"]) - 1)))]}


async def stream(messages, _):
    yield "".join(pieces(len(messages) - 1))


graph = StateGraph(MessagesState).add_node(node).add_edge(START, "node")
agenthost.register("agent-framework", agent, history_limit=LIMIT)
agenthost.register("langgraph", graph, history_limit=LIMIT)
agenthost.register("pydantic-ai", Agent(FunctionModel(stream_function=stream)), history_limit=LIMIT)
