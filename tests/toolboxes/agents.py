"""An agent of each kind that has no tools but its toolboxes'. Each function takes the model's URL.

With `responses`, the model speaks that API in place of Chat Completions.
"""

import asyncio
import json

import agenthost
from agenthost.toolboxes import tools_for


def caller(*toolboxes, name="caller", **options):
    """Calls the tools that a message names, as JSON pairs, all at once. It asks approval where it should."""

    @agenthost.agent(name, default=name == "caller", toolboxes=toolboxes, **options)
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


def agent_framework(url, responses=False):
    from agent_framework import Agent
    from agent_framework.openai import OpenAIChatClient, OpenAIChatCompletionClient

    client = OpenAIChatClient if responses else OpenAIChatCompletionClient
    return Agent(client(model="m", base_url=url, api_key="unused"), name="subject")


def langgraph(url, responses=False, **node_options):
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import tools_condition

    from agenthost.toolboxes.langgraph import tool_node, tools_for

    model = ChatOpenAI(model="m", base_url=url, api_key="unused", use_responses_api=responses or None)

    async def think(state):
        tools = await tools_for(agenthost.current_turn())
        return {"messages": [await model.bind_tools(tools).ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_node(think).add_node("tools", tool_node(**node_options))
    graph.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
    return graph.compile()


def langchain(url, responses=False, filters=()):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    from agenthost.toolboxes.langgraph import middleware

    model = ChatOpenAI(model="m", base_url=url, api_key="unused", use_responses_api=responses or None)
    return create_agent(model, middleware=[*filters, middleware()])


def openai_agents(url, responses=False):
    from agents import Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel
    from openai import AsyncOpenAI

    from agenthost.toolboxes.openai_agents import server

    kind = OpenAIResponsesModel if responses else OpenAIChatCompletionsModel
    model = kind("m", AsyncOpenAI(base_url=url, api_key="unused"))
    return Agent(name="subject", model=model, mcp_servers=[server()])


def pydantic_ai(url, responses=False):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    from agenthost.toolboxes.pydantic_ai import toolset

    kind = OpenAIResponsesModel if responses else OpenAIChatModel
    model = kind("m", provider=OpenAIProvider(base_url=url, api_key="unused"))
    return Agent(model, toolsets=[toolset()])


FRAMEWORKS = [agent_framework, langgraph, langchain, openai_agents, pydantic_ai]
