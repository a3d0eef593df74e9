"""LangChain's real model classes on the scripted server, and two tools."""

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI


def chat(stage, **options):
    return ChatOpenAI(model="m", base_url=stage.url, api_key="unused", max_retries=0, **options)


def responses(stage, **options):
    return chat(stage, use_responses_api=True, store=False, **options)


def anthropic(stage, **options):
    return ChatAnthropic(model="m", base_url=stage.root, api_key="unused", max_retries=0, **options)


def thinking(stage):
    return anthropic(stage, thinking={"type": "enabled", "budget_tokens": 1024}, max_tokens=2048)


def tools(stage):
    async def look(page: int) -> str:
        """Look at a page."""
        stage.ran.append(("look", page))
        return f"Page {page} is by ann@example.com"

    async def pay(amount: int) -> str:
        """Pay an amount."""
        stage.ran.append(("pay", amount))
        return f"Paid {amount} to ben@example.com"

    return [look, pay]


def approval(**options):
    return HumanInTheLoopMiddleware({"pay": True}, **options)


def agent(*middleware, model=chat, **options):
    return lambda stage: create_agent(model(stage), tools(stage), middleware=middleware, **options)
