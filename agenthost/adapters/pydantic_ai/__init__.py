"""Hosts a Pydantic AI agent."""

import pydantic_ai

from agenthost.adapters.pydantic_ai.adapter import adapt

__all__ = ["adapt"]

# The first run would print a banner into the server's log, and ask the internet for newer versions.
pydantic_ai.BANNER_ENABLED = False
