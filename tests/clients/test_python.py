"""Python clients as they ship, with nothing set but the URL, the key and the user header."""

import json

import pytest

from tests.clients.chat import CITIES, REPLIES, forecast
from tests.support.agents import payer

pytestmark = [
    pytest.mark.sqlite_only,
    pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"]),
]
memories = pytest.mark.parametrize("memory", ["replay", "previous_response_id"])


def connection(host):
    return {"base_url": f"{host.url}/v1", "api_key": host.key, "default_headers": host.headers}


@pytest.fixture
async def async_openai(host):
    from openai import AsyncOpenAI

    async with AsyncOpenAI(**connection(host)) as client:
        yield client


@pytest.mark.parametrize("memory", ["replay", "previous_response_id", "conversation"])
def test_openai_finishes_a_tool_chat(host, streamed, memory):
    client, said, replies = host.sdk, [], []
    parameters = {"type": "object", "properties": {"city": {"type": "string"}}}
    request = {
        "model": "weather",
        "tools": [{"type": "function", "name": "forecast", "parameters": parameters}],
    }
    if memory == "conversation":
        request["conversation"] = client.conversations.create().id

    def send(item):
        said.append(item)
        request["input"] = said if memory == "replay" else [item]
        if streamed:
            with client.responses.stream(**request) as stream:
                pieces = [event.delta for event in stream if event.type == "response.output_text.delta"]
                response = stream.get_final_response()
            assert "".join(pieces) == response.output_text
        else:
            response = client.responses.create(**request)
        said.extend(response.output)
        if memory == "previous_response_id":
            request[memory] = response.id
        return response

    for city in CITIES:
        call = send({"role": "user", "content": city}).output[-1]
        output = forecast(**json.loads(call.arguments))
        replies.append(
            send({"type": "function_call_output", "call_id": call.call_id, "output": output}).output_text
        )
    assert replies == REPLIES


async def run_agents_sdk(agent, given, streamed, **options):
    from agents import Runner

    if not streamed:
        return await Runner.run(agent, given, **options)
    result = Runner.run_streamed(agent, given, **options)
    async for _ in result.stream_events():
        pass
    return result


@memories
async def test_the_agents_sdk_finishes_a_tool_chat(async_openai, streamed, memory):
    from agents import Agent, OpenAIResponsesModel, function_tool

    agent = Agent(
        "client", model=OpenAIResponsesModel("weather", async_openai), tools=[function_tool(forecast)]
    )
    earlier, options, replies = [], {}, []
    for city in CITIES:
        result = await run_agents_sdk(
            agent, [*earlier, {"role": "user", "content": city}], streamed, **options
        )
        replies.append(result.final_output)
        if memory == "replay":
            earlier = result.to_input_list()
        else:
            options[memory] = result.last_response_id
    assert replies == REPLIES


@pytest.mark.parametrize("asked", ["by callback", "by interruption"])
async def test_the_agents_sdk_approves_one_call_and_denies_the_next(async_openai, streamed, asked):
    from agents import Agent, HostedMCPTool, OpenAIResponsesModel

    seen = payer()
    tool = HostedMCPTool({"type": "mcp", "server_label": "agenthost", "require_approval": "always"})
    if asked == "by callback":
        tool.on_approval_request = lambda request: {"approve": "5" in request.data.arguments}
    agent = Agent("client", model=OpenAIResponsesModel("payer", async_openai), tools=[tool])
    earlier, replies = [], []
    for amount in ("5", "7"):
        result = await run_agents_sdk(agent, [*earlier, {"role": "user", "content": amount}], streamed)
        if asked == "by interruption":
            (waiting,), state = result.interruptions, result.to_state()
            (state.approve if amount == "5" else state.reject)(waiting)
            result = await run_agents_sdk(agent, state, streamed)
        replies.append(result.final_output)
        earlier = result.to_input_list()
    assert (replies, seen.paid) == (["paid. ", "denied. "], [5])


@memories
async def test_pydantic_ai_finishes_a_tool_chat(async_openai, streamed, memory):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIResponsesModel("weather", provider=OpenAIProvider(openai_client=async_openai))
    settings = {} if memory == "replay" else {"openai_previous_response_id": "auto"}
    agent = Agent(model, tools=[forecast], model_settings=settings)
    earlier, replies = [], []
    for city in CITIES:
        if streamed:
            async with agent.run_stream(city, message_history=earlier) as result:
                replies.append("".join([piece async for piece in result.stream_text(delta=True)]))
        else:
            result = await agent.run(city, message_history=earlier)
            replies.append(result.output)
        earlier = result.all_messages()
    assert replies == REPLIES


@memories
def test_langchain_finishes_a_tool_chat(host, streamed, memory):
    from langchain_core.messages import HumanMessage
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    chained = memory == "previous_response_id"
    model = ChatOpenAI(
        model="weather", use_responses_api=True, use_previous_response_id=chained, **connection(host)
    )
    model, messages, replies = model.bind_tools([tool(forecast)]), [], []

    def send(message):
        messages.append(message)
        first, *rest = model.stream(messages) if streamed else [model.invoke(messages)]
        messages.append(sum(rest, first))
        return messages[-1]

    for city in CITIES:
        (call,) = send(HumanMessage(city)).tool_calls
        replies.append(send(tool(forecast).invoke(call)).text)
    assert replies == REPLIES
