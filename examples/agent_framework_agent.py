"""An Agent Framework agent, on any OpenAI-compatible model server, that asks before it cancels an order.

    pip install ".[agent-framework]"
    OPENAI_API_KEY=... agenthost serve examples/agent_framework_agent.py

    curl localhost:8088/v1/responses -H 'x-agent-user-id: alice' --json '{"input": "Cancel order 7"}'

For a model server of your own, set OPENAI_BASE_URL (ending in /v1) and OPENAI_MODEL instead of the key.
"""

import os

from agent_framework import Agent, tool
from agent_framework.openai import OpenAIChatCompletionClient

import agenthost


@tool
def order_status(order: int) -> str:
    """Look up where an order is."""
    return f"Order {order} leaves the warehouse tomorrow."


@tool(approval_mode="always_require")
def cancel_order(order: int) -> str:
    """Cancel an order."""
    return f"Cancelled order {order} for {agenthost.current_turn().user_id}."


client = OpenAIChatCompletionClient(
    os.environ.get("OPENAI_MODEL", "gpt-5.6-luna"), api_key=os.environ.get("OPENAI_API_KEY", "none")
)
support = Agent(client, "You help a shop's customers. Be brief.", tools=[order_status, cancel_order])

agenthost.register("support", support, default=True)
