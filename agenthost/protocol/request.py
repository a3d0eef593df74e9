"""The body of `POST /responses`."""

import hashlib
from dataclasses import dataclass
from itertools import dropwhile
from typing import Any

import msgspec

from agenthost.protocol.errors import invalid, unsupported
from agenthost.protocol.fields import Fields, present
from agenthost.protocol.ids import CONVERSATION_ID
from agenthost.protocol.items import Item
from agenthost.protocol.parse_items import parse_items, user_message
from agenthost.protocol.response import IGNORED
from agenthost.protocol.tools import parse_tool_choice, parse_tools

# What a request may set besides its agent and its input. A call from Python refuses any other name.
FIELDS = {
    *("previous_response_id", "conversation", "store", "background", "stream", "metadata", "prompt"),
    *("instructions", "tools", "tool_choice", "max_tool_calls", "parallel_tool_calls", "text", "reasoning"),
    *("temperature", "top_p", "presence_penalty", "frequency_penalty", "top_logprobs", "max_output_tokens"),
    *("truncation", "safety_identifier", "prompt_cache_key", "include", "service_tier"),
}
_MAX_COUNT = 2**31 - 1
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_sorted_json = msgspec.json.Encoder(order="sorted").encode


@dataclass(frozen=True, kw_only=True, slots=True)
class Delivery:
    """What a request's route and headers say about it."""

    is_chat: bool = False
    # The client's own id for this chat.
    chat_id: str | None = None
    pauses_as_text: bool = False
    # True for a client that takes the other pauses as items.
    consent_as_text: bool = False
    # Set for a client that is shown files as links, which start with this.
    files_url: str | None = None
    idempotency_key: str | None = None
    # True if the client says that it has sent this request before.
    is_retry: bool = False
    # True if a failed turn reaches the client as a 5xx, which it may retry for longer than the retry window.
    retries_failures: bool = False


PLAIN = Delivery()


@dataclass(frozen=True, kw_only=True, slots=True)
class ResponseRequest:
    """A checked request. `echo` is what the Response object repeats, and holds only what was sent."""

    # By parameter, in the order in which they count.
    agent_names: dict[str, str]
    input: list[Item]
    previous_response_id: str | None
    conversation: str | None
    stream: bool
    store: bool
    background: bool
    echo: dict[str, Any]
    delivery: Delivery
    # Equal for a request and its retries.
    fingerprint: bytes
    # False if it only stores its input, as a compaction does.
    runs: bool = True
    # For a retry that has waited for an earlier turn to end, that turn's id.
    waited_for: int | None = None
    # Other agents whose sessions it names, once their `allow` has accepted its caller.
    allowed_agents: frozenset[str] = frozenset()
    # For a WebSocket's message, a `Link` of runtime/remembered.py.
    connection: Any = None


def parse_request(values: dict[str, Any], delivery: Delivery = PLAIN) -> ResponseRequest:
    body = Fields(values)
    previous = body.get("previous_response_id", str) or None
    conversation = _conversation(body)
    if previous and conversation:
        raise invalid("previous_response_id", "cannot be used together with 'conversation'")
    store, background = body.get("store", bool, default=True), body.get("background", bool, default=False)
    if background and not store:
        raise invalid("store", "must be true for a background response")
    if body.values.get("prompt"):
        raise unsupported("prompt", "names a template, and this server keeps none. Send its text")
    given = body.get("input", str, list)
    if given is None and not (previous or conversation):
        body.require("input")
    return ResponseRequest(
        agent_names=_agent_names(body),
        input=[user_message(given)] if isinstance(given, str) else parse_items(body, "input"),
        previous_response_id=previous,
        conversation=conversation,
        stream=body.get("stream", bool, default=False),
        store=store,
        background=background,
        echo=present(
            instructions=body.get("instructions", str),
            tools=parse_tools(body) or None,
            previous_response_id=previous,
            conversation=conversation and {"id": conversation},
            **_options(body),
        ),
        delivery=delivery,
        fingerprint=_fingerprint(values, whole=bool(delivery.idempotency_key)),
    )


def options_in(echo: dict[str, Any]) -> dict[str, Any]:
    """The part of `echo` that an agent sees as `turn.options`."""
    elsewhere = ("instructions", "tools", "previous_response_id", "conversation", IGNORED)
    return {key: value for key, value in echo.items() if key not in elsewhere}


