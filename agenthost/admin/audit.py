"""The audit log: its list, its export and the check of its chain."""

from typing import Any
from urllib.parse import urlencode

from django.contrib.admin.views.main import PAGE_VAR
from django.db.models import Q, QuerySet
from django.http import HttpResponse
from django.http.response import HttpResponseBase
from django.template.loader import render_to_string
from django.utils.html import format_html

from agenthost.admin import audit_entries, names, pages
from agenthost.admin.access import AdminRequest, Role, chosen_tenant, query_number
from agenthost.admin.base import ScopedAdmin, users_named
from agenthost.admin.columns import column, link, moment
from agenthost.admin.filters import (
    Filter,
    NameFilter,
    TenantFilter,
    agent_filter,
    choice_filter,
    narrow,
    time_filter,
)
from agenthost.admin.forms import AuditExportForm, VerifyForm
from agenthost.admin.theme import PRIMARY, action
from agenthost.governance import audit_log, downloads
from agenthost.governance.errors import Refused
from sessions_app import audit
from sessions_app.models import AuditEntry, EndUser
from sessions_app.scopes import across_users

_ACTIONS = {
    "looked": ("Looked at content, in any way", Q(action__in=audit_entries.LOOKS)),
    **{name: (label, Q(action=name)) for name, label in audit_entries.ACTIONS.items()},
}
_STATUSES = {
    "done": ("Done", audit_log.STATUSES["done"]),
    "refused": ("Refused or denied", audit_log.STATUSES["refused"]),
}
# The indexes of these filters are by time, and the others are by number.
_BY_TIME = ("action", "actor", "agent", "status", "days", "from", "to")
# The actor filter looks for its choices among so many of the newest entries.
_RECENT = 5000


class ActorFilter(NameFilter):
    """Offers those who have acted lately. Each name in the list is a link to this filter too."""

    title, parameter_name, rare = "Actor", "actor", True

    def names(self, request: Any, model_admin: Any) -> set[str]:
        newest = AuditEntry.objects.order_by("-id").values_list("id", flat=True).first() or 0
        recent = narrow(audit_entries.visible(request.operator), Q(id__gt=newest - _RECENT))
        return {
            audit.SYSTEM,
            audit.END_USER,
            request.operator.actor,
            *recent.values_list("actor", flat=True).distinct(),
        }

    def condition(self) -> Q:
        return audit_log.by_actor(str(self.value())) if self.value() else Q()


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
    list_filter = [
        TenantFilter,
        choice_filter("action", "Action", _ACTIONS),
        ActorFilter,
        agent_filter(rare=True),
        choice_filter("status", "Status", _STATUSES),
        SubjectFilter,
        time_filter("at"),
    ]
    search_fields, search_help_text = ["subject"], "User id"
    sortable_by = ["when"]
    actions_list = ["export", "verify"]

    when = column("When", lambda row: moment(row.at), "id")
    who = column("Who", lambda row: link(row.actor, row.same_actor))
    did = column("Did", lambda row: render_to_string("agenthost/admin/parts/did.html", {"entry": row}))
    why = column("Reason", lambda row: row.shown_reason)

    def about(self, row: Any) -> str:
        erased = row.subject and link(f"Erased person no. {row.subject}", f"?subject={row.subject}")
        person = link(row.user) if row.user else erased or ""
        return format_html('{}<div class="ah-muted ah-nowrap">{}</div>', person, row.tenant)

    def get_queryset(self, request: AdminRequest) -> QuerySet[Any]:
        return audit_entries.visible(request.operator)

    def get_ordering(self, request: AdminRequest) -> list[str]:
        return ["-at" if any(map(request.GET.get, _BY_TIME)) else "-id"]

    def get_sortable_by(self, request: AdminRequest) -> list[str]:
        return self.sortable_by if self.get_ordering(request) == ["-id"] else []

    def search_condition(self, term: str) -> Q:
        return Q(subject__in=users_named(term))

    def prepare_rows(self, request: AdminRequest, rows: list[Any]) -> None:
        kept = {name: value for name, value in request.GET.items() if name != PAGE_VAR}
        for row in audit_entries.describe(request.operator, rows):
            row.same_actor = f"?{urlencode(kept | {'actor': row.actor})}"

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
        tenant = chosen_tenant(request)
        with across_users():
            listed: Any = self.get_changelist_instance(request)
        narrowed_by = [spec.title.lower() for spec in listed.filter_specs if _is_set(spec, request)]
        narrowed_by += ["user id"] if listed.query.strip() else []

        def act(format: str) -> HttpResponseBase:
            if listed.problem:
                raise Refused(400, "invalid_value", listed.problem)
            name, actor = tenant.name if tenant else "", request.operator.actor
            chunks = audit_log.export(listed.queryset, format, actor=actor, tenant=name)
            return downloads.attachment(request, chunks, f"audit.{format}")

        title, parent = "Export the audit log", tenant or self
        text = f"Downloads every entry about {tenant or 'all tenants'}, with its reason."
        if narrowed_by:
            text = (
                f"Downloads the entries about {tenant or 'all tenants'} that match the list's filters "
                f"({', '.join(narrowed_by)}), with their reasons. There are {listed.paginator.total}."
            )
        return pages.confirm(request, AuditExportForm, act, parent, title, text, button="Download")


def _is_set(spec: Any, request: AdminRequest) -> bool:
    """Apart from the tenant, which the text names."""
    return not isinstance(spec, TenantFilter) and any(map(request.GET.get, spec.expected_parameters()))
