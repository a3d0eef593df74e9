"""The usual loop of a model node and a ToolNode."""

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

import agenthost
from agenthost.adapters.langgraph import needs_approval


def register(name, model_url, *tools, **options):
    model = ChatOpenAI(model="m", base_url=model_url, api_key="unused").bind_tools(tools)

    async def agent(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_node(agent)
    graph.add_node("tools", ToolNode(tools, awrap_tool_call=needs_approval(*(one.__name__ for one in tools))))
    graph.add_edge(START, "agent").add_conditional_edges("agent", tools_condition).add_edge("tools", "agent")
    agenthost.register(name, graph.compile(), **options)
