"""Every use of Pydantic AI's private names. Check these when its version changes."""

from pydantic_ai.capabilities import Hooks


def has_output_validators(agent: object) -> bool:
    return bool(getattr(agent, "_output_validators", None))


def has_registered_hook(capability: object, hook: str) -> bool:
    return isinstance(capability, Hooks) and bool(capability._get(hook))
