"""The agents of the scenarios."""

import anthropic
import openai
from agent_framework import Agent, Content, tool
from agent_framework.anthropic import AnthropicClient
from agent_framework.openai import OpenAIChatClient, OpenAIChatCompletionClient

APIS = ("chat", "responses", "anthropic")
THINKING = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
PICTURE = "data:image/png;base64,iVBORw0KGgo="


def client(stage, api="chat", **settings):
    # Loading certificates would take longer than the turn.
    if api == "anthropic":
        http = anthropic.DefaultAsyncHttpxClient(verify=False)
        sdk = anthropic.AsyncAnthropic(base_url=stage.root, api_key="unused", http_client=http)
        return AnthropicClient(model="m", anthropic_client=sdk, **settings)
    http = openai.DefaultAsyncHttpxClient(verify=False)
    kind = OpenAIChatClient if api == "responses" else OpenAIChatCompletionClient
    return kind(
        "m",
        async_client=openai.AsyncOpenAI(base_url=stage.url, api_key="unused", http_client=http),
        **settings,
    )


def tools(stage):
    async def look(page: int) -> str:
        stage.ran.append(("look", page))
        if page < 0:
            raise OSError("a private path")
        return f"page {page}, by ann@example.com"

    @tool(approval_mode="always_require")
    async def pay(amount: int) -> str:
        stage.ran.append(("pay", amount))
        return f"receipt {amount}"

    async def draw() -> list[Content]:
        stage.ran.append("draw")
        return [Content.from_text("A chart."), Content.from_uri(PICTURE)]

    return [look, pay, draw]


def agent(stage, api="chat", *, more=(), default_options=(), **settings):
    # Left to itself, the Responses client has its service keep the conversation.
    options = dict(default_options) | ({"store": False} if api == "responses" else {})
    return Agent(
        client(stage, api), "Be brief.", tools=[*tools(stage), *more], default_options=options, **settings
    )


def built(api="chat", **settings):
    return lambda stage: agent(stage, api, **settings)
