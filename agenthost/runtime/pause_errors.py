"""Why a request cannot answer a pause, or go on from one."""

import re

from agenthost.protocol.errors import ApiError
from agenthost.protocol.items import Item, text_of
from sessions_app.models import Approval

# How each refusal that concerns a reviewer starts. Some chat windows keep an error as the assistant's reply.
_ABOUT_A_REVIEW = re.compile(
    r"(Only a reviewer can approve|A reviewer has (decided|yet to decide)) mcpr_\w{32}"
)


def is_refusal(item: Item) -> bool:
    """Whether it stands for the reply to a message that was refused."""
    if item.get("role") != "assistant":
        return False
    return not (text := text_of(item)).strip() or bool(_ABOUT_A_REVIEW.search(text))


def _refusal(code: str, message: str, status: int = 400) -> ApiError:
    return ApiError(status, code, message, param="input")


def not_found() -> ApiError:
    return _refusal("approval_not_found", "No such approval is open here.")


def already_used() -> ApiError:
    return _refusal("approval_already_used", "This approval was already decided.")


def expired() -> ApiError:
    return _refusal("approval_expired", "This approval has expired, and nothing ran. Send a new message.")


def closed() -> ApiError:
    why = "since part of the conversation before it was deleted"
    return _refusal("approval_closed", f"This pause was closed, {why}. Send a new message.")


def no_longer_open(rows: list[Approval]) -> ApiError:
    if any(row.status == Approval.Status.UNKNOWN for row in rows):
        why = "when a backup was restored, since it may have been used"
        return _refusal("approval_closed", f"This pause was closed {why}. Send a new message.")
    if any(row.status == Approval.Status.EXPIRED for row in rows):
        return expired()
    return closed() if any(row.closed_by_deletion for row in rows) else already_used()


def incompatible() -> ApiError:
    message = "The workflow has changed since it paused. Send a new message to start it again."
    return _refusal("checkpoint_incompatible", message)


def incomplete(row: Approval) -> ApiError:
    message = f"This agent needs all of its open approvals decided at once. {row.public_id} is missing."
    return _refusal("approvals_incomplete", message)


def needs_reviewer(row: Approval) -> ApiError:
    then = "Wait for them, or deny it to withdraw it." if row.needs_reviewer else "Deny it, and ask again."
    return _refusal("approval_needs_reviewer", f"Only a reviewer can approve {row.public_id}. {then}", 403)


def awaits_reviewer(row: Approval) -> ApiError:
    return _refusal(
        "approval_awaits_reviewer",
        f"A reviewer has yet to decide {row.public_id}, so your request to run {row.tool} still waits. "
        "Send this again once they have decided, or deny that request to withdraw it.",
    )


def being_continued(row: Approval) -> ApiError:
    message = f"A reviewer has decided {row.public_id}, and the agent is acting on that. Try again shortly."
    return _refusal("approval_in_progress", message)
