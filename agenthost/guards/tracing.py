"""Keeps the Agents SDK from tracing. By default it sends each run, with the user's text, to OpenAI."""

from functools import wraps
from typing import Any

from agenthost.agents.turn import running_turn


def guard(provider: Any) -> None:
    create = provider.DefaultTraceProvider.create_trace

    @wraps(create)
    def create_if_allowed(*arguments: Any, **keywords: Any) -> Any:
        turn = running_turn.get(None)
        return provider.NoOpTrace() if turn and not turn.may_trace else create(*arguments, **keywords)

    provider.DefaultTraceProvider.create_trace = create_if_allowed
