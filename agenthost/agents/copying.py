"""Gives each turn a copy of an object that was registered once. Only locks, pools and clients stay shared."""

import asyncio
import copy
import dataclasses
import gc
import inspect
import io
import queue
import weakref
from collections.abc import Callable, Iterable
from enum import Enum
from functools import cache
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

from agenthost.agents.objects import CONTAINERS, is_library, package_of

Memo = dict[int, Any]
_UNCHANGING = (str, bytes, int, float, type(None), type, Enum, FunctionType, ModuleType, weakref.ref)
_FOR_SHARING = {"threading", "queue", "asyncio", "concurrent", "multiprocessing", "logging", "asgiref"}
# Their classes only describe an interface.
_ABSTRACT = {"contextlib", "collections", "typing"}
# A library's class with one of these manages connections, which a copy would then use twice.
_MANAGING = {"close", "aclose", "dispose", "disconnect", "shutdown", "acquire", "__aenter__"}


def own_copy(value: Any, memo: Memo | None = None) -> Any:
    memo = {} if memo is None else memo
    mark_shared([value], memo)
    return copy.deepcopy(value, memo)


def copy_problem(make_copy: Callable[[Memo], object], what: str, cure: str) -> str | None:
    """Why turns cannot each have the copy that `make_copy` makes, if they cannot."""
    memo: Memo = {}
    try:
        make_copy(memo)
    except Exception as error:
        return f"Its {what} cannot be copied for each turn ({type(error).__name__}). {cure}"
    shared = [one for key, one in memo.items() if key == id(one)]
    # A full queue is a pool. An empty one may collect one user's data, or may be meant for all.
    if any(
        isinstance(one, queue.Queue | queue.SimpleQueue | asyncio.Queue) and one.empty() for one in shared
    ):
        return f"Its {what} holds a queue, which all users would share. {cure}"
    for one in shared:
        if inspect.isfunction(end := getattr(type(one), "__del__", None)) and not is_library(end.__module__):
            return f"Its {what} holds a {type(one).__name__}, which a copy's __del__ would close. {cure}"
    return None


def is_shared_whole(value: Any) -> bool:
    """Whether this is an object of the author's that turns would share, though its class did not say so."""
    memo: Memo = {}
    mark_shared([value], memo)
    return id(value) in memo and not is_library(type(value).__module__)


def mark_shared(
    roots: Iterable[Any],
    memo: Memo,
    is_shared: Callable[[Any], bool] = lambda _: False,
    also_copied: Iterable[Any] = (),
) -> None:
    """Put what must stay shared into `memo`, where `deepcopy` takes it for already copied.

    `also_copied` will be copied with `roots`, and is not looked into.
    """
    waiting, copied, methods, copying_themselves = list(roots), set(map(id, also_copied)), [], []
    while waiting:
        value = waiting.pop()
        kind: Any = type(value)
        if issubclass(kind, _UNCHANGING) or id(value) in copied or id(value) in memo:
            continue
        if kind in (MethodType, BuiltinMethodType):
            methods.append(value)
        elif kind not in CONTAINERS and (is_shared(value) or _is_service(kind) or _refuses_copies(value)):
            memo[id(value)] = value
        else:
            copied.add(id(value))
            waiting += gc.get_referents(value)
            if hasattr(kind, "__deepcopy__") and not hasattr(kind, "model_fields"):
                copying_themselves.append(value)
    # A method of an outside object is a callback, and has to reach that very object.
    memo |= {id(method): method for method in methods if id(method.__self__) not in copied}
    for value in reversed(copying_themselves):
        try:
            copy.deepcopy(value, dict(memo))
        except Exception:
            memo[id(value)] = value
    for method in methods:
        if type(method) is BuiltinMethodType and id(method) not in memo:
            memo[id(method)] = getattr(copy.deepcopy(method.__self__, memo), method.__name__)


@cache
def _is_service(kind: type) -> bool:
    if issubclass(kind, io.StringIO | io.BytesIO):
        return False
    if hasattr(kind, "__del__"):
        return True  # The end of a copy would close what the original still uses.
    libraries = [
        base
        for base in kind.__mro__
        if is_library(base.__module__)
        and package_of(base) not in _ABSTRACT
        and not dataclasses.is_dataclass(base)
    ]
    return any(
        package_of(base) in _FOR_SHARING
        or base.__module__ == "django.utils.connection"
        or _MANAGING & vars(base).keys()
        for base in libraries
    )


def _refuses_copies(value: Any) -> bool:
    if hasattr(type(value), "__deepcopy__"):
        return False
    try:
        value.__reduce_ex__(4)
    except Exception:
        return True
    return False
