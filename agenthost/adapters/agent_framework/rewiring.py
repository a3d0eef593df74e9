"""Points an agent at one turn's copy of its executor.

Turns share a workflow's agents. But an executor may give its agent a middleware that it then reads, as a
handoff does, or a method of its own as a tool. Left alone, those would write to the original, for all users.
"""

from collections.abc import Iterable
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

from agent_framework import (
    AgentMiddleware,
    ChatMiddleware,
    ContextProvider,
    Executor,
    FunctionMiddleware,
    FunctionTool,
    RawAgent,
)

_MIDDLEWARE = (AgentMiddleware, ChatMiddleware, FunctionMiddleware)
_BREADTH = 200


def rewire(executors: Iterable[Executor], memo: dict[int, Any]) -> None:
    """`memo` is that of the `deepcopy` which made `executors`."""
    known = {key: one for key, one in memo.items() if isinstance(one, (Executor, *_MIDDLEWARE))}
    for executor in executors:
        for name, held in vars(executor).items():
            if isinstance(held, RawAgent):
                setattr(executor, name, _rewired(held, known))


def _rewired(value: Any, known: dict[int, Any]) -> Any:
    """`value` itself, unless it leads to something that was copied."""
    if id(value) not in known:
        known[id(value)] = value  # Ends a cycle.
        known[id(value)] = _rebuilt(value, known)
    return known[id(value)]


def _rebuilt(value: Any, known: dict[int, Any]) -> Any:
    # A long list or dict is data, such as a provider's store, and would cost every turn a search.
    parts = {} if type(value) in (list, dict) and len(value) > _BREADTH else _parts(value)
    new = {key: _rewired(part, known) for key, part in parts.items()}
    if all(new[key] is part for key, part in parts.items()):
        return value
    if type(value) in (list, tuple):
        return type(value)(new.values())
    if type(value) is dict:
        return new
    if isinstance(value, MethodType):
        return MethodType(value.__func__, new["self"])
    if isinstance(value, CellType):
        return CellType(new["contents"])
    if isinstance(value, partial):
        return partial(new["function"], *new["arguments"], **new["keywords"])
    if isinstance(value, FunctionType):
        twin = FunctionType(
            value.__code__, value.__globals__, value.__name__, value.__defaults__, new["cells"]
        )
        twin.__kwdefaults__, twin.__annotations__ = value.__kwdefaults__, value.__annotations__
        new = vars(value)
    else:
        twin = object.__new__(type(value))
    vars(twin).update(new)
    return twin


def _parts(value: Any) -> dict[Any, Any]:
    if type(value) in (list, tuple):
        return dict(enumerate(value))
    if type(value) is dict:
        return dict(value)
    if isinstance(value, MethodType):
        return {"self": value.__self__}
    if isinstance(value, CellType):
        # An empty cell equals only another empty one.
        return {} if value == CellType() else {"contents": value.cell_contents}
    if isinstance(value, partial):
        return {"function": value.func, "arguments": value.args, "keywords": value.keywords}
    if isinstance(value, FunctionType):
        return {"cells": value.__closure__}
    return (
        dict(vars(value))
        if isinstance(value, (RawAgent, ContextProvider, FunctionTool, *_MIDDLEWARE))
        else {}
    )
