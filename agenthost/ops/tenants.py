"""The routes of /ops/v1/ that concern the key's whole tenant."""

from dataclasses import asdict

from django.db.models import QuerySet
from django.http.response import HttpResponseBase

from agenthost.api.base import body_of, query_choice, query_text
from agenthost.api.rendering import json_response
from agenthost.governance import audit_log, downloads, erasure, policy
from agenthost.models import Erasure
from agenthost.ops.calls import Call, receipt
from agenthost.protocol.errors import invalid, not_found
from sessions_app.models import AuditEntry


def erase(call: Call) -> HttpResponseBase:
    if call.request.GET.get("confirm") != call.tenant.name:
        raise invalid("confirm", "must be the name of this key's tenant")
    return receipt(erasure.erase_tenant(call.tenant, **call.audited))


def retrieve_erasure(call: Call, erasure_id: str) -> HttpResponseBase:
    own = Erasure.objects.filter(tenant=call.tenant.name, requested_at__gte=call.tenant.created_at)
    found = own.filter(public_id=erasure_id).first() if erasure_id.isprintable() else None
    if found is None:
        raise not_found("erasure")
    return json_response(found.receipt())


def retrieve_policy(call: Call) -> HttpResponseBase:
    return json_response(policy.describe(call.tenant))


def change_policy(call: Call) -> HttpResponseBase:
    changes = policy.change(call.tenant, body_of(call.request).values, **call.audited)
    return json_response(policy.describe(call.tenant) | {name: new for name, (_, new) in changes.items()})


def set_agent_suspension(call: Call, agent: str) -> HttpResponseBase:
    suspended = call.request.method == "PUT"
    changed = policy.suspend_agent(call.tenant, agent, suspended, **call.audited)
    return json_response({"object": "suspension", "suspended": suspended, "changed": changed})


def list_audit(call: Call) -> HttpResponseBase:
    entries = _entries(call).filter(id__gt=call.after_id).order_by("id")
    return call.page([audit_log.as_dict(entry) for entry in entries[: call.limit + 1]])


def export_audit(call: Call) -> HttpResponseBase:
    format = query_choice(call.request, "format", *audit_log.FORMATS)
    chunks = audit_log.export(_entries(call), format, actor=call.actor, tenant=call.tenant.name)
    return downloads.attachment(call.request, chunks, f"audit.{format}")


def verify_audit(call: Call) -> HttpResponseBase:
    verdict = audit_log.verify(query_text(call.request, "head") or "")
    return json_response({"intact": not verdict.problem, **asdict(verdict)})


def _entries(call: Call) -> QuerySet[AuditEntry]:
    # An erased tenant's name can be taken again, and its entries are not the new tenant's.
    entries = AuditEntry.objects.filter(tenant=call.tenant.name, at__gte=call.tenant.created_at)
    if action := query_text(call.request, "action"):
        entries = entries.filter(action=action)
    if (user_id := call.request.GET.get("user")) is not None:
        entries = entries.filter(subject=call.owner(user_id).id)
    return entries
