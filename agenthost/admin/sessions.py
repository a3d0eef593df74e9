"""Sessions: the list, the transcript, one turn with its steps, revealing its content, and erasing one."""

from functools import partial
from typing import Any

from django.db.models import Q, QuerySet
from django.http import Http404, HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import get_object_or_404, redirect
from django.urls import URLPattern, path
from django.utils.html import format_html_join

from agenthost import tasks
from agenthost.admin import (
    altered,
    contents,
    lineage,
    links,
    names,
    outline,
    pages,
    session_statuses,
    timeline,
    transcript,
)
from agenthost.admin.access import AdminRequest, Role, query_number, whole_number
from agenthost.admin.base import ScopedAdmin, users_named
from agenthost.admin.columns import badge, column, link, link_and_states, moment
from agenthost.admin.filters import AgentFilter, Filter, TenantFilter, narrow, time_filter
from agenthost.admin.forms import ReasonForm
from agenthost.admin.theme import action
from agenthost.governance import erasure
from agenthost.governance.errors import Refused, locked_user
from agenthost.runtime import stored
from sessions_app import audit, clock
from sessions_app.models import EndUser, Session
from sessions_app.scopes import across_users, transaction_of

REVEAL_MINUTES = 15
_REVEALED_UNTIL = "agenthost.revealed_until"
_REVEAL_TEXT = (
    f"You will see what was said in this one session for {REVEAL_MINUTES} minutes. "
    "Everyone who opens this person's page will see that you looked."
)


class UserFilter(Filter):
    """Offers only the person whose page linked here."""

    title, parameter_name = "End user", "user"

    def lookups(self, request: Any, model_admin: Any) -> list[tuple[str, str]]:
        if "user" not in request.GET:
            return []
        own = request.operator.within(EndUser.objects.select_related("tenant"))
        self.row = get_object_or_404(own, id=query_number(request, "user"))
        names.show(self.row)
        return [(str(self.row.id), str(self.row))]

    def queryset(self, request: Any, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return narrow(queryset, Q(end_user=self.row))


class SessionAgentFilter(AgentFilter):
    def condition(self) -> Q:
        # The second is the condition of that column's partial index.
        return Q(agent=self.value()) & ~Q(agent="") if self.value() else Q()


class SessionAdmin(ScopedAdmin):
    title, url_prefix, icon = "Sessions", "sessions", "forum"
    intro = "A session is one conversation, or one chain of responses."
    empty = (
        "No sessions",
        "A session appears with its first request to /v1/responses. For sample traffic in local mode, run:",
        "agenthost demo",
    )
    list_display = ["session", "person", "tenant_name", "agent", "kind", "status", "started", "last_active"]
    list_select_related = ["end_user__tenant"]
    list_defer = ("metadata", "stamp")
    # Those that find their rows by another index come last.
    list_filter = [
        TenantFilter,
        SessionAgentFilter,
        time_filter("active_at", "Last active"),
        session_statuses.StatusFilter,
        UserFilter,
    ]
    search_fields, search_help_text = ["key", "end_user__user_id"], "Conversation or user id"
    ordering, sortable_by = ["-active_at"], ["last_active"]
    actions_detail = ["reveal", "erase"]

    session = column("Session", link_and_states)
    person = column("End user", lambda row: link(row.end_user))
    tenant_name = column("Tenant", lambda row: row.end_user.tenant)
    status = column("Status", lambda row: format_html_join(" ", "{}", ([badge(one)] for one in row.statuses)))
    started = column("Started", lambda row: moment(row.created_at))
    last_active = column("Last active", lambda row: moment(row.active_at), "active_at")

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.turn_view)
        turn = path("<object_id>/turns/<turn_id>/", view, name="sessions_app_session_turn")
        return [turn, *super().get_urls()]

    def prepare_rows(self, request: AdminRequest, rows: list[Any]) -> None:
        statuses = session_statuses.by_session([row.id for row in rows])
        for row in rows:
            row.statuses = statuses[row.id]

    def search_condition(self, term: str) -> Q:
        # Live and deleted sessions each have a partial index.
        live, deleted = Q(key=term, deleted_at=None), Q(key=term, deleted_at__isnull=False)
        return live | deleted | Q(end_user__in=users_named(term))

    @across_users()
    def detail_view(self, request: AdminRequest, object_id: str) -> HttpResponse:
        session = self.load(request, object_id)
        user, may_reveal = session.end_user, request.operator.may(Role.AUDITOR, session.tenant_id)
        revealed = may_reveal and is_revealed(request, session.id)
        asked = {"page_number": query_number(request, "page"), "turn_id": query_number(request, "turn")}
        place = outline.find(session, **asked)
        nodes, metadata = list(place.page), {"Metadata": altered.NOTE}
        with altered.tolerating(user.as_owner()):
            metadata = stored.metadata(user.as_owner(), session) if revealed else {}
        return pages.render(
            request,
            "session",
            session.key,
            user,
            session=session,
            address=session.address(user.user_id),
            metadata=[(key, contents.pretty(value)) for key, value in metadata.items()],
            place=place,
            page=place.page,
            shown_turns=transcript.shown_turns(user.as_owner(), nodes, revealed=revealed),
            lineage=lineage.draw(session, nodes, whole=bool(place.branches), revealed=revealed),
            revealed=revealed,
            may_reveal=may_reveal,
            may_act=request.operator.may(Role.ADMINISTRATOR, session.tenant_id),
        )

    def turn_view(self, request: AdminRequest, object_id: str, turn_id: str) -> HttpResponse:
        """It has the reveal's form itself, so that a traceback is one click from here."""
        is_post = request.method == "POST"
        session = self.load(request, object_id, Role.AUDITOR if is_post else None)
        with across_users():
            node = outline.node_of(session, whole_number(turn_id))
        if node is None:
            raise Http404
        form = pages.form_for(request, ReasonForm)
        if form.is_valid():
            try:
                _grant_reveal(request, session, form.cleaned_data["reason"])
                return redirect(links.timeline_url(session.id, node.id))
            except Refused as refusal:
                form.add_error(None, str(refusal))
        return _turn_page(request, session, node, form)

    @action()
    def reveal(self, request: AdminRequest, object_id: str) -> HttpResponseBase:
        session = self.load(request, object_id, Role.AUDITOR)
        back = links.url(session)
        if turn_id := query_number(request, "turn"):
            back = links.turn_url(session.id, turn_id)
        elif page := query_number(request, "page"):
            back = links.url(session, page=page)

        def act(reason: str) -> HttpResponse:
            _grant_reveal(request, session, reason)
            return redirect(back)

        return pages.confirm(
            request, ReasonForm, act, session, "Reveal content", _REVEAL_TEXT, button="Reveal", back=back
        )

    @action()
    def erase(self, request: AdminRequest, object_id: str) -> HttpResponseBase:
        session = self.load(request, object_id, Role.ADMINISTRATOR)
        text = (
            "Deletes this session's turns, approvals, actions, files and checkpoints for good. "
            "The person's other sessions and what agents remember of them stay."
        )
        erase = partial(
            erasure.erase_session, session.end_user.as_owner(), session.id, later=tasks.erase_later
        )
        return pages.confirm_erasure(request, erase, session, "Erase session", text)


