from agents import Agent, ModelSettings, OpenAIChatCompletionsModel, OpenAIResponsesModel, function_tool
from openai import AsyncOpenAI

STORING = {"model_settings": ModelSettings(store=True)}


def agent(model, name="main", *, tools=(), approved=(), chat=False, model_name="m", **fields):
    client = AsyncOpenAI(base_url=model.url, api_key="unused")
    tools = [function_tool(tool) if not hasattr(tool, "name") else tool for tool in tools]
    tools += [function_tool(tool, needs_approval=True) for tool in approved]
    kind = OpenAIChatCompletionsModel if chat else OpenAIResponsesModel
    return Agent(name, model=kind(model_name, client), tools=tools, **fields)
