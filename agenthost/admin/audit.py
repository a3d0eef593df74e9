"""The audit log: its list, its export and the check of its chain."""

from typing import Any

from django.db.models import Q, QuerySet
from django.http import HttpResponse
from django.http.response import HttpResponseBase
from django.template.loader import render_to_string
from django.utils.html import format_html

from agenthost.admin import audit_entries, names, pages
from agenthost.admin.access import AdminRequest, Role, chosen_tenant, query_number
from agenthost.admin.base import ScopedAdmin, users_named
from agenthost.admin.columns import column, link, moment
from agenthost.admin.filters import Filter, TenantFilter, choice_filter, narrow
from agenthost.admin.forms import AuditExportForm, VerifyForm
from agenthost.admin.theme import PRIMARY, action
from agenthost.governance import audit_log, downloads
from sessions_app.models import EndUser

_ACTIONS = {name: (label, Q(action=name)) for name, label in audit_entries.ACTIONS.items()}


class SubjectFilter(Filter):
    """By a person's number, which still finds their entries once they are erased."""

    title, parameter_name = "About", "subject"

    def lookups(self, request: Any, model_admin: Any) -> list[tuple[str, str]]:
        subject = query_number(request, "subject")
        self.row = request.operator.within(EndUser.objects.filter(id=subject)).first() if subject else None
        names.show(self.row)
        return [(str(subject), f"Person no. {subject}")] if subject else []

    def queryset(self, request: Any, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return narrow(queryset, Q(subject=self.value()))


class AuditEntryAdmin(ScopedAdmin):
    title, url_prefix, icon = "Audit log", "audit", "verified_user"
    intro = "Entries are only ever added."
    empty = ("No entries", "What operators do, and what end users decide or delete, will be listed here.")
    list_display = ["id", "when", "who", "did", "about", "why"]
    list_filter = [TenantFilter, choice_filter("action", "Action", _ACTIONS), SubjectFilter]
    search_fields, search_help_text = ["subject"], "User id"
    sortable_by = ["when"]
    actions_list = ["export", "verify"]

    when = column("When", lambda row: moment(row.at), "id")
    who = column("Who", lambda row: format_html('<bdi class="ah-id">{}</bdi>', row.actor))
    did = column("Did", lambda row: render_to_string("agenthost/admin/parts/did.html", {"entry": row}))
    why = column("Reason", lambda row: row.shown_reason)

    def about(self, row: Any) -> str:
        erased = row.subject and link(f"Erased person no. {row.subject}", f"?subject={row.subject}")
        person = link(row.user) if row.user else erased or ""
        return format_html('{}<div class="ah-muted ah-nowrap">{}</div>', person, row.tenant)

    def get_queryset(self, request: AdminRequest) -> QuerySet[Any]:
        return audit_entries.visible(request.operator)

    def get_ordering(self, request: AdminRequest) -> list[str]:
        # The index of actions is by time, and the others are by number.
        return ["-at" if request.GET.get("action") in _ACTIONS else "-id"]

    def get_sortable_by(self, request: AdminRequest) -> list[str]:
        return self.sortable_by if self.get_ordering(request) == ["-id"] else []

    def search_condition(self, term: str) -> Q:
        return Q(subject__in=users_named(term))

    def prepare_rows(self, request: AdminRequest, rows: list[Any]) -> None:
        audit_entries.describe(request.operator, rows)

    def has_verify_permission(self, request: AdminRequest) -> bool:
        return request.operator.may(Role.AUDITOR)

    def has_export_permission(self, request: AdminRequest) -> bool:
        tenant = chosen_tenant(request)
        return request.operator.may(Role.AUDITOR, tenant.id if tenant else None)

    @action(description="Verify", permissions=["verify"], variant=PRIMARY)
    def verify(self, request: AdminRequest) -> HttpResponseBase:
        def act(head: str) -> HttpResponse:
            return pages.render(request, "verdict", "Verify", self, verdict=audit_log.verify(head))

        text = "Checks the keyed chain, and names the first entry that is altered or missing."
        return pages.confirm(request, VerifyForm, act, self, "Verify", text, button="Verify the chain")

    @action(description="Export", permissions=["export"])
    def export(self, request: AdminRequest) -> HttpResponseBase:
        tenant, rows = chosen_tenant(request), self.get_queryset(request)

        def act(format: str) -> HttpResponseBase:
            name, chosen = (tenant.name, rows.filter(tenant=tenant.name)) if tenant else ("", rows)
            chunks = audit_log.export(chosen, format, actor=request.operator.actor, tenant=name)
            return downloads.attachment(request, chunks, f"audit.{format}")

        title, parent = "Export the audit log", tenant or self
        text = f"Downloads every entry about {tenant or 'all tenants'}, with its reason."
        return pages.confirm(request, AuditExportForm, act, parent, title, text, button="Download")
