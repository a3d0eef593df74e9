from agents import Agent, OpenAIResponsesModel, function_tool
from openai import AsyncOpenAI

import agenthost


def register(name, model_url, *tools, **options):
    model = OpenAIResponsesModel("m", AsyncOpenAI(base_url=model_url, api_key="unused"))
    asking = [function_tool(one, needs_approval=True) for one in tools]
    agenthost.register(name, Agent("payer", model=model, tools=asking), **options)
