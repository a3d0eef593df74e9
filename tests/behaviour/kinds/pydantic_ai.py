from pydantic_ai import Agent, Tool
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

import agenthost


def register(name, model_url, *tools, **options):
    model = OpenAIResponsesModel("m", provider=OpenAIProvider(base_url=model_url, api_key="unused"))
    asking = [Tool(one, requires_approval=True) for one in tools]
    agenthost.register(name, Agent(model, tools=asking), **options)
