"""Approvals, as reviewers and other operators list, read and decide them."""

from datetime import timedelta
from typing import Any

from django.db.models import (
    DateTimeField,
    DurationField,
    ExpressionWrapper,
    F,
    IntegerField,
    Q,
    QuerySet,
    Value,
)
from django.db.models.functions import Least

from agenthost.governance.errors import Refused, checked_reason
from agenthost.runtime import callers, expiry
from sessions_app import clock, codec
from sessions_app.models import Approval, EndUser, Tenant
from sessions_app.models.approvals import CENTURY
from sessions_app.scopes import Owner, across_users, transaction_of
from sessions_app.stores import approvals, decisions, owners
from sessions_app.stores.decisions import Decider, Status, Verdict

MAX_REVIEWER = 200
# It includes those that are overdue, for the seconds until the host closes them.
OPEN = Q(decided_at=None, item_deleted=False, session__deleted_at=None)
# In words. A reviewer has a name, and 1.0.0 recorded none of these.
DECIDERS: dict[str, str] = {
    Decider.USER: "the user",
    Decider.MESSAGE: "a new message",
    Decider.EXPIRY: "expiry",
    Decider.ERASURE: "an erasure",
    Decider.DELETION: "a deletion",
    Decider.RESTORE: "a restore",
}


def everything(**whose: Any) -> QuerySet[Approval]:
    """With what `describe` needs. Evaluate it inside `across_users()`."""
    with across_users():
        rows = Approval.objects.filter(is_question=False, **whose)
    rows = rows.select_related("end_user__tenant", "session").defer("ref", "result", "asker")
    return rows.annotate(
        response_id=F("turn__response_id"),
        agent_version=F("turn__agent_version"),
        next_response_id=F("decided_by__response_id"),
    )


def waiting(**whose: Any) -> QuerySet[Approval]:
    """Those that can still be decided, oldest first."""
    rows = everything(**whose).filter(OPEN)
    seconds = Least("end_user__tenant__approval_seconds", CENTURY, output_field=IntegerField())
    lifetime = ExpressionWrapper(seconds * Value(timedelta(seconds=1)), DurationField())
    rows = rows.alias(end=ExpressionWrapper(F("created_at") + lifetime, DateTimeField()))
    in_time = Q(end_user__tenant__approval_seconds=None) | Q(end__gt=clock.now())
    return rows.filter(in_time).order_by("created_at", "id")


def find(tenant: Tenant, public_id: str) -> Approval:
    """A decided one too."""
    with across_users():
        rows = everything(tenant=tenant, public_id=public_id, session__deleted_at=None)
        if not public_id.isprintable() or (row := rows.first()) is None:
            raise _unknown()
        return row


def describe(row: Any) -> dict[str, Any]:
    """A row of `everything`, without its content."""
    seconds = row.end_user.tenant.approval_seconds
    return {
        "id": row.public_id,
        "object": "approval",
        "user": row.end_user.user_id or None,
        "agent": row.session.agent,
        "agent_version": row.agent_version,
        "tool": approvals.tool_of(row.end_user.as_owner(), row),
        "session": row.session_id,
        "response_id": row.response_id,
        "needs_reviewer": row.needs_reviewer,
        "status": Status.EXPIRED.value if row.is_overdue(seconds) else str(row.status),
        "created_at": row.created_at,
        "expires_at": row.expires_at(seconds),
        "decided_at": row.decided_at,
        "decider": str(row.decider) or None,
        "reviewer": row.decider_name or None,
        "next_response_id": row.next_response_id,
        "not_run": row.not_run and row.status == Status.APPROVED,
    }


def read(row: Approval, *, actor: str) -> dict[str, Any]:
    """The item that asks, with its arguments. The read is audited."""
    with transaction_of(owner := row.end_user.as_owner()):
        row = _reloaded(owner, row)
        try:
            item: dict[str, Any] | None = approvals.opened(owner, row, "item")
        except codec.Tampered:
            raise _altered() from None
        if item is None:
            raise Refused(404, "not_found", "The user has deleted this request.")
        decisions.record(owner, row, "read", actor=actor)
    return item


def decide(row: Approval, approve: bool, *, actor: str, reason: str, reviewer: str = "") -> Approval:
    """A worker then continues its session. `reviewer` names the person, if `actor` does not."""
    reason, reviewer = checked_reason(reason), reviewer.strip()
    if len(reviewer) > MAX_REVIEWER or not reviewer.isprintable():
        message = f"A reviewer's name is one line of at most {MAX_REVIEWER} characters."
        raise Refused(400, "invalid_value", message, param="reviewer")
    with transaction_of(owner := row.end_user.as_owner()):
        if (user := owners.lock(owner)) is None or user.erasing:
            raise _unknown()
        row = _reloaded(owner, row)
        if row.is_overdue(user.tenant.approval_seconds):
            expiry.close(owner, [row])
        if row.status != Status.EXPIRED:
            _check(user, row, approve)
            approvals.make_due(owner, [row.session_id])
            status = Status.APPROVED if approve else Status.DENIED
            verdict = Verdict(row, status, Decider.REVIEWER, reviewer or actor[:MAX_REVIEWER])
            decisions.decide(owner, [verdict], actor=actor, reason=reason)
    if row.status == Status.EXPIRED:  # Only now, so that the expiry has been committed.
        raise Refused(400, "approval_expired", "This approval has expired, and nothing ran.")
    return find(user.tenant, row.public_id)


def _check(user: EndUser, row: Approval, approve: bool) -> None:
    if row.decided_at:
        by = row.decider_name or DECIDERS.get(row.decider)
        raise Refused(
            400, "approval_already_used", f"This was already {row.status}{f' by {by}' if by else ''}."
        )
    if not approve:
        return
    if not row.needs_reviewer:
        raise Refused(403, "approval_needs_user", "Only its user can approve this. An operator can deny it.")
    if callers.is_shut_out(user, row.session.agent):
        message = "The user, their tenant or the agent is suspended, or may not be used. It stays open."
        raise Refused(409, "not_allowed", message)
    try:
        approvals.opened(user.as_owner(), row, "item")
    except codec.Tampered:
        raise _altered() from None


def _reloaded(owner: Owner, row: Approval) -> Approval:
    if (found := approvals.by_ids(owner, [row.public_id]).get(row.public_id)) is None:
        raise _unknown()
    return found


def _unknown() -> Refused:
    return Refused(404, "not_found", "No such approval. Check its id and the tenant.")


def _altered() -> Refused:
    return Refused(409, "altered", "This request was altered in the database. It can only be denied.")
