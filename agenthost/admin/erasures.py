"""The receipts of erasures."""

from typing import Any

from django.core.exceptions import PermissionDenied
from django.db.models import Q, QuerySet
from django.http import Http404, HttpResponse
from django.http.response import HttpResponseBase

from agenthost.admin import audit_entries, links, pages
from agenthost.admin.access import AdminRequest, Role
from agenthost.admin.audit_details import in_words
from agenthost.admin.base import ScopedAdmin
from agenthost.admin.columns import badge, column, link, moment
from agenthost.admin.filters import TenantFilter, choice_filter
from agenthost.admin.forms import ReasonForm
from agenthost.admin.theme import action
from agenthost.governance import erased_users
from agenthost.models import Erasure
from sessions_app.models import AuditEntry, KeptSuspension
from sessions_app.scopes import across_users

_STATES = {"pending": ("Pending", Q(finished_at=None)), "completed": ("Completed", ~Q(finished_at=None))}


class ErasureAdmin(ScopedAdmin):
    title, url_prefix, icon = "Erasures", "erasures", "receipt_long"
    intro = "Erase a person, a session or a tenant from its own page. The receipt is kept here."
    empty = ("Nothing has been erased", "")
    list_display = ["receipt", "scope", "tenant", "actor", "state", "requested"]
    list_filter = [TenantFilter, choice_filter("state", "State", _STATES)]
    search_fields, search_help_text = ["public_id"], "Receipt id"
    ordering, sortable_by = ["-id"], ["requested"]
    actions_detail = ["unsuspend"]

    receipt = column("Receipt", link)
    state = column("State", lambda row: badge(row.receipt()["status"]))
    requested = column("Requested", lambda row: moment(row.requested_at), "id")

    def get_queryset(self, request: AdminRequest) -> QuerySet[Any]:
        return request.operator.within_named(Erasure.objects.all(), "requested_at")

    def detail_view(self, request: AdminRequest, object_id: str) -> HttpResponse:
        erasure = self.load(request, object_id)
        entries = list(AuditEntry.objects.filter(id=erasure.audit_entry))
        with across_users():
            audit_entries.describe(request.operator, entries)
        return pages.render(
            request,
            "receipt",
            "Receipt",
            self,
            erasure=erasure,
            deleted=[(in_words(kind), count) for kind, count in erasure.deleted.items()],
            entries=entries,
            is_suspended=KeptSuspension.objects.filter(erasure=erasure.public_id).exists(),
            may_act=request.operator.may_by_name(Role.ADMINISTRATOR, erasure.tenant),
        )

    @action()
    def unsuspend(self, request: AdminRequest, object_id: str) -> HttpResponseBase:
        erasure = self.load(request, object_id)
        if not request.operator.may_by_name(Role.ADMINISTRATOR, erasure.tenant):
            raise PermissionDenied("This needs the administrator role for this tenant.")
        if erasure.scope != Erasure.Scope.USER:
            raise Http404

        def act(reason: str) -> str:
            lifted = erased_users.lift(erasure, actor=request.operator.actor, reason=reason)
            return "The suspension is lifted." if lifted else "This person was not suspended."

        text = "A request under the erased person's user id is served again, and starts a new, empty user."
        return pages.confirm(request, ReasonForm, act, self, "Lift suspension", text, back=links.url(erasure))
