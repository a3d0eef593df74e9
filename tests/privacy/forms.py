"""Each kind of agent, and the forms of it that keep a history in another way. All have the tool `pay`."""

import operator
from typing import Annotated, TypedDict

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

import agenthost
from agenthost.adapters.langgraph import needs_approval
from tests.adapters.agent_framework.building import Wrapper, agent, chain
from tests.adapters.langgraph.graphs import asking, sequence
from tests.behaviour import kinds


class Appended(TypedDict):
    messages: Annotated[list, operator.add]
    # A copy that no removal of messages would reach.
    notes: Annotated[list, operator.add]


def llm(model, **fields):
    return ChatOpenAI(model="m", base_url=model.url, api_key="unused", **fields)


def appending_graph(model, pay):
    graph = StateGraph(Appended).add_node("note", lambda state: {"notes": [str(state["messages"][-1])]})
    graph.add_node(asking(llm(model))).add_node(
        "tools", ToolNode([pay], awrap_tool_call=needs_approval("pay"))
    )
    graph.add_edge(START, "note").add_edge("note", "agent").add_edge("tools", "agent")
    return graph.add_conditional_edges("agent", tools_condition)


def ready_made(model, pay):
    return create_agent(llm(model), [pay], middleware=[HumanInTheLoopMiddleware({"pay": True})])


OTHERS = {
    "workflow": lambda model, pay: chain(agent(model, pay=pay, name="payer")),
    "wrapped_workflow": lambda model, pay: Wrapper(chain(agent(model, pay=pay, name="payer")).as_agent()),
    "appending_graph": appending_graph,
    "create_agent": ready_made,
    "subgraph": lambda model, pay: sequence(
        ("first", lambda state: {}), ("inner", ready_made(model, pay)), state=MessagesState
    ),
}


def register(form, name, model, pay, **options):
    if form in OTHERS:
        agenthost.register(name, OTHERS[form](model, pay), **options)
    else:
        kinds.load(form).register(name, model.url, pay, **options)
