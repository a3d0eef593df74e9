"""Records each model call as a step, whichever of a turn's agents makes it, and after all middleware."""

import inspect
import weakref
from collections import Counter
from collections.abc import Awaitable, Mapping, Sequence
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any

from agent_framework import BaseChatClient, Message, ResponseStream

from agenthost import ModelCall, Turn, Usage
from agenthost.adapters import instructions_of
from agenthost.adapters.agent_framework import private
from agenthost.adapters.agent_framework.replies import token_counts


def watch_clients(recording: ContextVar[Turn]) -> None:
    """Every layer of a client ends in this method."""
    get_response = BaseChatClient.get_response

    @wraps(get_response)
    def recorded(client: Any, messages: Sequence[Message], **given: Any) -> Any:
        turn = recording.get(None)
        if turn is None or not turn.keeps_steps:
            return get_response(client, messages, **given)
        call = _begin(turn, client, messages, given.get("options") or {})
        try:
            reply = get_response(client, messages, **given)
        except Exception as error:
            call.end(error=error)
            raise
        if isinstance(reply, ResponseStream):
            return _watched(call, reply)
        return _awaited(call, reply) if inspect.isawaitable(reply) else reply

    BaseChatClient.get_response = recorded  # type: ignore[method-assign, assignment]


def _begin(turn: Turn, client: Any, messages: Sequence[Message], options: Mapping[str, Any]) -> ModelCall:
    model = options.get("model") or getattr(client, "model", None) or type(client).__name__
    said = [one.text for one in messages if getattr(one, "role", None) in ("system", "developer")]
    return turn.model_call(str(model), instructions=instructions_of(options.get("instructions"), *said))


async def _awaited(call: ModelCall, pending: Awaitable[Any]) -> Any:
    try:
        reply = await pending
    except BaseException as error:
        call.end(error=error)
        raise
    if isinstance(reply, ResponseStream):
        return _watched(call, reply)
    used = getattr(reply, "usage_details", None)
    call.end(Usage(**token_counts(used)) if used else None, model=getattr(reply, "model", None))
    return reply


def _watched(call: ModelCall, stream: ResponseStream[Any, Any]) -> ResponseStream[Any, Any]:
    # A hook at the end costs nothing for each update. The reference is weak, since the stream holds the hook.
    return stream.with_cleanup_hook(partial(_end_stream, call, weakref.proxy(stream)))


def _end_stream(call: ModelCall, stream: ResponseStream[Any, Any]) -> None:
    counts: Counter[str] = Counter()
    model = None
    for update in stream.updates:
        model = update.model or model
        for content in update.contents:
            if content.type == "usage":
                counts.update(token_counts(content.usage_details))
    call.end(Usage(**counts) if counts else None, model=model, error=private.error_of(stream))
