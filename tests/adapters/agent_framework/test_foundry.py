"""What a script from Foundry Hosting brings with it."""

from agent_framework import Agent, ContextProvider
from agent_framework.openai import OpenAIChatCompletionClient

import agenthost


class Memory(ContextProvider):
    def __init__(self, scope):
        super().__init__("memory")
        self.scope = scope


def test_a_memory_that_all_users_would_share_is_not_served(alice, model):
    client = OpenAIChatCompletionClient("m", base_url=model.url, api_key="unused")
    agenthost.register("shared", Agent(client, context_providers=[Memory("{{$userId}}")]))
    agenthost.register("apart", Agent(client, context_providers=[Memory("handbook")]))

    assert alice.refusal(model="shared") == (503, "agent_not_ready")
    assert alice.say(model="apart", agent_session_id="sandbox-1")["status"] == "completed"
