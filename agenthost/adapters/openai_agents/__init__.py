"""Hosts an agent of the OpenAI Agents SDK, with the agents that it hands off to."""

from agenthost.adapters.openai_agents import private
from agenthost.adapters.openai_agents.adapter import adapt

__all__ = ["adapt"]

private.report_finish_reasons()
