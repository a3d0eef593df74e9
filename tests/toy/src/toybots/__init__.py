"""A toy framework, which knows nothing of agenthost. A bot's caller runs the tools that it asks for."""

from openai import AsyncOpenAI


class Bot:
    def __init__(self, model_url, tools):
        self.client = AsyncOpenAI(base_url=model_url, api_key="unused")
        self.tools = {tool.__name__: tool for tool in tools}

    async def reply(self, messages):
        """Yields pieces of text, and then the whole message."""
        text, calls = "", []
        async with await self.client.chat.completions.create(
            model="m", messages=messages, stream=True
        ) as chunks:
            async for chunk in chunks:
                for choice in chunk.choices:
                    calls += [call.model_dump() for call in choice.delta.tool_calls or []]
                    if choice.delta.content:
                        text += choice.delta.content
                        yield choice.delta.content
        yield {"role": "assistant", "content": text, "tool_calls": calls}
