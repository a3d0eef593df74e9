from agent_framework import Agent, tool
from agent_framework.openai import OpenAIChatCompletionClient

import agenthost


def register(name, model_url, pay, **options):
    client = OpenAIChatCompletionClient("m", base_url=model_url, api_key="unused")
    agent = Agent(client, tools=[tool(pay, approval_mode="always_require")])
    agenthost.register(name, agent, **options)
