"""Audit entries in words, with only what the operator may see of them."""

from dataclasses import dataclass
from typing import Any

from django.db.models import QuerySet
from django.utils.html import format_html

from agenthost.admin.access import Operator, Role
from agenthost.governance import audit_log
from sessions_app.models import AuditEntry, EndUser, Session

ACTIONS = {
    "reveal": "Revealed content",
    "export": "Exported a person",
    "hold.place": "Placed a legal hold",
    "hold.release": "Released a legal hold",
    "erase.refused": "Was refused an erasure",
    "erase.user": "Erased a person",
    "erase.session": "Erased a session",
    "erase.tenant": "Erased a tenant",
    "ledger.replay": "Repeated a fact of the ledger",
    "erase.finish": "Finished an erasure",
    "user.suspend": "Suspended a person",
    "user.unsuspend": "Lifted a suspension",
    "approval.approved": "Approved a tool",
    "approval.denied": "Denied a tool",
    "approval.answered": "Answered a question",
    "approval.abandoned": "Abandoned a question",
    "approval.released": "Reopened an approval",
    "approval.used": "Started a queued turn on a decision",
    "approval.unknown": "Closed a pause after a restore",
    "delete.session": "Deleted a conversation",
    "delete.response": "Deleted a response",
    "delete.item": "Deleted an item",
    "identity.refused": "Refused an identity",
    "login": "Logged in",
    "operator.create": "Made an account",
    "role.grant": "Granted a role",
    "role.revoke": "Revoked a role",
    "tenant.create": "Made a tenant",
    "policy.change": "Changed a policy",
    "key.create": "Made a key",
    "key.revoke": "Revoked a key",
    "prune": "Pruned",
    "audit.export": "Exported the audit log",
    "audit.gap": "Recorded that a restore lost entries",
    "backup": "Made a backup",
    "restore": "Restored a backup",
    "reconcile": "Reconciled with the ledger",
    "secret.rotate": "Rotated the secret",
    "clock.accept": "Confirmed the clock",
    "database.rewrite": "Rewrote the database file",
}


@dataclass(frozen=True, kw_only=True)
class Line:
    entry: AuditEntry
    did: str
    # None once they are erased.
    user: EndUser | None
    session: Session | None
    # As HTML: the reason, or why it is not shown.
    reason: str
    details: list[tuple[str, str]]


def lines(operator: Operator, entries: list[AuditEntry]) -> list[Line]:
    """Needs `across_users()`. A reason is free text about a person, so a viewer is not shown it."""
    users = EndUser.objects.in_bulk({entry.subject for entry in entries} - {None})
    sessions = Session.objects.only("key").in_bulk(
        {entry.details.get("session") for entry in entries} - {None}
    )
    found = []
    for entry in entries:
        reason = audit_log.as_dict(entry)["reason"]
        allowed = operator.may_by_name(Role.AUDITOR, entry.tenant)
        withheld = "Erased" if reason is None else "For auditors" if reason and not allowed else ""
        session = sessions.get(entry.details.get("session"))
        # Random ids mean something only to the ledger.
        details = {
            key: value
            for key, value in entry.details.items()
            if not (session and key == "session") and not key.endswith("uid")
        }
        found.append(
            Line(
                entry=entry,
                did=ACTIONS.get(entry.action, entry.action),
                user=users.get(entry.subject),
                session=session,
                reason=format_html(
                    '<em class="ah-muted">{}</em>' if withheld else "<bdi>{}</bdi>", withheld or reason
                ),
                details=flattened(details),
            )
        )
    return found


def visible(operator: Operator) -> QuerySet[AuditEntry]:
    return operator.within_named(AuditEntry.objects.all(), "at")


def flattened(details: dict[str, Any]) -> list[tuple[str, str]]:
    pairs = []
    for key, value in details.items():
        if key == "changes":
            pairs += flattened({name: f"{_word(old)} → {_word(new)}" for name, (old, new) in value.items()})
        elif isinstance(value, dict):
            pairs += flattened(value)
        else:
            pairs.append((key.replace("_", " "), _word(value)))
    return pairs


def _word(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value in (None, []):
        return "none"
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)
