"""Finds the settings with which a model service would continue a conversation of its own.

This warns at the start. What it cannot see, such as a model that a tool builds, is stopped by the guards.
"""

from dataclasses import replace
from typing import Any

from agenthost.agents.adapter import STORED_OUTPUT, Adapter, Inspection
from agenthost.agents.objects import package_of, reachable

_FRAMEWORKS = ("agents", "agent_framework", "langchain")
# Where the frameworks keep what they put into a request's body.
_BODIES = ("extra_body", "extra_args", "model_kwargs", "default_options")
_IN_A_BODY = ("conversation", "conversation_id", "previous_response_id")
_FOUNDRY_USER = "{{$userId}}"
_PYDANTIC_AI = ("openai_conversation_id", "openai_previous_response_id", "xai_previous_response_id")


async def inspect_with_models(adapter: Adapter, *, may_store: bool) -> Inspection:
    inspection = await adapter.inspect()
    problem = next(filter(None, (_problem(value, may_store) for value in reachable(adapter))), None)
    return (
        replace(inspection, problems={**inspection.problems, STORED_OUTPUT: problem})
        if problem
        else inspection
    )


def _problem(value: Any, may_store: bool) -> str | None:
    if issubclass(type(value), dict):
        fields = value
    elif any(package_of(kind).startswith(_FRAMEWORKS) for kind in type(value).__mro__):
        fields = getattr(value, "__dict__", {})
    else:
        return None
    # What LangChain's `bind` was given is in `kwargs`.
    bodies = [fields.get(name) for name in (*_BODIES, *(["kwargs"] if "bound" in fields else []))]
    pinned = [name for body in bodies if isinstance(body, dict) for name in _IN_A_BODY if body.get(name)]
    pinned += [name for name in _PYDANTIC_AI if isinstance(fields.get(name), str) and fields[name] != "auto"]
    if pinned:
        return f"A model's settings hold {pinned[0]}, so all users would share one conversation. Remove it."
    if isinstance(scope := fields.get("scope"), str) and _FOUNDRY_USER in scope:
        return (
            f"A memory's scope is {_FOUNDRY_USER}, which names no end user outside Foundry, so all users "
            "would share it. Build the agent for each turn, with a scope from current_turn()."
        )
    chaining = [name for name in _PYDANTIC_AI if isinstance(fields.get(name), str)]
    chaining += ["use_previous_response_id"] if fields.get("use_previous_response_id") is True else []
    if chaining and not may_store:
        return (
            f"A model has {chaining[0]}, so its service would keep the conversation, out of "
            "reach of erasure. Take that out, or register with allow_stored_output=True."
        )
    return None
