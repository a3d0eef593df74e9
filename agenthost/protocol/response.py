"""The Response object, and the envelope of a list."""

from dataclasses import dataclass
from typing import Any

from agenthost.protocol.items import Item

Response = dict[str, Any]
# The names of the hints that the agent did not apply, which are not echoed.
IGNORED = "ignored_parameters"

_DEFAULTS: Response = {
    "object": "response",
    "completed_at": None,
    "error": None,
    "incomplete_details": None,
    "usage": None,
    "previous_response_id": None,
    "instructions": None,
    "tools": [],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "truncation": "disabled",
    "text": {"format": {"type": "text"}},
    "reasoning": None,
    "temperature": 1.0,
    "top_p": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "top_logprobs": 0,
    "max_output_tokens": None,
    "max_tool_calls": None,
    "service_tier": "default",
    "metadata": {},
    "safety_identifier": None,
    "prompt_cache_key": None,
}


def new_response(
    response_id: str, agent: str, created_at: int, echo: dict[str, Any], *, store: bool, background: bool
) -> Response:
    """A response in progress, with no output yet."""
    return {
        "id": response_id,
        **_DEFAULTS,
        "created_at": created_at,
        "status": "in_progress",
        "model": agent,
        "agent_reference": {"type": "agent_reference", "name": agent},
        "store": store,
        "background": background,
        "output": [],
        **(_without_ignored(echo) if IGNORED in echo else echo),
    }


def _without_ignored(echo: dict[str, Any]) -> dict[str, Any]:
    shown = {key: value for key, value in echo.items() if key not in echo[IGNORED]}
    return shown | ({"text": {"format": echo["text"]["format"]}} if "text.verbosity" in echo[IGNORED] else {})


@dataclass(frozen=True)
class Failure:
    """Why a turn did not complete, in words that are safe for its client."""

    cause: str
    message: str
    status: str = "failed"

    def ending(self) -> dict[str, Any]:
        """The keys that this adds to a Response."""
        if self.status == "cancelled":
            return {}
        # The SDKs' list of codes is closed, so the finer cause has a key of its own.
        error = {"code": "server_error", "type": "server_error", "param": None}
        return {"error": {**error, "message": self.message, "cause": self.cause}}


def usage_object(counts: dict[str, int]) -> dict[str, Any]:
    return {
        "input_tokens": counts["input_tokens"],
        "input_tokens_details": {key: counts[key] for key in ("cached_tokens", "cache_write_tokens")},
        "output_tokens": counts["output_tokens"],
        "output_tokens_details": {"reasoning_tokens": counts["reasoning_tokens"]},
        "total_tokens": counts["input_tokens"] + counts["output_tokens"],
    }


def list_object(data: list[Item], *, has_more: bool = False) -> dict[str, Any]:
    return {
        "object": "list",
        "data": data,
        "first_id": data[0]["id"] if data else None,
        "last_id": data[-1]["id"] if data else None,
        "has_more": has_more,
    }
