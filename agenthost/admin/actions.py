"""The action record: the tools that agents have run."""

from typing import Any

from django.db.models import Q
from django.utils.html import format_html

from agenthost.admin import links
from agenthost.admin.access import AdminRequest
from agenthost.admin.base import ScopedAdmin, users_named
from agenthost.admin.columns import badge, column, link, moment
from agenthost.admin.filters import TenantFilter
from agenthost.admin.sessions import UserFilter
from agenthost.governance.actions import recorded
from sessions_app.models import Action, EndUser, Session


class ActionAdmin(ScopedAdmin):
    title, url_prefix, icon = "Actions", "actions", "build"
    intro = (
        "Each tool that an agent has run, also in unstored turns. Arguments and results are not kept here."
    )
    empty = (
        "No agent has run a tool",
        "Each call will be listed here. To see one, approve a refund of the demo agent “refunds”.",
    )
    list_display = ["tool_name", "person", "tenant_name", "agent_name", "ending", "notes", "when"]
    list_select_related = ["end_user__tenant"]
    list_filter = [TenantFilter, UserFilter]
    search_fields, search_help_text = ["end_user__user_id"], "User id"
    ordering, sortable_by = ["-id"], ["when"]

    tool_name = column("Tool", lambda row: row.link)
    person = column("End user", lambda row: link(row.end_user))
    tenant_name = column("Tenant", lambda row: row.end_user.tenant)
    agent_name = column("Agent", lambda row: f"{row.agent} v{row.agent_version}")
    ending = column("Outcome", lambda row: outcome(row))
    when = column("When", lambda row: moment(row.started_at), "id")

    def notes(self, row: Action) -> str:
        approved = badge("approved", "It ran after an approval.") if row.approval_id else ""
        return format_html(
            "{} {}", approved, badge("repeatable", "A retry may run it again.") if row.repeatable else ""
        )

    def search_condition(self, term: str) -> Q:
        return Q(end_user__in=users_named(term))

    def prepare_rows(self, request: AdminRequest, rows: list[Any]) -> None:
        states = dict(recorded(id__in=[row.id for row in rows]).values_list("id", "state"))  # type: ignore[misc]
        for row in _with_links(rows):
            row.state = states.get(row.id, row.outcome)


def outcome(row: Any) -> str:
    why = "Its turn ended first, or no result came. The tool may have run." if row.state == "unknown" else ""
    return format_html('{} <span class="ah-muted">{}</span>', badge(row.state), why)


def latest(user: EndUser, count: int) -> list[Any]:
    rows = _with_links(list(recorded(end_user=user)[:count]))
    for row in rows:
        row.shown_outcome = outcome(row)
    return rows


def _with_links(rows: list[Any]) -> list[Any]:
    """An action outlasts a session that its user has deleted."""
    kept = set(Session.objects.filter(id__in=[row.session_id for row in rows]).values_list("id", flat=True))
    for row in rows:
        name = format_html('<bdi class="ah-id" title="{}">{}</bdi>', row.response_id, row.tool)
        row.link = (
            link(row.tool, links.turn_url(row.session_id, row.turn_id)) if row.session_id in kept else name
        )
    return rows