def latest(**whose: object) -> QuerySet[Session]:
    rows = Session.objects.filter(**whose).select_related("end_user").defer(*SessionAdmin.list_defer)
    return rows.order_by("-active_at", "-id")


@across_users()
def _turn_page(request: AdminRequest, session: Session, node: outline.Node, form: ReasonForm) -> HttpResponse:
    owner, may_reveal = session.end_user.as_owner(), request.operator.may(Role.AUDITOR, session.tenant_id)
    revealed = may_reveal and is_revealed(request, session.id)
    if not (found := transcript.shown_turns(owner, [node], revealed=revealed, whole=True)):
        raise Http404
    [shown] = found
    return pages.render(
        request,
        "turn",
        f"Turn {node.number}",
        session,
        session=session,
        turn=shown.turn,
        shown=shown,
        revealed=revealed,
        attempts=timeline.attempts(owner, shown.turn) if revealed else [],
        has_steps=timeline.exists(owner, shown.turn),
        why_none=timeline.why_none(shown.turn, session.end_user.tenant),
        form=form if may_reveal else None,
        reveal_text=_REVEAL_TEXT,
    )


def _grant_reveal(request: AdminRequest, session: Session, reason: str) -> None:
    record_reveal(request, session.end_user, reason, session=session.id, agent=session.agent)
    keep_revealed(request, session.id)


def keep_revealed(request: AdminRequest, key: int | str) -> None:
    """`key` is a session's row id, or a file's id."""
    until = clock.now().timestamp() + REVEAL_MINUTES * 60
    request.session[_REVEALED_UNTIL] = {**_reveals(request), str(key): until}


def is_revealed(request: AdminRequest, key: int | str) -> bool:
    return str(key) in _reveals(request)


def record_reveal(request: AdminRequest, user: EndUser, reason: str, **what: object) -> None:
    owner, actor = user.as_owner(), request.operator.actor
    with transaction_of(owner):
        locked_user(owner)  # So that no erasure can miss this reason.
        audit.record("reveal", actor=actor, tenant=owner.tenant, subject=owner.id, reason=reason, **what)


def _reveals(request: AdminRequest) -> dict[str, float]:
    """The sessions and files that this login may still read, and until when."""
    granted, now = request.session.get(_REVEALED_UNTIL, {}), clock.now().timestamp()
    return {
        session_id: until
        for session_id, until in granted.items()
        if 0 < until - now <= REVEAL_MINUTES * 60 + 1
    }
