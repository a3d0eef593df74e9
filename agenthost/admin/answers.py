"""Two lists of turns to look into: those that users rated, and those in which a tool failed."""

from collections.abc import Iterator
from typing import Any

from django.db.models import Q, QuerySet
from django.utils.html import format_html

from agenthost.admin import links
from agenthost.admin.access import AdminRequest
from agenthost.admin.base import ScopedAdmin, users_named
from agenthost.admin.columns import badge, column, link, moment, short_id
from agenthost.admin.filters import AgentFilter, Filter, NameFilter, TenantFilter, time_filter
from agenthost.governance import answers
from sessions_app.models import Action, Feedback, Turn

# The versions on offer are those of this many of an agent's newest rows.
_ROWS_FOR_VERSIONS = 1000


class RatingFilter(Filter):
    """An index serves one rating at a time, so it offers no list of both."""

    title, parameter_name = "Rating", "rating"
    options = {rating: (f"Rated {rating}", Q(rating=rating)) for rating in ("down", "up")}
    offers_all = False

    def value(self) -> str:
        return "up" if super().value() == "up" else "down"

    def choices(self, changelist: Any) -> Iterator[Any]:
        return iter(list(super().choices(changelist))[1:])


class VersionFilter(NameFilter):
    title, parameter_name, field = "Version", "version", "agent_version"

    def names(self, request: AdminRequest, model_admin: Any) -> QuerySet[Any]:
        rows: QuerySet[Any] = model_admin.get_queryset(request)
        if rows.model is Feedback:
            rows = rows.filter(rating="up" if request.GET.get("rating") == "up" else "down")
        agent = request.GET.get("agent")
        rows = answers.narrowed(rows, agent=agent) if agent else rows.none()
        return rows.values_list("agent_version", flat=True)[:_ROWS_FOR_VERSIONS]

    def label(self, name: str) -> str:
        return f"Version {name}"


class AnswerAdmin(ScopedAdmin):
    list_select_related = ["end_user__tenant"]
    search_fields, search_help_text = ["end_user__user_id"], "User id"
    sortable_by = ["when"]

    person = column("End user", lambda row: link(row.end_user))
    tenant_name = column("Tenant", lambda row: row.end_user.tenant)
    agent_name = column("Agent", lambda row: f"{row.agent} v{row.agent_version}")
    failed_tool = column("Failed tool", lambda row: row.failed_tool)

    def search_condition(self, term: str) -> Q:
        return Q(end_user__in=users_named(term))

    def prepare_rows(self, request: AdminRequest, rows: list[Any]) -> None:
        ids = [row.turn_id for row in rows]
        turns = Turn.objects.only("session_id", "response_id", "status").in_bulk(ids)
        calls = {call.turn_id: call for call in answers.with_failed_tool().filter(turn_id__in=ids)}
        ratings = dict(answers.ratings().filter(turn_id__in=ids).values_list("turn_id", "rating"))
        for row in rows:
            row.kept_turn = turns.get(row.turn_id)
            row.failed_tool = _call(calls[row.turn_id]) if row.turn_id in calls else "—"
            row.verdict = badge(f"rated {ratings[row.turn_id]}") if row.turn_id in ratings else ""

    def response(self, row: Any) -> str:
        if turn := row.kept_turn:
            opened = link(short_id(turn.response_id), links.timeline_url(turn.session_id, turn.id))
            return format_html("{} {}", opened, "" if turn.status == "completed" else badge(turn.status))
        # An action outlasts a session that its user has deleted.
        name = short_id(getattr(row, "response_id", ""))
        return format_html('<span class="ah-id">{}</span> {}', name, badge("deleted"))


class FeedbackAdmin(AnswerAdmin):
    title, url_prefix, icon = "Feedback", "feedback", "thumb_down"
    intro = "The turns that users have rated. A comment shows once its session is revealed."
    empty = ("No turn is rated down", "A client sends a rating to /v1/responses/{id}/feedback.")
    list_display = ["response", "feedback", "failed_tool", "person", "tenant_name", "agent_name", "when"]
    list_filter = [TenantFilter, RatingFilter, AgentFilter, VersionFilter, time_filter("created_at")]
    ordering = ["-created_at"]

    when = column("When", lambda row: moment(row.created_at), "created_at")

    def feedback(self, row: Any) -> str:
        return format_html("{} {}", row.verdict, badge("comment") if row.comment else "")

    def get_queryset(self, request: AdminRequest) -> QuerySet[Any]:
        return request.operator.within(answers.ratings())


class ToolFailureAdmin(AnswerAdmin):
    title, url_prefix, icon, url_name = "Failed tools", "tool-failures", "report", "tool_failures"
    intro = "The turns in which a tool failed or gave no result, whether or not the agent went on to answer."
    empty = ("No tool has failed", "When one does, open its turn from here to see the traceback.")
    list_display = ["response", "failed_tool", "feedback", "person", "tenant_name", "agent_name", "when"]
    list_filter = [TenantFilter, AgentFilter, VersionFilter, time_filter("started_at")]
    ordering = ["-started_at"]

    feedback = column("Feedback", lambda row: row.verdict)
    when = column("When", lambda row: moment(row.started_at), "started_at")

    def get_queryset(self, request: AdminRequest) -> QuerySet[Any]:
        return request.operator.within(answers.with_failed_tool())


def _call(call: Action) -> str:
    why = "It timed out or was cut off, and may have run."
    unknown = badge("outcome unknown", why) if call.outcome == Action.Outcome.UNKNOWN else ""
    return format_html('<bdi class="ah-id">{}</bdi> {}', call.tool, unknown)
