"""What the model is asked for: a request's options, its functions, and not to store."""

import sys
from collections.abc import Collection, Iterable
from functools import cache
from typing import Any

from agent_framework import ChatOptions, FunctionTool, RawAgent

from agenthost import Turn
from agenthost.adapters import CONSTRAINTS, HINTS, STORED_OUTPUT, client_functions, present

_RENAMED = {"max_output_tokens": "max_tokens", "parallel_tool_calls": "allow_multiple_tool_calls"}
# These describe the host's response. Chat Completions also refuses metadata on what it does not store.
_NOT_FOR_THE_MODEL = ("metadata", "top_logprobs")
# What a client hands to its service without declaring it.
_UNDECLARED = {"RawOpenAIChatCompletionClient": {"reasoning_effort", "safety_identifier", "prompt_cache_key"}}
# What a client declares and then leaves out.
_IGNORED = {"RawOpenAIChatClient": {"presence_penalty", "frequency_penalty"}}
# The request's fields that go to the model as an option of another name.
_FIELDS = {
    "max_tokens": "max_output_tokens",
    "allow_multiple_tool_calls": "parallel_tool_calls",
    "response_format": "text.format",
    "verbosity": "text.verbosity",
    "reasoning_effort": "reasoning",
}


@cache
def accepted_by(client: type) -> frozenset[str]:
    """The options that a chat client declares. It would pass any other on, for its service to refuse."""
    undeclared = [name for kind in client.__mro__ for name in _UNDECLARED.get(kind.__name__, ())]
    # A provider's options are the default of its client's type parameter. None marks an unsupported one.
    defaults = (
        vars(sys.modules[kind.__module__]).get(_named(getattr(parameter, "__default__", None)))
        for kind in client.__mro__
        for parameter in vars(kind).get("__parameters__", ())
    )
    declared = next(filter(None, defaults), ChatOptions).__annotations__
    supported = [name for name, hint in declared.items() if _named(hint) not in ("None", "NoneType")]
    ignored = {name for kind in client.__mro__ for name in _IGNORED.get(kind.__name__, ())}
    return frozenset(supported + undeclared) - ignored


def fields_of(options: Iterable[str]) -> frozenset[str]:
    """The fields of a request that these options apply."""
    fields = {_FIELDS.get(name, name) for name in options if name not in _NOT_FOR_THE_MODEL}
    return frozenset(fields & (CONSTRAINTS | HINTS) - {"tools"})


def _named(hint: object) -> str:
    return str(getattr(hint, "__forward_arg__", None) or getattr(hint, "__name__", hint))


def requested(turn: Turn, accepted: Collection[str]) -> dict[str, Any]:
    """The request's options, under the framework's names."""
    options = {_RENAMED.get(key, key): value for key, value in turn.options.items()}
    text, reasoning = options.pop("text", {}), present(**options.pop("reasoning", {}))
    choice = options.get("tool_choice")
    options |= {
        "instructions": turn.instructions,
        "verbosity": text.get("verbosity"),
        "response_format": _response_format(text.get("format", {"type": "text"})),
        "reasoning": reasoning or None,
        "reasoning_effort": reasoning.get("effort"),
        # Under "none" the framework would skip an approved tool, whose approval is used up.
        "tool_choice": None if choice == "none" and turn.approvals else _tool_choice(choice),
    }
    return {
        key: value
        for key, value in options.items()
        if value is not None and key in accepted and key not in _NOT_FOR_THE_MODEL
    }


def _response_format(wanted: dict[str, Any]) -> dict[str, Any] | None:
    if wanted["type"] != "json_schema":
        return None if wanted["type"] == "text" else wanted
    schema = {key: value for key, value in wanted.items() if key != "type" and value is not None}
    return {"type": "json_schema", "json_schema": schema}


def _tool_choice(choice: Any) -> Any:
    if not isinstance(choice, dict):
        return choice
    if choice["type"] == "function":
        return {"mode": "required", "required_function_name": choice["name"]}
    return {"mode": choice["mode"], "allowed_tools": [tool["name"] for tool in choice["tools"]]}


def client_tools(turn: Turn, taken: Collection[str]) -> list[FunctionTool]:
    """The request's functions, as tools with nothing to run. The agent's own tools keep their names."""
    return [
        FunctionTool(name=tool["name"], description=tool["description"], input_model=tool["parameters"])
        for tool in client_functions(turn)
        if tool["name"] not in taken
    ]


def forbid_storing(agents: Iterable[RawAgent[Any]]) -> None:
    """Set on the agents themselves, since wrappers and workflows pass no options down to them."""
    for agent in agents:
        client: type = type(agent.client)
        if "store" in accepted_by(client):
            agent.default_options.setdefault("store", False)


def storage_problems(agents: Iterable[RawAgent[Any]], *, allowed: bool) -> dict[str, str]:
    for agent in agents:
        options, name = agent.default_options, agent.name or "an agent"
        if not allowed and options.get("store", getattr(agent.client, "STORES_BY_DEFAULT", False)):
            cause = f"The model service of {name} would keep its own copy of the conversation."
            return {STORED_OUTPUT: f"{cause} Set store=False, or register it with allow_stored_output=True."}
    return {}
