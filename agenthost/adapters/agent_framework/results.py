"""Serves the middleware that sets or replaces a whole response while the host streams."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any

from agent_framework import (
    AgentContext,
    AgentResponse,
    AgentResponseUpdate,
    ChatContext,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    MiddlewareTermination,
    ResponseStream,
)

from agenthost import Output, Replacement, Turn
from agenthost.adapters import text_of

CallNext = Callable[[], Awaitable[None]]
_REACHED = "agenthost_reached"


def as_stream(response: AgentResponse[Any] | ChatResponse[Any]) -> ResponseStream[Any, Any]:
    kind = AgentResponseUpdate if isinstance(response, AgentResponse) else ChatResponseUpdate

    async def updates() -> AsyncIterator[Any]:
        for message in response.messages:
            about: dict[str, Any] = {"role": message.role, "author_name": message.author_name}
            about["message_id"] = message.message_id
            yield kind(contents=message.contents, **about)
        usage = [Content.from_usage(response.usage_details)] if response.usage_details else []
        yield kind(contents=usage, finish_reason=response.finish_reason)

    return ResponseStream(updates(), finalizer=lambda _: response)


class WholeResults:
    """Stands on both sides of one run's middleware."""

    def __init__(self) -> None:
        self._before_hooks: list[str] | None = None

    def around(self, middleware: list[Any]) -> list[Any]:
        return [self._outside_run, _outside_model, *middleware, self._inside_run, _inside_model]

    def replacement(self, response: object) -> list[str] | None:
        """The reply's texts if a result hook has changed them. Hooks for updates change only the stream."""
        if self._before_hooks is None or not isinstance(response, AgentResponse):
            return None
        return texts if (texts := _texts(response)) != self._before_hooks else None

    async def _outside_run(self, context: AgentContext, call_next: CallNext) -> None:
        await _streaming(context, call_next)
        if context.metadata.get(_REACHED) is not context.result:
            context.stream_result_hooks.append(self._note)  # The last of these runs first.

    async def _inside_run(self, context: AgentContext, call_next: CallNext) -> None:
        await call_next()
        context.metadata[_REACHED] = context.result
        if isinstance(context.result, ResponseStream):
            context.result.with_result_hook(self._note)

    def _note(self, response: object) -> None:
        self._before_hooks = _texts(response) if isinstance(response, AgentResponse) else None


async def _outside_model(context: ChatContext, call_next: CallNext) -> None:
    await _streaming(context, call_next)


async def _inside_model(context: ChatContext, call_next: CallNext) -> None:
    await call_next()
    context.metadata[_REACHED] = context.result


async def _streaming(context: AgentContext | ChatContext, call_next: CallNext) -> None:
    try:
        await call_next()
    except MiddlewareTermination as termination:
        context.result = context.result or termination.result
    # A result that replaces a stream stays an error, since the run that it stands for has not happened.
    is_whole = isinstance(context.result, AgentResponse | ChatResponse)
    if is_whole and context.stream and _REACHED not in context.metadata:
        context.result = as_stream(context.result)  # type: ignore[arg-type]


def _texts(response: AgentResponse[Any]) -> list[str]:
    replies = (message.contents for message in response.messages if message.role == "assistant")
    texts = ("".join(one.text or "" for one in contents if one.type == "text") for contents in replies)
    return list(filter(None, texts))


def replacing(turn: Turn, texts: list[str]) -> Iterator[Output]:
    """What turns this turn's finished messages into `texts`."""
    shown = [item for item in turn.output if item["type"] == "message"]
    if not shown:
        yield from texts
        return
    if len(texts) != len(shown):
        texts = [""] * (len(shown) - 1) + ["".join(texts)]
    for item, text in zip(shown, texts, strict=True):
        if text != text_of(item):
            yield Replacement(text, item_id=item["id"])
