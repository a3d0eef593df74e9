"""Wraps a few libraries, so that nothing in a turn stores or shares a user's words outside the host.

An adapter can set up only the run that it starts, and not one inside a tool, a guardrail or a plain agent.
Outside a turn the guards do nothing.
"""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from agenthost.guards import node_caches, storing, tracing

_GUARDS: dict[str, Callable[[Any], None]] = {
    "openai._base_client": storing.guard,
    "agent_framework_openai._chat_client": storing.guard_agent_framework,
    "agents.tracing.provider": tracing.guard,
    "langgraph.pregel.main": node_caches.guard,
}


@cache
def install() -> None:
    """Guard each library now or when it is imported, since importing them all would take seconds."""
    for name in _GUARDS.keys() & sys.modules.keys():
        _GUARDS[name](sys.modules[name])
    sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path, target) if name in _GUARDS else None
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_guard(module: ModuleType) -> None:
            execute(module)
            _GUARDS[name](module)

        spec.loader.exec_module = execute_and_guard
        guarded: ModuleSpec = spec
        return guarded
