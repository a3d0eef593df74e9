"""A LangGraph agent that remembers its user and asks before it refunds.

    pip install ".[langgraph]"
    OPENAI_API_KEY=... agenthost serve examples/langgraph_agent.py

    curl localhost:8088/v1/responses -H 'x-agent-user-id: alice' --json '{"input": "Refund order 7"}'

OPENAI_BASE_URL and OPENAI_MODEL choose another OpenAI-compatible model.
"""

import os

from langchain_core.messages import SystemMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.config import get_store
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

import agenthost
from agenthost.adapters.langgraph import needs_approval


@tool
async def remember(topic: str, fact: str) -> str:
    """Keep a fact about the user for later conversations."""
    # The store is already this user's own, so the namespace needs no user id.
    await get_store().aput(("facts",), topic, {"fact": fact})
    return "Remembered."


@tool
async def refund(order: int) -> str:
    """Refund an order."""
    return f"Refunded order {order} to {agenthost.current_turn().user_id}."


tools = [remember, refund]
model = ChatOpenAI(model=os.environ.get("OPENAI_MODEL", "gpt-5-mini"), stream_usage=True).bind_tools(tools)


async def assistant(state: MessagesState):
    # The anonymous user has no memory.
    known = await get_store().asearch(("facts",)) if agenthost.current_turn().user_id else []
    facts = [item.value["fact"] for item in known]
    prompt = SystemMessage(f"You help a shop's customers. You know this about the user: {facts}")
    return {"messages": [await model.ainvoke([prompt, *state["messages"]])]}


builder = StateGraph(MessagesState)
builder.add_node(assistant)
builder.add_node("tools", ToolNode(tools, awrap_tool_call=needs_approval("refund")))
builder.add_edge(START, "assistant")
builder.add_conditional_edges("assistant", tools_condition)
builder.add_edge("tools", "assistant")

# No checkpointer and no store: the host gives each turn its own.
agenthost.register("shop", builder.compile(), default=True, nodes=["assistant"])