def forced_tools(options: dict[str, Any]) -> list[str] | None:
    """The tools of which `tool_choice` insists on one. Empty if any will do, and None if none is needed."""
    match options.get("tool_choice"):
        case {"type": "function", "name": name}:
            return [name]
        case {"mode": "required", "tools": allowed}:
            return [tool["name"] for tool in allowed]
        case "required":
            return []
    return None


def parse_metadata(body: Fields) -> dict[str, str]:
    metadata: dict[str, str] = body.get("metadata", dict, default={})
    if len(metadata) > 16:
        raise invalid("metadata", "may have at most 16 pairs")
    for key, value in metadata.items():
        if len(key) > 64:
            raise invalid("metadata", "may have keys of at most 64 characters")
        if not isinstance(value, str) or len(value) > 512:
            raise invalid(f"metadata.{key}", "must be a string of at most 512 characters")
    return metadata


def _fingerprint(values: dict[str, Any], *, whole: bool) -> bytes:
    """A retry may differ in asking for a stream, and Codex adds to its input what the failed turn said."""
    given = values.get("input")
    if isinstance(given, list) and not whole:
        given = list(dropwhile(_is_said_by_agent, reversed(given)))
    # A retry's digest has the agent itself, under a name that no rename changes.
    named = {key: key in values for key in ("model", "agent_reference")}
    rest = values | named | {"input": given, "stream": None, "stream_options": None}
    return hashlib.sha256(_sorted_json(rest)).digest()


def _is_said_by_agent(item: dict[str, Any]) -> bool:
    return item.get("role") == "assistant" or item.get("type") in ("reasoning", "mcp_call")


def _agent_names(body: Fields) -> dict[str, str]:
    names = {
        "agent_reference.name": body.child("agent_reference").get("name", str),
        "model": body.get("model", str),
        "metadata.entity_id": parse_metadata(body).get("entity_id"),
    }
    return {param: name for param, name in names.items() if name}


def _conversation(body: Fields) -> str | None:
    given = body.get("conversation", str, dict)
    if given is None:
        return None
    if isinstance(given, dict):
        return body.child("conversation").matching("id", CONVERSATION_ID)
    return body.matching("conversation", CONVERSATION_ID)


def _options(body: Fields) -> dict[str, Any]:
    return {
        "temperature": body.number("temperature", 0, 2),
        "top_p": body.number("top_p", 0, 1),
        "presence_penalty": body.number("presence_penalty", -2, 2),
        "frequency_penalty": body.number("frequency_penalty", -2, 2),
        "top_logprobs": body.number("top_logprobs", 0, 20, whole=True),
        "max_output_tokens": body.number("max_output_tokens", 1, _MAX_COUNT, whole=True),
        "max_tool_calls": body.number("max_tool_calls", 0, _MAX_COUNT, whole=True),
        "parallel_tool_calls": body.get("parallel_tool_calls", bool),
        "truncation": body.choice("truncation", ("auto", "disabled")),
        "safety_identifier": body.get("safety_identifier", str),
        "prompt_cache_key": body.get("prompt_cache_key", str),
        "metadata": parse_metadata(body) or None,
        "tool_choice": parse_tool_choice(body),
        "text": _text(body.child("text")),
        "reasoning": _reasoning(body.child("reasoning")),
    }


def _text(text: Fields) -> dict[str, Any] | None:
    if not text.values:
        return None
    given = text.child("format")
    wanted = {"type": given.choice("type", ("text", "json_object", "json_schema"), "text")}
    if wanted["type"] == "json_schema":
        wanted |= {
            "name": given.get("name", str, default="response"),
            "description": given.get("description", str),
            "schema": given.require("schema", dict),
            "strict": given.get("strict", bool, default=False),
        }
    return present(format=wanted, verbosity=text.choice("verbosity", ("low", "medium", "high")))


def _reasoning(reasoning: Fields) -> dict[str, Any] | None:
    if not reasoning.values:
        return None
    return {
        "effort": reasoning.choice("effort", _EFFORTS),
        "summary": reasoning.choice("summary", ("auto", "concise", "detailed")),
    }
