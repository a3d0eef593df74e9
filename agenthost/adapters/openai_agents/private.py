"""Every use of the Agents SDK's private names. Check these when its version changes."""

import asyncio
import weakref
from typing import Any

from agents import Agent, Handoff, RunResultStreaming


def target_of(handoff: Handoff[Any, Any]) -> Any:
    """RunState follows the same reference. A Handoff that was built by hand has none."""
    return handoff._agent_ref and handoff._agent_ref()


def set_target(handoff: Handoff[Any, Any], agent: Agent[Any]) -> None:
    handoff._agent_ref = weakref.ref(agent)


def input_guardrails_pending(result: RunResultStreaming) -> bool:
    return result._initial_input_guardrails_pending


def input_guardrails_task(result: RunResultStreaming) -> asyncio.Task[Any] | None:
    return result._input_guardrails_task
