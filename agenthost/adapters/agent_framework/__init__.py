"""Hosts Microsoft Agent Framework's agents and workflows."""

from collections.abc import Collection
from typing import Any

from agent_framework import FunctionalWorkflow, RawAgent, Workflow

from agenthost import Adapter
from agenthost.adapters import check_options
from agenthost.adapters.agent_framework import unstreamed
from agenthost.adapters.agent_framework.agents import AgentAdapter
from agenthost.adapters.agent_framework.discovery import discover, is_agent
from agenthost.adapters.agent_framework.options import forbid_storing
from agenthost.adapters.agent_framework.workflows import WorkflowAdapter

__all__ = ["adapt"]


def adapt(thing: Any, may_store: bool, /, **options: Any) -> Adapter:
    check_options("Agent Framework", options, checkpoint_types=Collection)
    types = options.get("checkpoint_types", ())
    if not all(isinstance(kind, type) for kind in types):
        raise TypeError("checkpoint_types is a list of classes.")
    if not is_agent(thing) and not isinstance(thing, Workflow | FunctionalWorkflow):
        raise TypeError(f"a {type(thing).__name__} is neither an agent nor a built workflow.")
    parts = discover(thing)
    unstreamed.attach_to(parts.agents)
    if not may_store:
        forbid_storing(parts.agents)
    if isinstance(thing, Workflow):
        return WorkflowAdapter(thing, None, parts, may_store=may_store, types=types)
    # A chat agent answers for itself, so a workflow that it holds could not be resumed through it.
    if parts.workflow_agents and not isinstance(thing, RawAgent):
        return WorkflowAdapter(
            parts.workflow_agents[0].workflow, thing, parts, may_store=may_store, types=types
        )
    return AgentAdapter(thing, parts, may_store=may_store)
