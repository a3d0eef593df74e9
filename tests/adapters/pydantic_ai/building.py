from pydantic_ai import Agent, Tool
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

STORING = {"model_settings": {"openai_store": True}}


def agent(model, *, tools=(), approved=(), chat=False, model_name="m", **fields):
    provider = OpenAIProvider(base_url=model.url, api_key="unused")
    tools = [*tools, *(Tool(tool, requires_approval=True) for tool in approved)]
    kind = OpenAIChatModel if chat else OpenAIResponsesModel
    # Pydantic AI sends reasoning back unasked only to the models that it knows.
    profile = {"openai_supports_encrypted_reasoning_content": True}
    return Agent(kind(model_name, provider=provider, profile=profile), tools=tools, **fields)
