"""The approvals that wait for a decision."""

from typing import Any

from django.db.models import Q, QuerySet

from agenthost.admin import altered, links
from agenthost.admin.access import AdminRequest
from agenthost.admin.base import ScopedAdmin, users_named
from agenthost.admin.columns import column, link, moment
from agenthost.admin.filters import TenantFilter
from sessions_app.models import Approval
from sessions_app.stores import approvals, owners

WAITING = Q(decided_at=None, item_deleted=False, session__deleted_at=None)


class ApprovalAdmin(ScopedAdmin):
    title, url_prefix, icon = "Waiting approvals", "approvals", "pending_actions"
    intro = "Only the end user can decide, through the application."
    empty = (
        "Nothing is waiting",
        "When an agent asks before it runs a tool, the request is listed here until the end user decides. "
        "To see one, send a message to the demo agent “refunds”.",
    )
    list_display = ["waiting_for", "person", "tenant_name", "agent", "since"]
    list_select_related = ["session__end_user__tenant"]
    list_defer = ("ref", "result", "session__metadata", "session__stamp")
    list_filter = [TenantFilter]
    search_fields, search_help_text = ["end_user__user_id"], "User id"
    ordering, sortable_by = ["created_at"], ["since"]

    person = column("End user", lambda row: link(row.session.end_user))
    tenant_name = column("Tenant", lambda row: row.session.end_user.tenant)
    agent = column("Agent", lambda row: row.session.agent)
    since = column("Since", lambda row: moment(row.created_at), "created_at")

    def waiting_for(self, row: Approval) -> str:
        name = altered.NOTE
        with altered.tolerating(owner := owners.of_row(row.session)):
            name = approvals.opened(owner, row, "item")["name"]
        return link("An answer" if row.is_question else name, links.turn_url(row.session_id, row.turn_id))

    def get_queryset(self, request: AdminRequest) -> QuerySet[Any]:
        return super().get_queryset(request).filter(WAITING)

    def search_condition(self, term: str) -> Q:
        return Q(end_user__in=users_named(term), decided_at=None)
