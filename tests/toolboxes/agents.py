"""An agent of each kind that has no tools but its toolboxes'. Each function takes the model's URL."""

import asyncio
import json

import agenthost
from agenthost.toolboxes import tools_for


def caller(*toolboxes, name="caller"):
    """Calls the tools that a message names, as JSON pairs, all at once. It asks approval where it should."""

    @agenthost.agent(name, default=name == "caller", toolboxes=toolboxes)
    async def run(turn):
        if turn.text == "hi":
            yield "No tools needed."
            return
        tools = await tools_for(turn)
        calls = [(decision.name, decision.arguments) for decision in turn.approvals if decision.approved]
        for tool, arguments in json.loads(turn.text or "[]"):
            if tools[tool].needs_approval:
                yield agenthost.ApprovalRequest(tool, arguments)
            else:
                calls.append((tool, arguments))
        for result in await asyncio.gather(*(tools[tool].call(arguments) for tool, arguments in calls)):
            yield result
        turn.state["count"] = turn.state.get("count", 0) + 1
        yield f"Turn {turn.state['count']} had {' '.join(tools)}"


def calls(**arguments_by_tool):
    return json.dumps(list(arguments_by_tool.items()))


def agent_framework(url):
    from agent_framework import Agent
    from agent_framework.openai import OpenAIChatCompletionClient

    return Agent(OpenAIChatCompletionClient(model="m", base_url=url, api_key="unused"), name="subject")


def langgraph(url, **node_options):
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import tools_condition

    from agenthost.toolboxes.langgraph import tool_node, tools_for

    model = ChatOpenAI(model="m", base_url=url, api_key="unused")

    async def think(state):
        tools = await tools_for(agenthost.current_turn())
        return {"messages": [await model.bind_tools(tools).ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_node(think).add_node("tools", tool_node(**node_options))
    graph.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
    return graph.compile()


def langchain(url):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    from agenthost.toolboxes.langgraph import middleware

    return create_agent(ChatOpenAI(model="m", base_url=url, api_key="unused"), middleware=[middleware()])


def openai_agents(url):
    from agents import Agent, OpenAIChatCompletionsModel
    from openai import AsyncOpenAI

    from agenthost.toolboxes.openai_agents import server

    model = OpenAIChatCompletionsModel("m", AsyncOpenAI(base_url=url, api_key="unused"))
    return Agent(name="subject", model=model, mcp_servers=[server()])


def pydantic_ai(url):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    from agenthost.toolboxes.pydantic_ai import toolset

    model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=url, api_key="unused"))
    return Agent(model, toolsets=[toolset()])


FRAMEWORKS = [agent_framework, langgraph, langchain, openai_agents, pydantic_ai]
