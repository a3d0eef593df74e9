"""Which fields of a request reach an agent's model."""

from typing import Any

from pydantic_ai import Agent
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.models import Model
from pydantic_ai.models.wrapper import WrapperModel

from agenthost.adapters import CONSTRAINTS, INPUTS
from agenthost.adapters.pydantic_ai.request import can_pause, known_model, takes_schema

_SAMPLING = {"temperature", "top_p", "presence_penalty", "frequency_penalty"}
_PROFILE_FLAGS = {
    "input_image": "supports_image_input",
    "input_file": "supports_document_input",
    "input_audio": "supports_audio_file_input",
}


def applied_by(agent: AbstractAgent[Any, Any]) -> frozenset[str]:
    model = known_model(agent)
    fields = {*CONSTRAINTS, *INPUTS, *_hints(model), *(["tools"] if can_pause(agent) else [])}
    if not takes_schema(agent):
        fields.remove("text.format")
    # A capability may choose another model, or read a file for this one. Then the run decides.
    if model and _capability_types(agent) <= _capability_types(Agent()):
        fields -= {field for field, flag in _PROFILE_FLAGS.items() if not model.profile.get(flag, True)}
    return frozenset(fields)


def is_a(model: Model, class_name: str) -> bool:
    """By name, since importing a model's class needs its provider's package."""
    if isinstance(model, WrapperModel):
        return is_a(model.wrapped, class_name)
    return any(kind.__name__ == class_name for kind in type(model).__mro__)


def _capability_types(agent: AbstractAgent[Any, Any]) -> set[type]:
    kinds: set[type] = set()
    agent.root_capability.apply(lambda capability: kinds.add(type(capability)))
    return kinds


def _hints(model: Model | None) -> set[str]:
    if model is None:
        return {"temperature", "top_p", "parallel_tool_calls", "reasoning"}
    profile: Any = model.profile
    hints = {*_SAMPLING, "parallel_tool_calls"}
    if profile.get("supports_thinking"):
        hints.add("reasoning")
    if is_a(model, "OpenAIChatModel"):
        hints.add("text.verbosity")
    if is_a(model, "OpenAIResponsesModel"):
        hints |= {"text.verbosity", "truncation"}
    thinks_unasked = profile.get("thinking_enabled_by_default") or profile.get("thinking_always_enabled")
    if profile.get("openai_supports_reasoning") and thinks_unasked:
        hints -= _SAMPLING  # Pydantic AI drops these while such a model reasons.
    while isinstance(model, WrapperModel):
        model = model.wrapped
    return hints - {*model.unsupported_settings, *profile.get("openai_unsupported_model_settings", ())}
