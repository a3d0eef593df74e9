"""What an agent's model can be given, which depends on the API behind it."""

from typing import Any

from agents import Agent, Model, ModelSettings, OpenAIChatCompletionsModel, OpenAIResponsesModel, RunConfig

from agenthost import Turn
from agenthost.adapters import CONSTRAINTS, INPUTS, Unsupported, present
from agenthost.adapters.openai_agents import private
from agenthost.adapters.openai_agents.items import fields_of, with_files_as_text, without_downloads

_HINTS = {"tools", "parallel_tool_calls", "temperature", "top_p", "reasoning"}
_CHAT_HINTS = {"presence_penalty", "frequency_penalty"}
_SAME_NAMES = (
    "temperature",
    "top_p",
    "presence_penalty",
    "frequency_penalty",
    "parallel_tool_calls",
    "truncation",
)


def applied_by(members: list[Agent[Any]], config: RunConfig) -> frozenset[str]:
    """A hint counts if every agent's model takes it. An input counts if any does, and the run decides."""
    models = [model_of(agent, config) for agent in members]
    fields = {*CONSTRAINTS, *INPUTS, *set.intersection(*map(_hints, models))}
    if all(isinstance(model, OpenAIResponsesModel) for model in models):
        fields.remove("input_audio")
    if not all(
        one.output_type in (None, str) and one.tool_use_behavior == "run_llm_again" for one in members
    ):
        fields.remove("text.format")
    return frozenset(fields)


def requested_settings(turn: Turn, own: ModelSettings) -> dict[str, Any]:
    """The request's options, to lay over `own`."""
    options = turn.options
    reasoning = present(**options.get("reasoning", {}))
    own_reasoning = own.reasoning.model_dump(exclude_none=True) if own.reasoning else {}
    return present(
        **{name: options.get(name) for name in _SAME_NAMES},
        max_tokens=options.get("max_output_tokens"),
        verbosity=options.get("text", {}).get("verbosity"),
        reasoning=own_reasoning | reasoning if reasoning else None,
    )


def apply_settings(turn: Turn, agent: Agent[Any], config: RunConfig) -> None:
    """`agent` is this turn's own copy."""
    private.give_own_settings(agent, model_of(agent, config))
    requested = requested_settings(turn, agent.model_settings)
    resolved = agent.model_settings.resolve(requested)
    for name in requested:
        setattr(agent.model_settings, name, getattr(resolved, name))


def model_of(agent: Agent[Any], config: RunConfig) -> Model | str | None:
    """The model, or only its name if the provider cannot make it yet."""
    model = config.model or agent.model
    try:
        return model if isinstance(model, Model) else config.model_provider.get_model(model)
    except Exception:  # The run will raise it again.
        return model


def as_it_can_take(items: list[Any], agent: Agent[Any], config: RunConfig, turn: Turn) -> list[Any]:
    """`items` for the agent's model. It raises for a client's part that the SDK would drop or fail on."""
    parts = [part for item in items for key in ("content", "output") for part in _files(item, key)]
    if not parts:
        return items
    model = model_of(agent, config)
    if isinstance(model, OpenAIResponsesModel) and any(part["type"] == "input_audio" for part in parts):
        raise Unsupported("input", "holds an input_audio part, which this agent's model cannot take")
    if isinstance(model, OpenAIChatCompletionsModel):
        _check_for_chat(turn)
        items = with_files_as_text(items)
    return without_downloads(items, model)


def _hints(model: object) -> set[str]:
    if isinstance(model, OpenAIResponsesModel):
        return _HINTS | {"text.verbosity", "truncation"}
    return (
        _HINTS
        | _CHAT_HINTS
        | ({"text.verbosity"} if isinstance(model, OpenAIChatCompletionsModel) else set())
    )


def _files(item: Any, key: str) -> list[dict[str, Any]]:
    parts = fields_of(item).get(key)
    parts = parts if isinstance(parts, list) else []
    return [part for part in parts if isinstance(part, dict) and part.get("type") in INPUTS]


def _check_for_chat(turn: Turn) -> None:
    for item in turn.input:
        if _files(item, "output"):
            raise Unsupported(
                "input", "holds a function's image or file, which this agent's model cannot take"
            )
        for part in _files(item, "content"):
            if not part.keys() & {"image_url", "file_data", "input_audio"} and (
                part["type"] == "input_image" or "file_id" not in part
            ):
                raise Unsupported(
                    "input", f"holds an {part['type']} part that this agent's model needs as data"
                )
