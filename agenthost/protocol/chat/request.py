"""The body of `POST /chat/completions`, read as that of `POST /responses`."""

from dataclasses import dataclass
from itertools import islice
from typing import Any

from agenthost.protocol.chat.messages import items_of
from agenthost.protocol.chat.names import renamed
from agenthost.protocol.errors import ApiError, unsupported
from agenthost.protocol.fields import Fields, present
from agenthost.protocol.request import Delivery, ResponseRequest, parse_request
from agenthost.protocol.tools import MAX_TOOLS

# These are the same in both protocols.
_SHARED = (
    *("model", "agent_reference", "stream", "store", "metadata", "temperature", "top_p"),
    *(
        "presence_penalty",
        "frequency_penalty",
        "parallel_tool_calls",
        "safety_identifier",
        "prompt_cache_key",
    ),
)
_LIMITS = ("max_completion_tokens", "max_tokens")
_TRANSLATED = (
    *("messages", "stream_options", "tools", "tool_choice", "response_format", "verbosity"),
    *("reasoning_effort", *_LIMITS),
)
_ONLY_RESPONSES = "belongs to POST /v1/responses"
# What no agent can honour: the values that ask for nothing, and why any other is refused.
_REFUSED: dict[str, tuple[list[Any], str]] = {
    "n": ([1], "must be 1, since an agent gives one answer"),
    "logprobs": ([False], "cannot be given by an agent"),
    "top_logprobs": ([0], "cannot be given by an agent"),
    "logit_bias": ([{}], "cannot be applied to an agent"),
    "stop": ([[], ""], "cannot be applied to an agent"),
    "modalities": ([[], ["text"]], "may hold only text"),
    "audio": ([], "asks for spoken output, which no agent gives"),
    "web_search_options": ([], "cannot be applied, since an agent has its own tools"),
    "moderation": ([], "cannot be applied, since this server has no moderation model"),
    "functions": ([[]], "is deprecated. Send 'tools'"),
    "function_call": (["none", "auto"], "is deprecated. Send 'tool_choice'"),
    "background": ([False], _ONLY_RESPONSES),
    **dict.fromkeys(
        (
            "input",
            "instructions",
            "previous_response_id",
            "conversation",
            "max_output_tokens",
            "max_tool_calls",
        ),
        ([], _ONLY_RESPONSES),
    ),
}
_KNOWN = frozenset({*_SHARED, *_TRANSLATED, *_REFUSED})
_MOST_LISTED = 32


@dataclass(frozen=True, kw_only=True, slots=True)
class ChatRequest:
    wanted: ResponseRequest
    # For each item of the input, the parameter that it comes from.
    places: list[str]
    # Which of its two names the token limit was sent under.
    limit_name: str
    include_usage: bool
    # The hints that no agent is given, such as `seed`.
    ignored: list[str]


def parse_chat(values: dict[str, Any], delivery: Delivery) -> ChatRequest:
    body = Fields(values)
    for name, (harmless, problem) in _REFUSED.items():
        if values.get(name) not in (None, *harmless):
            raise unsupported(name, problem)
    found = items_of(body)
    places = [place for place, _ in found]
    limits = {name: limit for name in _LIMITS if (limit := body.number(name, 1, 2**31 - 1, whole=True))}
    limit_name = min(limits, key=limits.__getitem__, default=_LIMITS[0])
    translated = present(
        **{name: values.get(name) for name in _SHARED},
        input=[item for _, item in found],
        max_output_tokens=limits.get(limit_name),
        tools=_functions(body, "tools") or None,
        tool_choice=_tool_choice(body),
        text=present(format=_format(body), verbosity=values.get("verbosity")) or None,
        reasoning=present(effort=values.get("reasoning_effort")) or None,
    )
    try:
        wanted = parse_request(translated, delivery)
    except ApiError as error:
        raise renamed(error, limit_name, places) from None
    unused = (name[:64] for name, value in values.items() if name not in _KNOWN and value is not None)
    return ChatRequest(
        wanted=wanted,
        places=places,
        limit_name=limit_name,
        include_usage=body.child("stream_options").get("include_usage", bool, default=False),
        ignored=list(islice(unused, _MOST_LISTED)),
    )


def _functions(holder: Fields, key: str) -> list[dict[str, Any]]:
    return [_function(tool) for tool in holder.children(key, MAX_TOOLS)]


def _function(tool: Fields) -> dict[str, Any]:
    if tool.get("type", str, default="function") != "function":
        raise unsupported(
            tool.name("type"), "must be function, since an agent can call no other kind of tool"
        )
    function = tool.child("function")
    return present(
        type="function",
        name=function.require("name", str),
        description=function.get("description", str),
        parameters=function.get("parameters", dict),
        strict=function.get("strict", bool),
    )


def _tool_choice(body: Fields) -> Any:
    if not isinstance(given := body.get("tool_choice", str, dict), dict):
        return given
    choice = body.child("tool_choice")
    if choice.require("type", str) != "allowed_tools":
        return _function(choice)
    choice.require("allowed_tools", dict)
    allowed = choice.child("allowed_tools")
    mode = allowed.choice("mode", ("auto", "required"), "auto")
    return {"type": "allowed_tools", "mode": mode, "tools": _functions(allowed, "tools")}


def _format(body: Fields) -> dict[str, Any] | None:
    if not (given := body.child("response_format")).values:
        return None
    given.require("type", str)
    if (kind := given.choice("type", ("text", "json_object", "json_schema"))) != "json_schema":
        return {"type": kind}
    described = given.child("json_schema")
    return present(
        type=kind,
        name=described.get("name", str),
        description=described.get("description", str),
        schema=described.require("schema", dict),
        strict=described.get("strict", bool),
    )
