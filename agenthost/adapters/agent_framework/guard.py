"""Fails a turn that runs a workflow whose state would be kept outside the host.

Discovery finds most wrapped workflows before any turn. This sees each one as it starts, wherever it is held.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from agent_framework import MiddlewareFailure

from agenthost.adapters.agent_framework import private
from agenthost.adapters.agent_framework.private import AnyWorkflow

_CURE = (
    "Register the workflow itself, or a wrapper that has workflow.as_agent() as an attribute. "
    "Add a second workflow to the first as a WorkflowExecutor."
)
_current: ContextVar["WorkflowGuard"] = ContextVar("agenthost_workflow_guard")


class UnhostedWorkflow(MiddlewareFailure):
    """The framework would hand any other kind of error from a tool to the model, and carry on."""

    def __init__(self, workflow: AnyWorkflow, fault: str) -> None:
        super().__init__(
            f"The host cannot redirect the checkpoints of {workflow.name}, which {fault}. {_CURE}"
        )


class WorkflowGuard:
    """Guards the rest of the running turn.

    A workflow that the host does not start must be built and finished in that time, and so keep no state.
    """

    def __init__(self) -> None:
        self.hosted: list[AnyWorkflow] = []
        self.built: list[AnyWorkflow] = []
        self.refusal: UnhostedWorkflow | None = None
        _current.set(self)

    def finish(self) -> None:
        if self.refusal:  # The author's code has caught it.
            raise self.refusal
        if paused := next(filter(private.is_paused, self.built), None):
            raise UnhostedWorkflow(paused, "waits for an answer that no later turn could give it")


@contextmanager
def hosting(workflows: Iterable[AnyWorkflow]) -> Iterator[None]:
    """Let these run, while the host saves their checkpoints."""
    guard = _current.get()
    guard.hosted = list(workflows)
    try:
        yield
    finally:
        guard.hosted = []


def _note_built(workflow: AnyWorkflow) -> None:
    if guard := _current.get(None):
        guard.built.append(workflow)


def _check_start(workflow: AnyWorkflow, storage: Any) -> None:
    if (guard := _current.get(None)) is None or workflow in guard.hosted:
        return
    if workflow not in guard.built:
        guard.refusal = UnhostedWorkflow(workflow, "was built before this run, so users could share it")
    elif storage is not None or private.has_storage(workflow):
        guard.refusal = UnhostedWorkflow(workflow, "has its own checkpoint storage")
    if guard.refusal:
        raise guard.refusal


private.watch_workflows(_note_built, _check_start)
