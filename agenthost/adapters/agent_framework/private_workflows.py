"""More of Agent Framework's private names, which only workflows need. Check them with `private`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from agent_framework import Executor, Workflow
from agent_framework._workflows._state import State


class _Uncopied(State):
    """The framework copies all executors' state twice for each executor. A pickle is a copy already."""

    def set(self, key: str, value: Any) -> None:
        self._pending[key] = value

    def get(self, key: str, default: Any = None) -> Any:
        return (self._committed | self._pending)[key] if self.has(key) else default

    def export_state(self) -> dict[str, Any]:
        return dict(self._committed)

    def import_state(self, state: dict[str, Any]) -> None:
        self._committed.update(state)


@contextmanager
def uncopied(workflows: Iterable[Workflow]) -> Iterator[None]:
    """Inside this, a checkpoint shares its values with the workflow. No executor may run."""
    states = [workflow._runner.state for workflow in workflows]
    for state in states:
        state.__class__ = _Uncopied
    try:
        yield
    finally:
        for state in states:
            state.__class__ = State


def reset_step_count(workflow: Workflow) -> None:
    workflow._runner.reset_iteration_count()


def manager_of(orchestrator: Executor) -> Any:
    """That of a Magentic team."""
    return vars(orchestrator)["_manager"]
