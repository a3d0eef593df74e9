from agents import Agent, OpenAIResponsesModel, function_tool
from openai import AsyncOpenAI

import agenthost


def register(name, model_url, pay, **options):
    model = OpenAIResponsesModel("m", AsyncOpenAI(base_url=model_url, api_key="unused"))
    agenthost.register(
        name, Agent("payer", model=model, tools=[function_tool(pay, needs_approval=True)]), **options
    )
