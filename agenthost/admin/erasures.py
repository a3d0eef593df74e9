"""The receipts of erasures."""

from typing import Any

from django.db.models import Q, QuerySet
from django.http import HttpResponse

from agenthost.admin import audit_entries, pages
from agenthost.admin.access import AdminRequest
from agenthost.admin.base import ScopedAdmin
from agenthost.admin.columns import badge, column, link, moment
from agenthost.admin.filters import TenantFilter, choice_filter
from agenthost.models import Erasure

_STATES = {"pending": ("Pending", Q(finished_at=None)), "completed": ("Completed", ~Q(finished_at=None))}


class ErasureAdmin(ScopedAdmin):
    title, url_prefix, icon = "Erasures", "erasures", "receipt_long"
    intro = "Erase a person, a session or a tenant from its own page. The receipt is kept here."
    empty = ("Nothing has been erased", "")
    list_display = ["receipt", "scope", "tenant", "actor", "state", "requested"]
    list_filter = [TenantFilter, choice_filter("state", "State", _STATES)]
    search_fields, search_help_text = ["public_id"], "Receipt id"
    ordering, sortable_by = ["-id"], ["requested"]

    receipt = column("Receipt", link)
    state = column("State", lambda row: badge(row.receipt()["status"]))
    requested = column("Requested", lambda row: moment(row.requested_at), "id")

    def get_queryset(self, request: AdminRequest) -> QuerySet[Any]:
        return request.operator.within_named(Erasure.objects.all(), "requested_at")

    def detail_view(self, request: AdminRequest, object_id: str) -> HttpResponse:
        erasure = self.load(request, object_id)
        deleted = audit_entries.flattened(erasure.deleted)
        return pages.render(request, "receipt", "Receipt", self, erasure=erasure, deleted=deleted)
