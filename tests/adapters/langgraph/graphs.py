"""Small graphs for the tests to fill in."""

import json

from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition

import agenthost
from agenthost.agents.stores import Checkpoints
from agenthost.protocol.items import text_of


def serve(graph, **options):
    agenthost.register("graph", graph, default=True, **options)


def sequence(*nodes, state=MessagesState):
    graph = StateGraph(state).add_sequence(nodes)
    return graph.add_edge(START, next(iter(graph.nodes)))


def parallel(*nodes, then=None):
    graph = StateGraph(MessagesState)
    for node in nodes:
        graph.add_node(node).add_edge(START, node.__name__)
    if then:
        graph.add_node(then).add_edge([node.__name__ for node in nodes], then.__name__)
    return graph


def asking(llm):
    async def agent(state):
        return {"messages": [await llm.ainvoke(state["messages"])]}

    return agent


def tool_loop(llm, tool_node):
    graph = sequence(asking(llm)).add_node("tools", tool_node)
    return graph.add_conditional_edges("agent", tools_condition).add_edge("tools", "agent")


def say(text):
    return {"messages": [AIMessage(text)]}


async def recite(state):
    """Replies with JSON of what the user has said."""
    return say(json.dumps([message.text for message in state["messages"] if message.type == "human"]))


def texts(reply):
    return [text_of(item) for item in reply.items("message")]


def questions(reply):
    return [json.loads(call["arguments"])["request"] for call in reply.function_calls]


def tool_calls(reply):
    return [
        (call["name"], json.loads(call["arguments"]), call.get("output")) for call in reply.items("mcp_call")
    ]


def answer(call, output):
    return {"type": "function_call_output", "call_id": call["call_id"], "output": output}


def decision(request, approve=True):
    return {"type": "mcp_approval_response", "approval_request_id": request["id"], "approve": approve}


class KeptBytes(Checkpoints):
    data = None

    async def save_bytes(self, codec, data, *, label=""):
        self.data = data

    async def latest_bytes(self, codec):
        return self.data
