from agent_framework import Agent, tool
from agent_framework.openai import OpenAIChatCompletionClient

import agenthost


def register(name, model_url, *tools, **options):
    client = OpenAIChatCompletionClient("m", base_url=model_url, api_key="unused")
    agent = Agent(client, tools=[tool(one, approval_mode="always_require") for one in tools])
    agenthost.register(name, agent, **options)
