"""Sessions: the list, the transcript, one turn with its steps, revealing its content, and erasing one."""

from functools import partial
from typing import Any

from django.core.paginator import Page, Paginator
from django.db.models import Q, QuerySet
from django.http import Http404, HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import get_object_or_404, redirect
from django.urls import URLPattern, path

from agenthost import tasks
from agenthost.admin import altered, items, lineage, links, names, pages, timeline, transcript
from agenthost.admin.access import AdminRequest, Role, query_number, whole_number
from agenthost.admin.base import ScopedAdmin, users_named
from agenthost.admin.columns import column, link, link_and_states, moment
from agenthost.admin.filters import Filter, TenantFilter, narrow
from agenthost.admin.forms import ReasonForm
from agenthost.admin.theme import action
from agenthost.governance import erasure
from agenthost.governance.errors import Refused, locked_user
from agenthost.runtime import stored
from sessions_app import audit, clock
from sessions_app.models import EndUser, Session
from sessions_app.scopes import across_users, transaction_of

TURNS_PER_PAGE = 25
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


class SessionAdmin(ScopedAdmin):
    title, url_prefix, icon = "Sessions", "sessions", "forum"
    intro = "A session is one conversation, or one chain of responses."
    empty = (
        "No sessions",
        "A session appears with its first request to /v1/responses. For sample traffic in local mode, run:",
        "agenthost demo",
    )
    list_display = ["session", "person", "tenant_name", "agent", "kind", "started", "last_active"]
    list_select_related = ["end_user__tenant"]
    list_defer = ("metadata", "stamp")
    list_filter = [TenantFilter, UserFilter]
    search_fields, search_help_text = ["key", "end_user__user_id"], "Conversation or user id"
    actions_detail = ["reveal", "erase"]

    session = column("Session", link_and_states)
    person = column("End user", lambda row: link(row.end_user))
    tenant_name = column("Tenant", lambda row: row.end_user.tenant)
    started = column("Started", lambda row: moment(row.created_at), "id")
    last_active = column("Last active", lambda row: moment(row.active_at), "active_at")

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.turn_view)
        turn = path("<object_id>/turns/<turn_id>/", view, name="sessions_app_session_turn")
        return [turn, *super().get_urls()]

    def get_ordering(self, request: AdminRequest) -> list[str]:
        # No index sorts several tenants by activity, so those are sorted by id.
        one_tenant = len(request.operator.ranks) == 1 and not request.operator.sees_all
        return ["-active_at" if one_tenant or {"tenant", "user"} & set(request.GET) else "-id"]

    def get_sortable_by(self, request: AdminRequest) -> list[str]:
        return ["started" if self.get_ordering(request) == ["-id"] else "last_active"]

    def search_condition(self, term: str) -> Q:
        # Live and deleted sessions each have a partial index.
        live, deleted = Q(key=term, deleted_at=None), Q(key=term, deleted_at__isnull=False)
        return live | deleted | Q(end_user__in=users_named(term))

    @across_users()
    def detail_view(self, request: AdminRequest, object_id: str) -> HttpResponse:
        session = self.load(request, object_id)
        user, may_reveal = session.end_user, request.operator.may(Role.AUDITOR, session.tenant_id)
        revealed = may_reveal and is_revealed(request, session.id)
        page, branches = _page_of_turns(request, session)
        metadata: object = altered.NOTE
        with altered.tolerating(user.as_owner()):
            metadata = stored.metadata(user.as_owner(), session) if revealed else None
        return pages.render(
            request,
            "session",
            session.key,
            user,
            session=session,
            address=session.address(user.user_id),
            metadata=items.pretty(metadata) if metadata else "",
            page=page,
            branches=branches,
            shown_turns=transcript.shown_turns(user.as_owner(), list(page), revealed=revealed),
            lineage=lineage.draw(session, list(page), whole=bool(branches), revealed=revealed),
            revealed=revealed,
            may_reveal=may_reveal,
            may_act=request.operator.may(Role.ADMINISTRATOR, session.tenant_id),
        )

    def turn_view(self, request: AdminRequest, object_id: str, turn_id: str) -> HttpResponse:
        """It has the reveal's form itself, so that a traceback is one click from here."""
        is_post = request.method == "POST"
        session = self.load(request, object_id, Role.AUDITOR if is_post else None)
        with across_users():
            node = transcript.node_of(session, whole_number(turn_id))
        if node is None:
            raise Http404
        form = ReasonForm(data=request.POST if is_post else None)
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
        back = links.url(session, page=query_number(request, "page", 1))

        def act(reason: str) -> HttpResponse:
            _grant_reveal(request, session, reason)
            return redirect(back)

        return pages.confirm(
            request, ReasonForm, act, session, "Reveal content", _REVEAL_TEXT, button="Reveal"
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


def _page_of_turns(request: AdminRequest, session: Session) -> "tuple[Page[Any], int]":
    """The page that was asked for, and how many branches there are, or 0 in a session of several parts."""
    turns, wanted, size = transcript.turns_of(session), query_number(request, "turn"), transcript.PART_TURNS
    paginator: Paginator[Any] = Paginator(range(turns.count()), TURNS_PER_PAGE)
    page = paginator.get_page(query_number(request, "page", 1))
    finding = wanted and "page" not in request.GET and turns.filter(id=wanted).exists()
    position = turns.filter(id__lt=wanted).count() if finding else max(page.start_index() - 1, 0)
    start = position // size * size
    nodes = transcript.outline(session, start)
    if finding:
        position = start + next((index for index, node in enumerate(nodes) if node.id == wanted), 0)
        page = paginator.get_page(position // TURNS_PER_PAGE + 1)
    page.object_list = nodes[(page.number - 1) * TURNS_PER_PAGE - start :][:TURNS_PER_PAGE]
    return page, nodes[-1].branch if nodes and paginator.count <= size else 0


@across_users()
def _turn_page(
    request: AdminRequest, session: Session, node: transcript.Node, form: ReasonForm
) -> HttpResponse:
    owner, may_reveal = session.end_user.as_owner(), request.operator.may(Role.AUDITOR, session.tenant_id)
    revealed = may_reveal and is_revealed(request, session.id)
    if (shown := next(iter(transcript.shown_turns(owner, [node], revealed=revealed)), None)) is None:
        raise Http404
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
    record_reveal(request, session.end_user, reason, session=session.id)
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
