"""The turns that failed, and those that have not ended. No index lists the others: their sessions do."""

from typing import Any

from django.db.models import Q, QuerySet

from agenthost.admin import endings, links, transcript
from agenthost.admin.access import AdminRequest
from agenthost.admin.base import ScopedAdmin, users_named
from agenthost.admin.columns import badge, column, link, moment, short_id
from agenthost.admin.filters import TenantFilter, agent_filter, choice_filter, time_filter
from sessions_app.models import Turn
from sessions_app.scopes import across_users
from sessions_app.stores import owners

STATES = {
    "running": ("Running", Q(status=Turn.Status.IN_PROGRESS)),
    "queued": ("Queued", Q(status=Turn.Status.QUEUED)),
}


@across_users()
def failed() -> QuerySet[Turn]:
    return Turn.objects.filter(status=Turn.Status.FAILED)


@across_users()
def unfinished() -> QuerySet[Turn]:
    return Turn.objects.filter(lease_expires_at__isnull=False)


class _TurnList(ScopedAdmin):
    list_select_related = ["session__end_user__tenant"]
    list_defer = ("request", "exception", "state", "handover", "session__metadata", "session__stamp")
    sortable_by = ["when"]

    person = column("End user", lambda row: link(row.session.end_user))
    tenant_name = column("Tenant", lambda row: row.session.end_user.tenant)
    agent = column("Agent", lambda row: f"{row.session.agent} v{row.agent_version}")
    when = column("When", lambda row: moment(row.created_at), "created_at")


class TurnAdmin(_TurnList):
    title, url_prefix, icon = "Failed turns", "failures", "error"
    intro = "A traceback may quote a person, so it shows once the session is revealed."
    empty = ("No turn has failed", "When one does, open it from here to see its cause and traceback.")
    list_display = ["cause", "person", "tenant_name", "agent", "when"]
    list_filter = [TenantFilter, agent_filter("session__agent"), time_filter("created_at")]
    search_fields = ["response_id", "call_id", "end_user__user_id"]
    search_help_text = "Response, call or user id"
    ordering = ["-created_at"]

    def cause(self, turn: Turn) -> str:
        code = transcript.failure_cause(owners.of_row(turn.session), turn)
        text = endings.cause_in_words(code) or "The cause is no longer stored"
        return link(text, links.turn_url(turn.session_id, turn.id))

    def get_queryset(self, request: AdminRequest) -> QuerySet[Any]:
        return request.operator.within(failed())

    def search_condition(self, term: str) -> Q:
        # `call_id__gt` is the condition of that column's partial index.
        return Q(response_id=term) | Q(call_id=term, call_id__gt="") | Q(end_user__in=users_named(term))


class UnfinishedTurnAdmin(_TurnList):
    title, url_prefix, icon, url_name = "Unfinished turns", "unfinished", "hourglass_top", "unfinished_turns"
    intro = "The turns that run on any instance, and those that wait for a worker, oldest first."
    empty = ("Nothing is running or queued", "A turn is listed here from its request until its end.")
    list_display = ["response", "progress", "person", "tenant_name", "agent", "when"]
    list_filter = [TenantFilter, choice_filter("state", "State", STATES)]
    ordering = ["created_at"]

    response = column(
        "Response", lambda row: link(short_id(row.response_id), links.turn_url(row.session_id, row.id))
    )
    progress = column("State", lambda row: badge("queued" if row.status == Turn.Status.QUEUED else "running"))

    def get_queryset(self, request: AdminRequest) -> QuerySet[Any]:
        return request.operator.within(unfinished())
