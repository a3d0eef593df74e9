"""Search by id, or by an account's name. Our tables are searched by index, and never by content."""

from dataclasses import dataclass

from django import shortcuts
from django.db.models import Q
from django.http import HttpResponse

from agenthost.admin import links, names, pages
from agenthost.admin.access import AdminRequest, Operator
from agenthost.admin.filters import narrow
from sessions_app.models import EndUser, Session, Tenant, Turn
from sessions_app.scopes import across_users

LIMIT = 20


@dataclass(frozen=True)
class Hit:
    kind: str
    title: str
    where: str
    link: str
    user_id: str = ""


@across_users()
def find(request: AdminRequest) -> HttpResponse:
    term = request.GET.get("s", "").strip()
    hits = _hits(request.operator, term) if term and "\0" not in term else []
    if "HX-Request" in request.headers:
        return shortcuts.render(
            request, "agenthost/admin/parts/suggestions.html", {"hits": hits, "term": term}
        )
    if len(hits) == 1 and term in (hits[0].title, hits[0].user_id):
        return shortcuts.redirect(hits[0].link)
    return pages.render(request, "search", "Search", hits=hits, term=term)


def _hits(operator: Operator, term: str) -> list[Hit]:
    hits = [
        Hit("Tenant", tenant.name, "", links.url(tenant))
        for tenant in operator.within(Tenant.objects.filter(name=term), "id")
    ]
    # The ids that follow the term in the index. LIKE could not use it under row-level security.
    users = narrow(operator.within(EndUser.objects.all()), Q(user_id__gte=term)).select_related("tenant")
    people = [
        user
        for user in users.order_by("user_id", "tenant_id")[:LIMIT]
        if user.user_id.casefold().startswith(term.casefold())
    ]
    named = narrow(operator.within(EndUser.objects.all()), names.matching(term, "istartswith"))
    # Whole names come first, since more than a page of others may start with one.
    for some in (named.filter(names.matching(term)), named):
        people += [user for user in some.select_related("tenant")[:LIMIT] if user not in people]
    names.show(people)
    hits += [Hit("End user", str(user), user.tenant.name, links.url(user), user.user_id) for user in people]
    sessions = narrow(operator.within(Session.objects.all()), Q(key=term)).select_related("end_user__tenant")
    # Each half has a partial index of its own.
    for deleted in (False, True):
        names.show(found := sessions.filter(deleted_at__isnull=not deleted)[:LIMIT])
        hits += [Hit(one.kind.capitalize(), term, _where(one), links.url(one)) for one in found]
    turns = operator.within(Turn.objects.all(), "session__tenant_id").select_related(
        "session__end_user__tenant"
    )
    turns = turns.only("session__agent", "session__end_user__user_id", "session__end_user__tenant__name")
    for kind, matches in (("Response", Q(response_id=term)), ("Call", Q(call_id=term, call_id__gt=""))):
        names.show(matched := turns.filter(matches)[:LIMIT])
        hits += [
            Hit(kind, term, _where(turn.session), links.turn_url(turn.session_id, turn.id))
            for turn in matched
        ]
    return hits


def _where(session: Session) -> str:
    return " · ".join(filter(None, [session.end_user.tenant.name, str(session.end_user), session.agent]))
