"""The inbox: the approvals that wait for a decision. A reviewer sees those that need one."""

from typing import Any

from django.db.models import Q, QuerySet
from django.http import Http404
from django.http.response import HttpResponseBase
from django.utils.html import format_html

from agenthost.admin import altered, links, review
from agenthost.admin.access import AdminRequest, Operator, Role
from agenthost.admin.base import ScopedAdmin, users_named
from agenthost.admin.columns import badge, column, link, moment, unmasked
from agenthost.admin.filters import TenantFilter, choice_filter
from agenthost.governance import approvals as governance
from sessions_app.models import Approval, Tenant
from sessions_app.scopes import across_users
from sessions_app.stores import approvals, owners

_DECIDERS = {
    "reviewer": ("A reviewer", Q(needs_reviewer=True)),
    "user": ("The user", Q(needs_reviewer=False)),
}


class InboxTenantFilter(TenantFilter):
    def tenants(self, operator: Operator) -> QuerySet[Tenant]:
        own = {*operator.ranks, *operator.reviews}
        return Tenant.objects.all() if None in own else Tenant.objects.filter(id__in=list(filter(None, own)))


class ApprovalAdmin(ScopedAdmin):
    title, url_prefix, icon = "Approval inbox", "approvals", "pending_actions"
    intro = "The tools that agents wait to run, oldest first. Open one to decide it."
    empty = ("Nothing is waiting", "When an agent asks before it runs a tool, the request is listed here.")
    list_display = ["waiting_for", "person", "tenant_name", "agent", "decided_by_whom", "since", "expires"]
    list_select_related = ["session__end_user__tenant"]
    list_defer = ("ref", "result", "asker", "session__metadata", "session__stamp")
    list_filter = [InboxTenantFilter, choice_filter("for", "Waits for", _DECIDERS)]
    search_fields, search_help_text = ["end_user__user_id"], "User id"
    ordering, sortable_by = ["created_at"], ["since"]

    tenant_name = column("Tenant", lambda row: row.session.end_user.tenant)
    agent = column("Agent", lambda row: row.session.agent)
    decided_by_whom = column("Waits for", lambda row: badge("reviewer" if row.needs_reviewer else "user"))
    since = column("Since", lambda row: moment(row.created_at), "created_at")
    expires = column(
        "Expires", lambda row: moment(row.expires_at(row.session.end_user.tenant.approval_seconds))
    )
    person = column("End user", lambda row: row.person)
    waiting_for = column("Tool", lambda row: _what(row))

    def has_view_permission(self, request: AdminRequest, obj: Any = None) -> bool:
        return True

    def get_queryset(self, request: AdminRequest) -> QuerySet[Any]:
        return _within(request.operator, Approval.objects.filter(governance.OPEN))

    def search_condition(self, term: str) -> Q:
        return Q(end_user__in=users_named(term), decided_at=None)

    def prepare_rows(self, request: AdminRequest, rows: list[Any]) -> None:
        for row in rows:
            user = row.session.end_user
            name = unmasked(str(user))
            may_open = request.operator.may(Role.VIEWER, row.tenant_id)
            row.person = (
                link(name, links.url(user)) if may_open else format_html('<bdi class="ah-id">{}</bdi>', name)
            )

    def detail_view(self, request: AdminRequest, object_id: str) -> HttpResponseBase:
        """By its public id, which a webhook carries, and which no other approval gets after a restore."""
        with across_users():
            rows = governance.everything(public_id=object_id, session__deleted_at=None)
            row = _within(request.operator, rows).first() if object_id.isprintable() else None
        if row is None:
            raise Http404
        return review.page(request, row, self)


def _within(operator: Operator, rows: QuerySet[Approval]) -> QuerySet[Approval]:
    if operator.sees_all or not operator.reviews:
        return operator.within(rows)
    reviewed = Q(needs_reviewer=True) & (
        Q() if None in operator.reviews else Q(tenant_id__in=operator.reviews)
    )
    return rows.filter(reviewed | Q(tenant_id__in=list(operator.ranks)))


def _what(row: Approval) -> str:
    if row.is_question:
        return link("An answer", links.turn_url(row.session_id, row.turn_id))
    name = altered.NOTE
    with altered.tolerating(owner := owners.of_row(row.session)):
        name = approvals.opened(owner, row, "item")["name"]
    return link(unmasked(name), links.approval_url(row.public_id))
