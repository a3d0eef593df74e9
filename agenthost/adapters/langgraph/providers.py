"""A request's fields as the keywords of ChatOpenAI and ChatAnthropic. Other models spell them otherwise."""

from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from agenthost import Turn
from agenthost.adapters import Unsupported, present, requested_schema, text_file_in
from agenthost.adapters.langgraph.private import uses_responses_api

Settings = dict[str, Any]
_CHAT_ONLY = {"presence_penalty", "frequency_penalty"}


def is_openai(model: Any) -> bool:
    return _is(model, "BaseChatOpenAI")


def is_known(model: Any) -> bool:
    return _is(model, "BaseChatOpenAI", "ChatAnthropic")


def hints_of(model: Any) -> set[str]:
    """Those that the model takes. Its service would refuse the others, and so fail the turn."""
    if isinstance(model, type) or not is_known(model):
        return set()
    profile = model.profile or {}
    hints = {"parallel_tool_calls"}
    if profile.get("temperature", True) and not _thinks(model):
        # Anthropic's models take only one of the two.
        hints |= {"temperature", "top_p"} if is_openai(model) else set() if model.top_p else {"temperature"}
    if is_openai(model) and not uses_responses_api(model, {}):
        return hints | (set() if profile.get("reasoning_output") else _CHAT_ONLY)
    return hints | ({"reasoning"} if is_openai(model) and profile.get("reasoning_output") else set())


def with_hints(model: Any, settings: Settings, turn: Turn, applies: frozenset[str]) -> Settings:
    hints = {name: turn.options[name] for name in hints_of(model) & applies & turn.options.keys()}
    parallel = hints.pop("parallel_tool_calls", None)
    if not settings.get("tools"):
        parallel = None
    if "reasoning" in hints:
        hints["reasoning"] = (model.reasoning or {}) | present(**hints["reasoning"])
    if is_openai(model):
        if uses_responses_api(model, settings):
            hints = {name: value for name, value in hints.items() if name not in _CHAT_ONLY}
        return settings | hints | present(parallel_tool_calls=parallel)
    if "temperature" in hints:
        hints["temperature"] = min(hints["temperature"], 1)
    choice = settings.get("tool_choice") or {"type": "auto"}
    if parallel is False and choice["type"] != "none":
        hints["tool_choice"] = choice | {"disable_parallel_tool_use": True}
    return settings | hints


def with_token_limit(model: Any, settings: Settings, limit: int) -> Settings:
    """A request cannot raise the author's own limit."""
    keys = ("max_tokens", "max_completion_tokens")
    own = next(filter(None, [*map(settings.get, keys), model.max_tokens]), limit)
    budget = 0 if is_openai(model) else (model.thinking or {}).get("budget_tokens", 0)
    if limit <= budget:
        raise Unsupported("max_output_tokens", f"must be above this model's {budget} tokens for thinking")
    rest = {key: value for key, value in settings.items() if key not in keys}
    return rest | {keys[_is(model, "ChatOpenAI", "AzureChatOpenAI")]: min(own, limit)}


def with_format(model: Any, settings: Settings, turn: Turn) -> Settings:
    wanted = requested_schema(turn) or {}
    schema = present(**{key: wanted[key] for key in ("name", "description", "schema", "strict")})
    is_free = wanted["type"] == "json_object"
    form = {"type": "json_object"} if is_free else {"type": "json_schema", "json_schema": schema}
    if is_free and not is_openai(model):
        raise Unsupported("text.format", "needs a schema for this agent's model")
    if not is_openai(model) or uses_responses_api(model, settings):
        return settings | {"response_format": form}
    # As a keyword it would bring in a parser, which refuses tools that are not strict and replies cut short.
    body = settings.get("extra_body") or model.extra_body or {}
    return settings | {"extra_body": body | {"response_format": form}}


def with_choice(model: Any, settings: Settings, mode: str, name: str | None = None) -> Settings:
    if is_openai(model):
        return settings | {"tool_choice": {"type": "function", "function": {"name": name}} if name else mode}
    if mode == "required" and _thinks(model):
        raise Unsupported("tool_choice", "cannot insist on a tool while this agent's model thinks")
    kind = "tool" if name else "any" if mode == "required" else mode
    return settings | {"tool_choice": present(type=kind, name=name)}


def as_tool(model: Any, function: dict[str, Any]) -> dict[str, Any]:
    if is_openai(model):
        return {"type": "function", "function": function}
    about = {"name": function["name"], "description": function["description"]}
    return about | {"input_schema": function["parameters"]}


def name_of(tool: Any) -> str:
    if not isinstance(tool, dict):
        return str(getattr(tool, "name", ""))
    return str(tool.get("function", tool).get("name") or tool.get("type"))


def runs_at_provider(tool: Any) -> bool:
    return isinstance(tool, dict) and tool.get("type", "function") not in ("function", "custom")


def hears_audio(model: Any, settings: Settings) -> bool:
    if is_openai(model):
        return isinstance(model, type) or not uses_responses_api(model, settings)
    return not is_known(model)


def check_content(model: Any, settings: Settings, given: Sequence[BaseMessage]) -> None:
    """Refuse what the model's class would drop, or fail on with no word to the client."""
    for block in _blocks(given):
        if block.get("type") == "audio" and not hears_audio(model, settings):
            raise Unsupported("input", "holds an input_audio part, which this agent's model cannot be given")
        is_link = block.get("type") == "file" and "url" in block
        if is_link and is_openai(model) and not uses_responses_api(model, settings):
            raise Unsupported("input", "holds a file_url, and this agent's model takes only file_data")


def with_files_as_text(model: Any, settings: Settings, given: Sequence[BaseMessage]) -> list[BaseMessage]:
    """The only file that Chat Completions and Anthropic take as data is a PDF."""
    if not is_known(model) or (is_openai(model) and uses_responses_api(model, settings)):
        return list(given)

    def as_text(block: Any) -> Any:
        if not (isinstance(block, dict) and block.get("type") == "file" and "base64" in block):
            return block
        source = f"data:{block.get('mime_type')};base64,{block['base64']}"
        text = text_file_in({"filename": block.get("extras", {}).get("filename"), "file_data": source})
        return {"type": "text", "text": text} if text else block

    return [
        one.model_copy(update={"content": [*map(as_text, one.content)]})
        if one.type in ("human", "tool") and isinstance(one.content, list)
        else one
        for one in given
    ]


def _blocks(given: Sequence[BaseMessage]) -> Iterator[dict[str, Any]]:
    lists = (one.content for one in given if one.type == "human" and isinstance(one.content, list))
    return (block for blocks in lists for block in blocks if isinstance(block, dict))


def _thinks(model: Any) -> bool:
    if is_openai(model):
        return False
    return (model.thinking or {}).get("type", "disabled") != "disabled" or bool(model.reasoning_effort)


def _is(model: Any, *names: str) -> bool:
    """By name, since neither package need be installed. `model` may be a class."""
    return any(one.__name__ in names for one in (model if isinstance(model, type) else type(model)).__mro__)
