"""Tenants, their policy, and making and revoking their keys."""

from functools import partial
from typing import Any

from django.contrib import messages
from django.db.models import Q
from django.http import HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import get_object_or_404, redirect
from django.template.defaultfilters import pluralize

from agenthost import tasks
from agenthost.admin import dashboard, links, pages, renaming, sessions, tiles, webhooks
from agenthost.admin.access import AdminRequest, Role
from agenthost.admin.base import ScopedAdmin
from agenthost.admin.columns import badge, column, link, moment, number, states
from agenthost.admin.filters import choice_filter
from agenthost.admin.forms import KeyForm, TenantForm
from agenthost.admin.policy import page as policy_page
from agenthost.admin.scope import Scope
from agenthost.admin.theme import PRIMARY, ThemedForm, action
from agenthost.governance import erasure, policy
from sessions_app.models import Tenant
from sessions_app.scopes import across_users
from sessions_app.stores import kept_suspensions, keys

LATEST = 8
_ABOUT = "A tenant is one application or organisation, with its own keys, end users and policy."
_STATES = {"active": ("Active", Q(suspended=False)), "suspended": ("Suspended", Q(suspended=True))}


class TenantAdmin(ScopedAdmin):
    title, url_prefix, icon, tenant_field = "Tenants", "tenants", "domain", "id"
    intro = "Usage is for the last 30 days."
    empty = ("No tenants", _ABOUT)
    list_display = ["tenant", "state", "retention", "turn_count", "failure_count", "token_count", "created"]
    list_filter = [choice_filter("state", "State", _STATES)]
    search_fields, search_help_text = ["name__icontains"], "Name"
    ordering, sortable_by = ["name"], ["tenant", "created"]
    actions_list = ["create", "rename_agent"]
    actions_detail = ["change_policy", "erase", "create_key", "revoke_key", "add_webhook"]

    tenant = column("Tenant", link, "name")
    state = column("State", lambda row: states(row) or badge("active"))
    turn_count = column("Turns", lambda row: number(row.usage.get("all_turns")))
    failure_count = column("Failed", lambda row: number(row.usage.get("all_failures")))
    token_count = column("Tokens", lambda row: number(row.usage.get("all_tokens")))
    created = column("Created", lambda row: moment(row.created_at), "id")

    def retention(self, tenant: Tenant) -> str:
        return f"{days:,} day{pluralize(days)}" if (days := tenant.retention_days) else "No limit"

    def prepare_rows(self, request: AdminRequest, rows: list[Any]) -> None:
        usage = dashboard.usage_since(dashboard.last_days(30)[0], rows)
        totals = {row["tenant_id"]: row for row in dashboard.summed(usage, "tenant_id")}
        for tenant in rows:
            tenant.usage = totals.get(tenant.id, {})

    @across_users()
    def detail_view(self, request: AdminRequest, object_id: str) -> HttpResponse:
        tenant = self.load(request, object_id)
        self.prepare_rows(request, [tenant])
        return pages.render(
            request,
            "tenant",
            tenant.name,
            self,
            tenant=tenant,
            tiles=tiles.of_tenant(Scope(request.operator, tenant, dashboard.last_days(30)), tenant.usage),
            sessions=sessions.latest(tenant=tenant)[:LATEST],
            policy={name.replace("_", " ").capitalize(): getattr(tenant, name) for name in policy.FIELDS},
            keys=tenant.keys.order_by("-id")[:LATEST],
            may_act=request.operator.may(Role.ADMINISTRATOR, tenant.id),
            may_erase=request.operator.may(Role.ADMINISTRATOR),
        )

    @action(description="New tenant", url_path="new", permissions=["administer"], variant=PRIMARY)
    def create(self, request: AdminRequest) -> HttpResponseBase:
        def act(name: str) -> HttpResponse:
            tenant = policy.add_tenant(name, actor=request.operator.actor)
            if kept_suspensions.of(name).exists():
                said = "An erased tenant of this name was suspended. Requests in its name are served again."
                messages.warning(request, said)
            return redirect(links.url(tenant))

        return pages.confirm(request, TenantForm, act, self, "New tenant", _ABOUT, button="Create tenant")

    @action(description="Rename an agent", url_path="rename-agent", permissions=["administer"])
    def rename_agent(self, request: AdminRequest) -> HttpResponseBase:
        return renaming.page(request, self)

    @action(url_path="policy")
    def change_policy(self, request: AdminRequest, object_id: str) -> HttpResponseBase:
        return policy_page(request, self.load(request, object_id, Role.ADMINISTRATOR))

    @action()
    def erase(self, request: AdminRequest, object_id: str) -> HttpResponseBase:
        tenant = self.load(request, object_id)
        # Erasing a tenant removes the roles in it, so their holders could not read the receipt.
        request.operator.require(Role.ADMINISTRATOR)
        text = (
            "Deletes every end user of this tenant with all of their data, and its keys, for good. "
            "It is refused while any of them is under a legal hold. "
            "The reasons in its audit entries are erased, and only the reason that you give here is kept. "
            "The suspensions of single end users end with them."
        )
        if tenant.suspended:
            text += " The tenant is suspended, and requests in its name are still refused afterwards."
        erase = partial(erasure.erase_tenant, tenant, later=tasks.erase_later)
        return pages.confirm_erasure(request, erase, tenant, "Erase tenant", text, word=tenant.name)

    @action(url_path="keys/new")
    def create_key(self, request: AdminRequest, object_id: str) -> HttpResponseBase:
        tenant = self.load(request, object_id, Role.ADMINISTRATOR)

        def act(**options: Any) -> HttpResponse:
            key = keys.create(tenant, actor=request.operator.actor, **options)
            text = "Send it as “Authorization: Bearer …”."
            return pages.render(request, "secret", "New key", tenant, secret=key, text=text)

        text = "A key can act for every end user of this tenant, so keep it on your server."
        return pages.confirm(request, KeyForm, act, tenant, "New key", text, button="Create key")

    @action(url_path="keys/<int:key_id>/revoke")
    def revoke_key(self, request: AdminRequest, object_id: str, key_id: int) -> HttpResponseBase:
        tenant = self.load(request, object_id, Role.ADMINISTRATOR)
        key = get_object_or_404(tenant.keys, id=key_id)

        def act() -> str:
            keys.revoke(key, actor=request.operator.actor)
            return f"The key {key} is revoked."

        text = f"Requests with the key {key} will be refused. This cannot be undone."
        return pages.confirm(request, ThemedForm, act, tenant, "Revoke key", text, danger=True)

    @action(url_path="webhooks/new")
    def add_webhook(self, request: AdminRequest, object_id: str) -> HttpResponseBase:
        return webhooks.add(request, self.load(request, object_id, Role.ADMINISTRATOR))
