"""The audit log, and the receipts of erasures."""

from dataclasses import dataclass
from typing import Any

from django.db.models import QuerySet
from django.http import HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import get_object_or_404

from agenthost.admin import pages
from agenthost.admin.access import Role, Visit, chosen_tenant, number
from agenthost.admin.forms import AuditExportForm, VerifyForm
from agenthost.governance import audit_log, downloads
from agenthost.models import Erasure
from sessions_app.models import AuditEntry, EndUser, Session
from sessions_app.scopes import across_users

LOOKS = ("reveal", "export")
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
    reason: str
    # Why there is no reason to show.
    withheld: str
    details: list[tuple[str, str]]


def lines(request: Visit, entries: list[AuditEntry]) -> list[Line]:
    """Needs `across_users()`. A reason is free text about a person, so a viewer is not shown it."""
    users = EndUser.objects.in_bulk({entry.subject for entry in entries} - {None})
    sessions = Session.objects.only("key").in_bulk(
        {entry.details.get("session") for entry in entries} - {None}
    )
    found = []
    for entry in entries:
        reason = audit_log.as_dict(entry)["reason"]
        allowed = request.operator.may_by_name(Role.AUDITOR, entry.tenant)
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
                reason="" if withheld else reason,
                withheld=withheld,
                details=_flattened(details),
            )
        )
    return found


def visible(request: Visit) -> QuerySet[AuditEntry]:
    return request.operator.within_named(AuditEntry.objects.order_by("-id"), "at")


@across_users()
def browse(request: Visit) -> HttpResponse:
    tenant, subject, action = (
        chosen_tenant(request),
        number(request, "subject"),
        request.GET.get("action", ""),
    )
    rows = visible(request).filter(subject=subject) if subject else visible(request)
    if tenant:
        rows = rows.filter(tenant=tenant.name)
    if action in ACTIONS:
        rows = rows.filter(action=action).order_by("-at")  # The order of its index.
    page = pages.page_of(request, rows)
    user = request.operator.within(EndUser.objects.filter(id=subject)).select_related("tenant").first()
    return pages.render(
        request,
        "audit",
        "Audit log",
        pages.trail_to(user or tenant),
        page=page,
        lines=lines(request, page.rows),
        actions=ACTIONS,
        action=action,
        subject=subject,
        tenant=tenant,
        may_verify=request.operator.may(Role.AUDITOR),
        may_export=request.operator.may(Role.AUDITOR, tenant.id if tenant else None),
    )


def verify(request: Visit) -> HttpResponseBase:
    request.operator.require(Role.AUDITOR)
    trail = [("Audit log", pages.url("audit"))]
    return pages.ask(
        request,
        VerifyForm,
        lambda head: pages.render(request, "verdict", "Verify", trail, verdict=audit_log.verify(head)),
        title="Verify",
        trail=trail,
        explanation="Checks the keyed chain, and names the first entry that is altered or missing.",
        button="Verify the chain",
    )


def export(request: Visit) -> HttpResponseBase:
    tenant = chosen_tenant(request)
    request.operator.require(Role.AUDITOR, tenant.id if tenant else None)

    def act(format: str) -> HttpResponseBase:
        rows = visible(request).filter(tenant=tenant.name) if tenant else visible(request)
        name = tenant.name if tenant else ""
        chunks = audit_log.export(rows, format, actor=request.operator.actor, tenant=name)
        return downloads.attachment(request, chunks, f"audit.{format}")

    return pages.ask(
        request,
        AuditExportForm,
        act,
        title="Export the audit log",
        trail=pages.trail_to(tenant) or [("Audit log", pages.url("audit"))],
        explanation=f"Downloads every entry about {tenant or 'all tenants'}, with its reason.",
        button="Download",
    )


def erasures(request: Visit) -> HttpResponse:
    page = pages.page_of(request, _receipts(request))
    return pages.render(request, "erasures", "Erasures", page=page)


def receipt(request: Visit, erasure_id: int) -> HttpResponse:
    erasure = get_object_or_404(_receipts(request), id=erasure_id)
    trail = [("Erasures", pages.url("erasures"))]
    return pages.render(
        request, "receipt", "Receipt", trail, erasure=erasure, deleted=_flattened(erasure.deleted)
    )


def _receipts(request: Visit) -> QuerySet[Erasure]:
    return request.operator.within_named(Erasure.objects.order_by("-id"), "requested_at")


def _flattened(details: dict[str, Any]) -> list[tuple[str, str]]:
    pairs = []
    for key, value in details.items():
        if key == "changes":
            pairs += _flattened({name: f"{_word(old)} → {_word(new)}" for name, (old, new) in value.items()})
        elif isinstance(value, dict):
            pairs += _flattened(value)
        else:
            pairs.append((key.replace("_", " "), _word(value)))
    return pairs


def _word(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value in (None, []):
        return "none"
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)
