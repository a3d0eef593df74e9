"""Finds the adapter for whatever an author registers."""

import inspect
from importlib import import_module
from typing import Any

from agenthost.agents.adapter import Adapter
from agenthost.agents.functions import Factory, PlainAgent

# A framework's top-level package: the adapter module, which has `adapt` like the one below, and the extra.
FRAMEWORKS = {
    "agent_framework": ("agenthost.adapters.agent_framework", "agent-framework"),
    "langgraph": ("agenthost.adapters.langgraph", "langgraph"),
    "agents": ("agenthost.adapters.openai_agents", "openai-agents"),
    "pydantic_ai": ("agenthost.adapters.pydantic_ai", "pydantic-ai"),
}


def adapt(thing: Any, may_store: bool, /, **options: Any) -> Adapter:
    """The adapter for `thing`. Raises TypeError if there is none, or if an option is unknown."""
    if package := _framework_of(thing):
        adapter: Adapter = import_module(FRAMEWORKS[package][0]).adapt(thing, may_store, **options)
        return adapter
    if not callable(thing):
        raise TypeError(
            f"a {type(thing).__name__} is no agent. Register a function of one Turn, an agent of "
            "a supported framework, or a function without arguments that builds one."
        )
    parameters = list(inspect.signature(thing).parameters.values())
    if all(parameter.default is not parameter.empty for parameter in parameters):
        if inspect.isasyncgenfunction(thing) or inspect.isgeneratorfunction(thing):
            raise TypeError("an agent function takes one argument, the Turn.")
        return Factory(thing, lambda built: adapt(built, may_store, **options), may_store)
    if options:
        raise TypeError(f"a plain agent has no option {next(iter(options))!r}.")
    return PlainAgent(thing)


def _framework_of(thing: Any) -> str | None:
    if inspect.isroutine(thing):
        return None
    for kind in type(thing).__mro__:
        package = kind.__module__.partition(".")[0]
        # An author's own `agents.py` is not the OpenAI Agents SDK.
        if package in FRAMEWORKS and kind.__module__ != "agents":
            return package
    # Agent Framework's agent is a protocol, so a wrapper need not inherit from anything.
    if hasattr(thing, "run") and hasattr(thing, "create_session"):
        return "agent_framework"
    return None
