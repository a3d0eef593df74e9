"""Runs an agent without streaming if its middleware works only on a whole response.

Streamed, such middleware fails, or is skipped behind `if not context.stream`, and a redaction with it.
"""

from collections.abc import Iterable, Iterator
from inspect import iscode, isfunction
from itertools import islice
from types import CodeType
from typing import Any

from agent_framework import AgentContext, AgentResponse, MiddlewareTermination, RawAgent

from agenthost import current_turn
from agenthost.adapters import reachable
from agenthost.adapters.agent_framework import private
from agenthost.adapters.agent_framework.results import CallNext, as_stream

# Enough to reach a middleware's own methods, and the functions that they hand the context to.
_NEAREST = 300
_NOT_THE_AUTHORS = ("agent_framework", "agenthost.")


def attach_to(agents: Iterable[RawAgent[Any]]) -> None:
    for agent in agents:
        own = list(agent.middleware or ())
        around_replies = private.reply_middleware([*own, *getattr(agent.client, "chat_middleware", ())])
        if _run_whole not in own and _needs_whole_responses(around_replies):
            agent.middleware = [_run_whole, *own]


def _needs_whole_responses(middleware: list[Any]) -> bool:
    """Going by the names in the code. One that only hooks into streams shows that the author streams."""
    needed = False
    for names in map(_names_in, middleware):
        if not any(name.startswith("stream_") or name == "ResponseStream" for name in names):
            needed = needed or "result" in names
        elif "stream" not in names:
            return False
    return needed


def _names_in(middleware: Any) -> set[str]:
    near = islice(reachable([middleware, getattr(middleware, "process", None)]), _NEAREST)
    own = (one for one in near if isfunction(one) and not str(one.__module__).startswith(_NOT_THE_AUTHORS))
    return {name for function in own for name in _names_of(function.__code__)}


def _names_of(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in filter(iscode, code.co_consts):
        yield from _names_of(inner)


async def _run_whole(context: AgentContext, call_next: CallNext) -> None:
    if not (context.stream and _is_in_a_turn()):
        await call_next()
        return
    context.stream = False
    try:
        await call_next()
    except MiddlewareTermination as termination:
        context.result = context.result or termination.result
    finally:
        context.stream = True
    if isinstance(context.result, AgentResponse):
        context.result = as_stream(context.result)


def _is_in_a_turn() -> bool:
    try:
        current_turn()
    except RuntimeError:
        return False
    return True
