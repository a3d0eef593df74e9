"""Finds the adapter for whatever an author registers, among the entry points of `agenthost.adapters`."""

import inspect
import logging
import sys
from collections import defaultdict
from functools import cache
from importlib.metadata import EntryPoint, distributions
from typing import Any

from agenthost.agents.adapter import Adapter
from agenthost.agents.functions import Factory, PlainAgent

logger = logging.getLogger(__name__)

GROUP = "agenthost.adapters"
_EXTRAS = {
    "agent_framework": "agent-framework",
    "agent_framework_openai": "agent-framework",
    "agents": "openai-agents",
    "langgraph": "langgraph",
    "mcp": "mcp",
    "pydantic_ai": "pydantic-ai",
}


def adapt(thing: Any, may_store: bool, /, **options: Any) -> Adapter:
    """The adapter for `thing`. Raises TypeError if there is none, or if an option is unknown."""
    if isinstance(thing, Adapter):
        adapter = thing
    elif entries := _entry_points_for(thing):
        return _from_entry_point(entries, thing, may_store, options)
    elif not callable(thing):
        raise TypeError(
            f"a {type(thing).__name__} is no agent. Register a function of one Turn, an agent of a "
            "framework whose adapter is installed, or a function without arguments that builds one."
        )
    elif all(one.default is not one.empty for one in inspect.signature(thing).parameters.values()):
        if inspect.isasyncgenfunction(thing) or inspect.isgeneratorfunction(thing):
            raise TypeError("an agent function takes one argument, the Turn.")
        return Factory(thing, lambda built: adapt(built, may_store, **options), may_store)
    else:
        adapter = PlainAgent(thing)
    if options:
        kind = "an Adapter" if adapter is thing else "a plain agent"
        raise TypeError(f"{kind} has no option {next(iter(options))!r}.")
    return adapter


def missing_extra(error: Exception) -> str:
    """The sentence that names the extra which would cure `error`, or "" if none would."""
    missing = (error.name or "") if isinstance(error, ModuleNotFoundError) else ""
    extra = _EXTRAS.get(missing.partition(".")[0])
    return f"Install agenthost with the extra [{extra}]." if extra else ""


def _entry_points_for(thing: Any) -> list[EntryPoint]:
    """Those named after the module of the nearest class, else those named after attributes that it has."""
    if inspect.isroutine(thing):
        return []
    installed = _installed(tuple(sys.path))
    for kind in type(thing).__mro__:
        module = kind.__module__
        while module:
            if module in installed:
                return installed[module]
            module = module.rpartition(".")[0]
    matches = (name for name in installed if "+" in name and all(hasattr(thing, a) for a in name.split("+")))
    return [entry for name in matches for entry in installed[name]]


def _from_entry_point(
    entries: list[EntryPoint], thing: Any, may_store: bool, options: dict[str, Any]
) -> Adapter:
    entry, *others = {entry.value: entry for entry in entries}.values()
    if others:
        raise TypeError(f"both {_describe(entry)} and {_describe(others[0])} would serve it. Uninstall one.")
    try:
        make = entry.load()
    except Exception as error:
        cause = f"{_describe(entry)} cannot be loaded ({type(error).__name__}: {error})."
        raise TypeError(f"{cause} {missing_extra(error)}".strip()) from error
    adapter = make(thing, may_store, **options) if callable(make) else None
    if not isinstance(adapter, Adapter):
        raise TypeError(f"{_describe(entry)} must be a class or function that gives an agenthost.Adapter.")
    return adapter


def _describe(entry: EntryPoint) -> str:
    return f"the adapter {entry.value} of the package {entry.dist and entry.dist.name}"


@cache
def _installed(path: tuple[str, ...]) -> dict[str, list[EntryPoint]]:
    """By name. `entry_points()` would raise if any package's metadata were malformed."""
    found = defaultdict(list)
    for package in distributions(path=list(path)):
        try:
            for entry in package.entry_points.select(group=GROUP):
                found[entry.name].append(entry)
        except Exception:
            logger.warning("The entry points of the package %s cannot be read", package.name, exc_info=True)
    return dict(found)
