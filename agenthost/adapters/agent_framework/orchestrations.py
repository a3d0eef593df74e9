"""Where the framework's orchestrations need more than any other workflow.

Their package is optional, so its classes are known by name.
"""

from typing import Any

from agent_framework import Executor, Message, Workflow, WorkflowEvent

_APPROVING = ("", "approve", "true", "yes")
# The classes of a person's review, each with its list of messages, which is empty for an approval.
_REVIEWS = {"AgentRequestInfoResponse": "messages", "MagenticPlanReviewResponse": "review"}


def _name_of(kind: Any) -> str | None:
    bases = getattr(kind, "__mro__", ())
    own = (base for base in bases if base.__module__.startswith("agent_framework_orchestrations."))
    return next((base.__name__ for base in own), None)


def is_magentic(workflow: Workflow) -> bool:
    """Such a team takes one message, and refuses to run again once it has finished."""
    return _name_of(type(workflow.get_start_executor())) == "MagenticOrchestrator"


def hands_off(executor: Executor) -> bool:
    return _name_of(type(executor)) == "HandoffAgentExecutor"


def awaits_a_message(event: WorkflowEvent[Any]) -> bool:
    """A handoff's agent ends each reply with this request, which the user's next message answers."""
    return _name_of(type(event.data)) == "HandoffAgentUserRequest"


def review(kind: Any, text: str) -> Any:
    """`text` as a person's approval or feedback, or None if `kind` is no review."""
    if (field := _REVIEWS.get(_name_of(kind) or "")) is None:
        return None
    approves = text.strip().lower() in _APPROVING
    return kind(**{field: [] if approves else [Message("user", [text])]})
