"""Every use of Pydantic AI's private names. Check these when its version changes."""

from pydantic_ai.capabilities import Hooks
from pydantic_ai.models.fallback import FallbackModel


def has_output_validators(agent: object) -> bool:
    return bool(getattr(agent, "_output_validators", None))


def has_registered_hook(capability: object, hook: str) -> bool:
    return isinstance(capability, Hooks) and bool(capability._get(hook))


def judges_responses(model: FallbackModel) -> bool:
    return bool(model._predicates.response_handlers)
