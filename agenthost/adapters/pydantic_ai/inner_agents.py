"""Records the calls of agents that run inside a turn's tools, which inherit no capabilities."""

from contextvars import ContextVar
from functools import wraps
from typing import Any

from pydantic_ai import Agent
from pydantic_ai.capabilities import AbstractCapability

from agenthost import Turn
from agenthost.adapters.pydantic_ai.actions import Recording
from agenthost.adapters.pydantic_ai.model_calls import ModelCalls

_recording: ContextVar[Turn] = ContextVar("agenthost_recording")


def record(turn: Turn) -> list[AbstractCapability[Any]]:
    """The capabilities that record one run. Each other run in the rest of the turn gets its own."""
    _recording.set(turn)
    return _recorders(turn)


def _recorders(turn: Turn) -> list[AbstractCapability[Any]]:
    return [Recording(turn), ModelCalls(turn)] if turn.keeps_steps else [Recording(turn)]


def _add_to_every_run() -> None:
    start: Any = Agent.iter

    @wraps(start)
    def recorded(agent: Agent[Any, Any], *arguments: Any, **keywords: Any) -> Any:
        given = keywords.get("capabilities") or ()
        if (turn := _recording.get(None)) and not any(isinstance(one, Recording) for one in given):
            keywords["capabilities"] = [*given, *_recorders(turn)]
        return start(agent, *arguments, **keywords)

    Agent.iter = recorded  # type: ignore[method-assign, assignment]


_add_to_every_run()
