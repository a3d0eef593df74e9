"""The turns that failed. Only those have an index by tenant, and a session's page shows the others."""

from typing import Any

from django.db.models import Q, QuerySet

from agenthost.admin import links, transcript
from agenthost.admin.access import AdminRequest
from agenthost.admin.base import ScopedAdmin, users_named
from agenthost.admin.columns import column, link, moment
from agenthost.admin.filters import TenantFilter
from sessions_app.models import Turn
from sessions_app.stores import owners


class TurnAdmin(ScopedAdmin):
    title, url_prefix, icon = "Failed turns", "failures", "error"
    intro = "A traceback may quote a person, so it shows once the session is revealed."
    empty = ("No turn has failed", "When one does, open it from here to see its cause and traceback.")
    list_display = ["cause", "person", "tenant_name", "agent", "when"]
    list_select_related = ["session__end_user__tenant"]
    list_defer = ("request", "exception", "state", "handover", "session__metadata", "session__stamp")
    list_filter = [TenantFilter]
    search_fields = ["response_id", "call_id", "end_user__user_id"]
    search_help_text = "Response, call or user id"
    ordering, sortable_by = ["-id"], ["when"]

    person = column("End user", lambda row: link(row.session.end_user))
    tenant_name = column("Tenant", lambda row: row.session.end_user.tenant)
    agent = column("Agent", lambda row: f"{row.session.agent} v{row.agent_version}")
    when = column("When", lambda row: moment(row.created_at), "id")

    def cause(self, turn: Turn) -> str:
        code = transcript.failure_cause(owners.of_row(turn.session), turn)
        return link(code or "(deleted)", links.turn_url(turn.session_id, turn.id))

    def get_queryset(self, request: AdminRequest) -> QuerySet[Any]:
        return super().get_queryset(request).filter(status=Turn.Status.FAILED)

    def search_condition(self, term: str) -> Q:
        # `call_id__gt` is the condition of that column's partial index.
        return Q(response_id=term) | Q(call_id=term, call_id__gt="") | Q(end_user__in=users_named(term))
