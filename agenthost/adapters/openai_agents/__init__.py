"""Hosts an agent of the OpenAI Agents SDK, with the agents that it hands off to."""

from agenthost.adapters.openai_agents.adapter import adapt

__all__ = ["adapt"]
