"""How a turn ended, and what the host knows that it did, in words."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from django.db.models import Count, Min

from sessions_app.models import Action, Turn
from sessions_app.stores import actions

_CAUSES = {
    "action_not_recorded": "A tool call could not be recorded, so the tool was not started",
    "agent_error": "The agent raised an exception",
    "approval_requires_store": "The agent had to pause, which a turn that is not stored cannot do",
    "cancelled": "An earlier try of this request was cancelled",
    "checkpoint_failed": "A checkpoint could not be saved",
    "context_length_exceeded": "The history and its files were too large",
    "file_not_found": "A file that it needed was gone",
    "file_quota_exceeded": "The person had no room for another file",
    "file_too_large": "A file was too large",
    "hosted_session_identity_mismatch": "Stored content had been altered",
    "interrupted": "A crash, an outage or a restore interrupted it",
    "output_limit": "The agent's output was too large",
    "queue_timeout": "No worker took it in time",
    "server_busy": "The server had no room for the history's files",
    "server_shutdown": "The server shut down",
    "state_limit": "The agent's state was too large",
    "storage_unavailable": "The database or the storage of files did not answer",
    "time_limit": "The agent ran past its time limit",
    "tool_not_approved": "A tool call lacked a reviewer's approval",
    "toolbox_call_failed": "A call to a toolbox got no result, and may have run",
    "toolbox_unavailable": "A toolbox was unavailable",
    "unsupported_parameter": "The agent could not apply a field of the request",
}
_CUT_SHORT = {
    "max_output_tokens": "The model reached its limit of tokens, so the answer is cut short.",
    "content_filter": "A content filter stopped the model, so the answer is cut short.",
    None: "It stopped to ask for the person's consent.",
}
_UNFINISHED = {
    Turn.Status.QUEUED.value: "It waits for a worker.",
    Turn.Status.IN_PROGRESS.value: "It has not ended. Its output is stored when it does.",
}


@dataclass(frozen=True, kw_only=True)
class Ran:
    """A turn's calls of one tool that ended alike."""

    tool: str
    state: str
    count: int


def cause_in_words(cause: str) -> str:
    return _CAUSES.get(cause) or cause.replace("_", " ").capitalize()


def in_words(turn: Turn, ending: dict[str, Any]) -> str:
    """Empty for a turn that completed. It quotes nobody, so it needs no reveal."""
    if turn.status == Turn.Status.CANCELLED:
        return "It was cancelled before it ended."
    if turn.status == Turn.Status.FAILED:
        cause = ending.get("error", {}).get("cause")
        return f"{cause_in_words(cause)}." if cause else "It failed. The cause is no longer stored."
    if turn.status == Turn.Status.INCOMPLETE:
        reason = ending.get("incomplete_details", {}).get("reason")
        # Only an ending that is still stored tells consent from the other reasons.
        is_known = reason in _CUT_SHORT and not turn.deleted_at
        return _CUT_SHORT[reason] if is_known else "It stopped before its answer was whole."
    return _UNFINISHED.get(turn.status, "")


def tools_run(turn_ids: list[int]) -> dict[int, list[Ran]]:
    """From the action record, by turn and in order. Needs `across_users()`."""
    rows: Any = actions.with_state(Action.objects.filter(turn_id__in=turn_ids), Turn.objects.all())
    groups = rows.values("turn_id", "tool", "state").annotate(count=Count("id")).alias(first=Min("id"))
    found = defaultdict(list)
    for group in groups.order_by("first"):
        found[group.pop("turn_id")].append(Ran(**group))
    return found
