"""Records each attempt at a model call as a step, also in agents that are used as tools or guardrails."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable
from typing import Any

from agenthost import ModelCall, Turn, Usage
from agenthost.adapters import instructions_of, reported_usage

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


async def recorded_reply(turn: Turn, model: Any, given: Any, pending: Awaitable[Any]) -> Any:
    with _begin(turn, model, given) as call:
        reply = await pending
        call.end(reply.usage and usage_of(reply.usage))
        return reply


async def recorded_stream(
    turn: Turn, model: Any, given: Any, events: AsyncIterator[Any]
) -> AsyncGenerator[Any, None]:
    try:
        with _begin(turn, model, given) as call:
            async for event in events:
                if getattr(event, "type", None) in _LAST_EVENTS:
                    reply, failed = event.response, event.type == "response.failed"
                    error = str(reply.error or "The model's service reported a failure.") if failed else None
                    usage = reply.usage and usage_of(reply.usage)
                    call.end(usage, model=getattr(reply, "model", None), error=error)
                yield event
    finally:
        if close := getattr(events, "aclose", None):
            await close()


def _begin(turn: Turn, model: Any, given: Any) -> ModelCall:
    """`given` is a ModelInputData, after the author's filter."""
    items = (one for one in given.input if isinstance(one, dict))
    said = [one.get("content") for one in items if one.get("role") in ("system", "developer")]
    name = name if isinstance(name := getattr(model, "model", None), str) else type(model).__name__
    return turn.model_call(name, instructions=instructions_of(given.instructions, *said))


def usage_of(used: Any) -> Usage:
    """From the Usage of the SDK or of the Responses API."""
    return reported_usage(
        input_tokens=used.input_tokens,
        output_tokens=used.output_tokens,
        cached_tokens=getattr(used.input_tokens_details, "cached_tokens", 0),
        cache_write_tokens=getattr(used.input_tokens_details, "cache_write_tokens", 0),
        reasoning_tokens=getattr(used.output_tokens_details, "reasoning_tokens", 0),
    )
