"""One agent for each column of docs/requests.md. Each shows a model, or its user, all that it was given."""

import json
from typing import Never

import agent_framework as af
import agents
import openai
import pydantic_ai
from agent_framework.openai import OpenAIChatCompletionClient
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


def _client(stage):
    return openai.AsyncOpenAI(base_url=stage.url, api_key="unused")


def _look(stage):
    async def look() -> str:
        """Look."""
        stage.ran.append("look")
        return "seen"

    return look


def plain(stage):
    return lambda turn: json.dumps([turn.instructions, turn.tools, turn.options, turn.input])


def agent_framework(stage):
    return af.Agent(
        OpenAIChatCompletionClient("m", async_client=_client(stage)), name="a", tools=_look(stage)
    )


def workflow(stage):
    return af.WorkflowBuilder(start_executor=agent_framework(stage)).build()


def bare_workflow(stage):
    @af.executor(id="repeat")
    async def repeat(text: str, context: af.WorkflowContext[Never, str]):
        await context.yield_output(text)

    return af.WorkflowBuilder(start_executor=repeat).build()


def langchain(stage):
    return create_agent(ChatOpenAI(model="m", base_url=stage.url, api_key="unused"), [_look(stage)])


def bare_graph(stage):
    async def repeat(state):
        return {"messages": [AIMessage(json.dumps([message.content for message in state["messages"]]))]}

    return StateGraph(MessagesState).add_node(repeat).add_edge(START, "repeat").compile()


def agents_sdk(stage):
    model = agents.OpenAIChatCompletionsModel("m", _client(stage))
    return agents.Agent("a", model=model, tools=[agents.function_tool(_look(stage))])


def pydantic(stage):
    model = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=_client(stage)))
    return pydantic_ai.Agent(model, tools=[_look(stage)])


COLUMNS = {
    "Plain": plain,
    "Agent Framework": agent_framework,
    "Workflow": workflow,
    "Bare workflow": bare_workflow,
    "`create_agent`": langchain,
    "Bare graph": bare_graph,
    "Agents SDK": agents_sdk,
    "Pydantic AI": pydantic,
}
