"""Reading the action record, and agents of each framework that have the given tools."""

import json

import agenthost
from sessions_app import db
from sessions_app.stores import actions
from tests.governance.people import command


def record(*arguments):
    """Oldest first."""
    return [json.loads(line) for line in command("actions", "--json", *arguments).splitlines()][::-1]


def outcomes(*arguments):
    return [(action["tool"], action["outcome"]) for action in record(*arguments)]


def break_writes(monkeypatch, name, times=1):
    """Make that function of the store find the database away."""
    real, left = getattr(actions, name), iter(range(times))

    def write(*arguments):
        if next(left, None) is not None:
            raise db.DatabaseUnavailable
        real(*arguments)

    monkeypatch.setattr(actions, name, write)


def agent_framework(url, *tools):
    from agent_framework import Agent
    from agent_framework.openai import OpenAIChatClient

    return Agent(
        OpenAIChatClient(model="m", base_url=url, api_key="unused"), name="subject", tools=list(tools)
    )


def workflow(url, *tools):
    from agent_framework import WorkflowBuilder

    return WorkflowBuilder(start_executor=agent_framework(url, *tools), name="flow").build()


def langchain(url, *tools):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    return create_agent(ChatOpenAI(model="m", base_url=url, api_key="unused"), list(tools))


def openai_agents(url, *tools):
    from agents import Agent, OpenAIResponsesModel, function_tool
    from openai import AsyncOpenAI

    model = OpenAIResponsesModel("m", AsyncOpenAI(base_url=url, api_key="unused"))
    return Agent(
        "subject", model=model, tools=[function_tool(one) if callable(one) else one for one in tools]
    )


def pydantic_ai(url, *tools):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIResponsesModel("m", provider=OpenAIProvider(base_url=url, api_key="unused"))
    return Agent(model, tools=list(tools))


FRAMEWORKS = [agent_framework, workflow, langchain, openai_agents, pydantic_ai]


def serve(thing, **options):
    agenthost.register("subject", thing, default=True, **options)
