"""Python clients on Chat Completions, with nothing set but the URL, the key and the user header."""

from tests.clients.chat import CITIES, REPLIES, forecast
from tests.clients.test_python import async_openai, connection, pytestmark, run_agents_sdk  # noqa: F401


def test_langchain_finishes_a_tool_chat(host, streamed):
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="weather", **connection(host)).bind_tools([tool(forecast)])
    messages, replies = [], []
    for city in CITIES:
        messages.append(("user", city))
        for _ in range(2):
            first, *rest = model.stream(messages) if streamed else [model.invoke(messages)]
            messages += [reply := sum(rest, first), *map(tool(forecast).invoke, reply.tool_calls)]
        replies.append(reply.text)
    assert replies == REPLIES


async def test_pydantic_ai_finishes_a_tool_chat(async_openai, streamed):  # noqa: F811
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    agent = Agent(
        OpenAIChatModel("weather", provider=OpenAIProvider(openai_client=async_openai)), tools=[forecast]
    )

    async def drain(_, events):
        async for _ in events:
            pass

    earlier, replies = [], []
    for city in CITIES:
        result = await agent.run(
            city, message_history=earlier, event_stream_handler=drain if streamed else None
        )
        replies.append(result.output)
        earlier = result.all_messages()
    assert replies == REPLIES


async def test_the_agents_sdk_finishes_a_tool_chat(async_openai, streamed):  # noqa: F811
    from agents import Agent, OpenAIChatCompletionsModel, function_tool

    model = OpenAIChatCompletionsModel("weather", async_openai)
    agent = Agent("client", instructions="Be brief.", model=model, tools=[function_tool(forecast)])
    earlier, replies = [], []
    for city in CITIES:
        result = await run_agents_sdk(agent, [*earlier, {"role": "user", "content": city}], streamed)
        replies.append(result.final_output)
        earlier = result.to_input_list()
    assert replies == REPLIES
