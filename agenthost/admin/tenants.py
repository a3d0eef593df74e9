"""Tenants, their policy and their keys."""

from functools import partial
from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import get_object_or_404, redirect

from agenthost.admin import dashboard, pages, sessions
from agenthost.admin.access import Role, Visit, load_tenant
from agenthost.admin.forms import EraseForm, KeyForm, PolicyForm, TenantForm
from agenthost.admin.theme import ThemedForm
from agenthost.governance import erasure, policy
from sessions_app.models import EndUser, Tenant
from sessions_app.scopes import across_users
from sessions_app.stores import keys


def browse(request: Visit) -> HttpResponse:
    page = pages.page_of(request, request.operator.within(Tenant.objects.order_by("name"), "id"))
    used = _used(page.rows)
    rows = [(tenant, used.get(tenant.id)) for tenant in page.rows]
    may_create = request.operator.may(Role.ADMINISTRATOR)
    return pages.render(request, "tenants", "Tenants", page=page, rows=rows, may_create=may_create)


@across_users()
def show(request: Visit, tenant_id: int) -> HttpResponse:
    tenant = load_tenant(request, tenant_id)
    return pages.render(
        request,
        "tenant",
        tenant.name,
        [("Tenants", pages.url("tenants"))],
        tenant=tenant,
        used=_used([tenant]).get(tenant.id),
        users=pages.capped_count(EndUser.objects.filter(tenant=tenant)),
        sessions=sessions.listed().filter(tenant=tenant).order_by("-active_at")[:8],
        policy={name.replace("_", " ").capitalize(): getattr(tenant, name) for name in policy.FIELDS},
        page=pages.page_of(request, tenant.keys.order_by("-id"), 8),
        may_act=request.operator.may(Role.ADMINISTRATOR, tenant.id),
        may_erase=request.operator.may(Role.ADMINISTRATOR),
    )


def create(request: Visit) -> HttpResponseBase:
    request.operator.require(Role.ADMINISTRATOR)
    return pages.ask(
        request,
        TenantForm,
        lambda name: redirect(
            pages.url("tenant", policy.create_tenant(name, actor=request.operator.actor).id)
        ),
        title="New tenant",
        trail=[("Tenants", pages.url("tenants"))],
        explanation="A tenant is one application or organisation, with its own keys, end users and policy.",
        button="Create tenant",
    )


def change_policy(request: Visit, tenant_id: int) -> HttpResponseBase:
    tenant = load_tenant(request, tenant_id, Role.ADMINISTRATOR)

    def act(**values: Any) -> HttpResponse:
        changed = policy.change(tenant, values, actor=request.operator.actor)
        messages.success(request, "The policy is saved." if changed else "Nothing was changed.")
        return redirect(pages.url("tenant", tenant.id))

    return pages.ask(
        request,
        partial(PolicyForm, instance=tenant),
        act,
        title="Policy",
        trail=pages.trail_to(tenant),
        explanation="An empty field means no limit. Changes apply from the next request, on every instance.",
        button="Save policy",
    )


def erase(request: Visit, tenant_id: int) -> HttpResponseBase:
    tenant = load_tenant(request, tenant_id)
    # It takes the tenant's own roles with it, so their holders could not even read the receipt.
    request.operator.require(Role.ADMINISTRATOR)

    def act(reason: str) -> HttpResponse:
        receipt = erasure.erase_tenant(tenant, actor=request.operator.actor, reason=reason)
        return redirect(pages.url("receipt", receipt.pk))

    return pages.ask(
        request,
        partial(EraseForm, tenant.name),
        act,
        title="Erase tenant",
        trail=pages.trail_to(tenant),
        explanation="Deletes every end user of this tenant with all of their data, and its keys, for good. "
        "It is refused while any of them is under a legal hold.",
        button="Erase for good",
        danger=True,
    )


def create_key(request: Visit, tenant_id: int) -> HttpResponseBase:
    tenant = load_tenant(request, tenant_id, Role.ADMINISTRATOR)

    def act(label: str, operator: bool) -> HttpResponse:
        key = keys.create(tenant, actor=request.operator.actor, operator=operator, label=label)
        text = "Send it as “Authorization: Bearer …”."
        return pages.render(request, "secret", "New key", pages.trail_to(tenant), secret=key, text=text)

    return pages.ask(
        request,
        KeyForm,
        act,
        title="New key",
        trail=pages.trail_to(tenant),
        explanation="A key can act for every end user of this tenant, so keep it on your server.",
        button="Create key",
    )


def revoke_key(request: Visit, tenant_id: int, key_id: int) -> HttpResponseBase:
    tenant = load_tenant(request, tenant_id, Role.ADMINISTRATOR)
    key = get_object_or_404(tenant.keys, id=key_id)

    def act() -> HttpResponse:
        keys.revoke(key, actor=request.operator.actor)
        messages.success(request, f"The key {key} is revoked.")
        return redirect(pages.url("tenant", tenant.id))

    return pages.ask(
        request,
        ThemedForm,
        act,
        title="Revoke key",
        trail=pages.trail_to(tenant),
        explanation=f"Requests with the key {key} will be refused. This cannot be undone.",
        button="Revoke key",
        danger=True,
    )


def _used(tenants: list[Tenant]) -> dict[int, dict[str, Any]]:
    usage = dashboard.usage_since(dashboard.last_days(30)[0], tenants)
    return {row["tenant_id"]: row for row in dashboard.summed(usage, "tenant_id")}
