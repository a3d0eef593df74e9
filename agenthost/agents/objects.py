"""Looks through the objects that an author registers, without running any of their code."""

import gc
import inspect
import sys
import sysconfig
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

CONTAINERS = (dict, list, tuple, set, frozenset, deque, SimpleNamespace)
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
# These lead to the event loop, and from there to every object of the process.
_DEAD_ENDS = sys.stdlib_module_names | {"anyio", "httpx", "httpx2", "openai", "uvloop", "django"}
_MOST_OBJECTS = 200_000
_authors: set[str] = set()


def package_of(thing: Any) -> str:
    """The top-level package that defines a class or function."""
    return str(getattr(thing, "__module__", "")).partition(".")[0]


def note_authors() -> None:
    """Take the package that is registering an agent for the author's own, even if it is installed."""
    frame = inspect.currentframe()
    while frame and (package := frame.f_globals.get("__name__", "").partition(".")[0]) == "agenthost":
        frame = frame.f_back
    _authors.add(package)


def is_library(module: str) -> bool:
    """False for the author's own code."""
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    package = module.partition(".")[0]
    installed = file.startswith(_INSTALLED) or "site-packages" in file
    return package not in _authors and (installed or package in sys.stdlib_module_names)


def reachable(root: object, without: Iterable[object] = ()) -> Iterator[Any]:
    """What `root` holds, and what its functions can name, nearest first. The search stops at `without`."""
    seen, waiting = {id(one): one for one in (root, *without)}, deque([root])
    while waiting and len(seen) < _MOST_OBJECTS:
        yield (value := waiting.popleft())
        for held in _held_by(value):
            if id(held) not in seen and type(held) not in (str, bytes, int, float):
                seen[id(held)] = held
                waiting.append(held)


def code_names(objects: Iterable[Any]) -> set[str]:
    """The names and strings that the author's functions among `objects` spell."""
    functions = (one for one in objects if type(one) is FunctionType and is_authors(one.__module__))
    return {name for function in functions for name in _spelled(function.__code__)}


def _spelled(constant: object) -> Iterator[str]:
    if isinstance(constant, CodeType):
        constant = (*constant.co_names, *constant.co_freevars, *constant.co_consts)
    if isinstance(constant, str):
        yield constant
    for inner in constant if isinstance(constant, tuple) else ():
        yield from _spelled(inner)


def _held_by(value: Any) -> Iterable[Any]:
    kind = type(value)
    if kind is FunctionType:
        own = [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)]
        return own + (list(_named(value.__code__, value.__globals__)) if is_authors(value.__module__) else [])
    if issubclass(kind, type):
        return vars(value).values() if is_authors(value.__module__) else ()
    holds = (
        issubclass(kind, (*CONTAINERS, MethodType, partial, staticmethod, classmethod))
        or kind.__name__ == "cell"
    )
    return gc.get_referents(value) if holds or package_of(kind) not in _DEAD_ENDS else ()


def _named(code: CodeType, namespace: dict[str, Any]) -> Iterator[Any]:
    for name in namespace.keys() & code.co_names:
        if type(value := namespace[name]) is not ModuleType:
            yield value
        elif is_authors(value.__name__):
            yield from (held for name, held in vars(value).items() if name in code.co_names)
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _named(inner, namespace)


def is_authors(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] != "agenthost" and not is_library(module)
