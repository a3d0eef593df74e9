"""A Pydantic AI agent that keeps a shopping list for each user, and asks before it orders.

    pip install ".[pydantic-ai]"
    OPENAI_API_KEY=... agenthost serve examples/pydantic_ai_agent.py

The list is in the user's memory, so send the x-agent-user-id header.
OPENAI_BASE_URL and OPENAI_MODEL choose another model service that speaks the Responses API.
"""

import os

from pydantic_ai import Agent, RunContext

import agenthost

shopper = Agent(
    f"openai-responses:{os.environ.get('OPENAI_MODEL', 'gpt-5.6-luna')}",
    instructions="Keep the user's shopping list, and order it when they ask.",
    deps_type=agenthost.Turn,
)


@shopper.instructions
async def current_list(ctx: RunContext[agenthost.Turn]) -> str:
    return f"On the list: {', '.join(await ctx.deps.memory.get('list', [])) or 'nothing'}."


@shopper.tool(sequential=True)
async def add(ctx: RunContext[agenthost.Turn], product: str) -> str:
    """Put a product on the list."""
    await ctx.deps.memory.put("list", [*await ctx.deps.memory.get("list", []), product])
    return f"Added {product}."


@shopper.tool(requires_approval=True)
async def order(ctx: RunContext[agenthost.Turn], products: list[str]) -> str:
    """Order these products, and empty the list."""
    await ctx.deps.memory.delete("list")
    return f"Ordered {', '.join(products)}."


agenthost.register("shopper", shopper, default=True, deps=lambda turn: turn)
