"""A help desk of two OpenAI Agents SDK agents: triage hands off to billing, whose refunds need approval.

    pip install ".[openai-agents]"
    OPENAI_API_KEY=... agenthost serve examples/openai_agents_agent.py

OPENAI_BASE_URL and OPENAI_MODEL choose another model service that speaks the Responses API.
"""

import os
from dataclasses import dataclass

from agents import Agent, RunContextWrapper, function_tool

import agenthost

MODEL = os.environ.get("OPENAI_MODEL", "gpt-5.6-luna")


@dataclass
class Customer:
    id: str


@function_tool
def last_invoice(wrapper: RunContextWrapper[Customer]) -> str:
    """Look up the customer's latest invoice."""
    return f"Invoice 1042 for {wrapper.context.id}: 30 EUR, paid twice."


@function_tool(needs_approval=True)
def refund(wrapper: RunContextWrapper[Customer], invoice: int, euros: int) -> str:
    """Pay money back to the customer."""
    return f"Refunded {euros} EUR of invoice {invoice} to {wrapper.context.id}."


billing = Agent[Customer](
    name="billing",
    handoff_description="Handles invoices and refunds.",
    instructions="Sort out billing problems. Check the invoice before you refund anything.",
    model=MODEL,
    tools=[last_invoice, refund],
)
triage = Agent[Customer](
    name="triage",
    instructions="Answer general questions briefly. Hand anything about money to billing.",
    model=MODEL,
    handoffs=[billing],
)

# The customer comes from the verified caller, never from what the model or the user says.
agenthost.register("desk", triage, default=True, context=lambda turn: Customer(turn.user_id or "guest"))
