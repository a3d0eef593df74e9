"""Audit entries in words, with only what the operator may see of them."""

from typing import Any

from django.db.models import QuerySet
from django.utils.html import format_html

from agenthost.admin import decisions
from agenthost.admin.access import Operator, Role
from agenthost.admin.audit_details import in_words, phrases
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
    "approval.requested": "Asked for a review",
    "approval.read": "Read a tool's arguments",
    "approval.approved": "Approved a tool",
    "approval.denied": "Denied a tool",
    "approval.superseded": "Closed an approval",
    "approval.expired": "Closed an expired approval",
    "approval.not_run": "Gave up an approved tool",
    "approval.answered": "Answered a question",
    "approval.abandoned": "Abandoned a pause",
    "approval.released": "Reopened an approval",
    "approval.used": "Started a turn on a decision",
    "approval.unknown": "Closed a pause after a restore",
    "delete.session": "Deleted a conversation",
    "delete.response": "Deleted a response",
    "delete.file": "Deleted a file",
    "delete.item": "Deleted an item",
    "delete.feedback": "Withdrew a rating",
    "identity.refused": "Refused an identity",
    "login": "Logged in",
    "operator.create": "Made an account",
    "operator.password": "Changed their password",
    "operator.reset": "Reset a password",
    "operator.unlock": "Unlocked an account",
    "operator.delete": "Deleted an account",
    "role.grant": "Granted a role",
    "role.revoke": "Revoked a role",
    "tenant.create": "Made a tenant",
    "policy.change": "Changed a policy",
    "agent.rename": "Renamed an agent",
    "rename.finish": "Finished a rename",
    "price.set": "Set a price",
    "price.remove": "Removed a price",
    "key.create": "Made a key",
    "key.revoke": "Revoked a key",
    "webhook.add": "Added a webhook",
    "webhook.remove": "Removed a webhook",
    "webhook.resend": "Resent an event",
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
# The actions in which an operator saw a person's content.
LOOKS = ("reveal", "export", "approval.read")
# These serve the ledger, or are said in other words.
_HIDDEN = ("of", "entry", "placed_at", "placed_by", "memory")
# These details are worded, and come first.
_ABOUT_A_PAUSE = ("tool", "decider", "reviewer", "approval", "turn")


def describe(operator: Operator, entries: list[Any]) -> list[Any]:
    """Adds what a page shows to each entry. Needs `across_users()`. An erased `user` or `session` is None."""
    users = EndUser.objects.in_bulk({entry.subject for entry in entries} - {None})
    session_ids = {entry.details.get("session") for entry in entries} - {None}
    sessions = Session.objects.only("key").in_bulk(session_ids)
    for entry in entries:
        entry.label = label(entry.action)
        entry.user, entry.session = users.get(entry.subject), sessions.get(entry.details.get("session"))
        entry.shown_reason = _reason(operator, entry)
        # The session is shown as a link, and random ids mean something only to the ledger.
        hidden = [key for key in entry.details if key.endswith("uid") or (entry.session and key == "session")]
        if entry.action.startswith("approval."):
            entry.decider = decisions.decider(
                entry.details.get("decider", ""), entry.details.get("reviewer", "")
            )
            entry.pause = {key: entry.details.get(key) for key in _ABOUT_A_PAUSE}
            hidden += _ABOUT_A_PAUSE
        shown = {key: value for key, value in entry.details.items() if key not in {*hidden, *_HIDDEN}}
        if "fact" in shown:
            shown["fact"] = label(shown["fact"]).lower()
        entry.shown_details = phrases(shown)
    return entries


def label(action: str) -> str:
    return ACTIONS.get(action) or in_words(action).capitalize()


def visible(operator: Operator) -> QuerySet[AuditEntry]:
    return operator.within_named(AuditEntry.objects.all(), "at")


def _reason(operator: Operator, entry: AuditEntry) -> str:
    """A reason is free text about a person, so a viewer is not shown it."""
    reason = audit_log.as_dict(entry)["reason"]
    if reason is None or (reason and not operator.may_by_name(Role.AUDITOR, entry.tenant)):
        return format_html('<em class="ah-muted">{}</em>', "For auditors" if reason else "Erased")
    return format_html("<bdi>{}</bdi>", reason)
