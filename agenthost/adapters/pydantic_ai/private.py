"""Every use of Pydantic AI's private names. Check these when its version changes."""

from typing import Any

from pydantic_ai.capabilities import Hooks
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.toolsets import AbstractToolset, DynamicToolset


def has_output_validators(agent: object) -> bool:
    return bool(getattr(agent, "_output_validators", None))


def has_registered_hook(capability: object, hook: str) -> bool:
    return isinstance(capability, Hooks) and bool(capability._get(hook))


def judges_responses(model: FallbackModel) -> bool:
    return bool(model._predicates.response_handlers)


def built_toolset(toolset: object) -> AbstractToolset[Any] | None:
    """What a function has built for this run."""
    return toolset._toolset if isinstance(toolset, DynamicToolset) else None
