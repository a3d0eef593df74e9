"""The list of keys. A key is made and revoked under its tenant."""

from typing import Any

from django.db.models import Q, QuerySet
from django.template.loader import render_to_string
from django.utils.html import format_html

from agenthost.admin.access import AdminRequest, Role
from agenthost.admin.base import ScopedAdmin
from agenthost.admin.columns import badge, column, link, moment
from agenthost.admin.filters import Filter, TenantFilter
from sessions_app.stores import keys


class _StateFilter(Filter):
    title, parameter_name = "State", "state"
    options = {
        "active": ("Active", Q(revoked_at=None)),
        "expired": ("Expired", Q(revoked_at=None)),
        "revoked": ("Revoked", Q(revoked_at__isnull=False)),
    }

    def queryset(self, request: Any, queryset: QuerySet[Any]) -> QuerySet[Any]:
        by_time = {"active": ~keys.expired(), "expired": keys.expired()}
        return super().queryset(request, queryset).filter(by_time.get(self.value() or "", Q()))


class ApiKeyAdmin(ScopedAdmin):
    title, url_prefix, icon = "Keys", "keys", "key"
    intro = "An application names its tenant by sending a key."
    empty = ("No keys", "An administrator makes one on a tenant's page.")
    list_display = ["key", "label", "tenant_name", "created", "expires", "last_used", "state"]
    list_select_related = ["tenant"]
    list_filter = [TenantFilter, _StateFilter]
    search_fields, search_help_text = ["prefix__startswith", "label__icontains"], "Prefix or label"
    ordering, sortable_by = ["-id"], ["created"]

    key = column(
        "Key", lambda row: format_html("<code>{}</code> {}", row, badge("operator") if row.operator else "")
    )
    tenant_name = column("Tenant", lambda row: link(row.tenant))
    created = column("Created", lambda row: moment(row.created_at), "id")
    expires = column("Expires", lambda row: moment(row.expires_at))
    last_used = column("Last used", lambda row: moment(row.last_used_at))
    state = column(
        "",
        lambda row: render_to_string(
            "agenthost/admin/parts/key_state.html", {"key": row, "may_act": row.may_act}
        ),
    )

    def prepare_rows(self, request: AdminRequest, rows: list[Any]) -> None:
        for key in rows:
            key.may_act = request.operator.may(Role.ADMINISTRATOR, key.tenant_id)
