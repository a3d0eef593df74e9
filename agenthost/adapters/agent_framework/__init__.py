"""Hosts Microsoft Agent Framework's agents and workflows."""

from typing import Any

from agenthost.adapters.agent_framework.agents import AgentAdapter
from agenthost.adapters.agent_framework.discovery import discover
from agenthost.adapters.agent_framework.options import forbid_storing
from agenthost.agents.adapter import Adapter

__all__ = ["adapt"]


def adapt(thing: Any, *, allow_stored_output: bool = False, **unknown: Any) -> Adapter:
    if unknown:
        raise TypeError(f"Agent Framework has no option {next(iter(unknown))!r}.")
    parts = discover(thing)
    if not allow_stored_output:
        forbid_storing(parts.agents)
    return AgentAdapter(thing, parts, allow_stored_output=allow_stored_output)
