"""Sessions: the list, the transcript, revealing its content, and erasing one."""

from functools import partial
from typing import Any

from django.core.paginator import Page, Paginator
from django.db.models import QuerySet
from django.http import HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import redirect

from agenthost.admin import altered, items, lineage, pages, transcript
from agenthost.admin.access import Role, Visit, chosen_tenant, chosen_user, load_session, number
from agenthost.admin.forms import EraseForm, ReasonForm
from agenthost.governance import erasure
from agenthost.governance.errors import locked_user
from agenthost.runtime import stored
from sessions_app import audit, clock
from sessions_app.models import EndUser, Session
from sessions_app.scopes import across_users, transaction_of

TURNS_PER_PAGE = 25
REVEAL_MINUTES = 15
_REVEALED_UNTIL = "agenthost.revealed_until"


def listed() -> QuerySet[Session]:
    return Session.objects.select_related("end_user__tenant").defer("metadata", "stamp")


def of_user(user: EndUser) -> QuerySet[Session]:
    return listed().filter(end_user=user).order_by("-active_at", "-id")


@across_users()
def browse(request: Visit) -> HttpResponse:
    user, tenant, operator = chosen_user(request), chosen_tenant(request), request.operator
    if user:
        rows = of_user(user)
    elif tenant or (len(operator.ranks) == 1 and not operator.sees_all):
        rows = (listed().filter(tenant=tenant) if tenant else operator.within(listed())).order_by(
            "-active_at"
        )
    else:
        # Only a single tenant's sessions have an index by activity.
        rows = operator.within(listed()).order_by("-id")
    page = pages.page_of(request, rows)
    return pages.render(request, "sessions", "Sessions", pages.trail_to(user or tenant), page=page)


@across_users()
def show(request: Visit, session_id: int) -> HttpResponse:
    session = load_session(request, session_id)
    user, may_reveal = session.end_user, request.operator.may(Role.AUDITOR, session.tenant_id)
    revealed = may_reveal and str(session.id) in _reveals(request)
    page, branches = _page_of_turns(request, session)
    metadata: object = altered.NOTE
    with altered.tolerating(user.as_owner()):
        metadata = stored.metadata(user.as_owner(), session) if revealed else None
    return pages.render(
        request,
        "session",
        session.key,
        pages.trail_to(user),
        session=session,
        address=session.address(user.user_id),
        metadata=items.pretty(metadata) if metadata else "",
        page=page,
        branches=branches,
        steps=transcript.steps(user.as_owner(), list(page), revealed=revealed),
        lineage=lineage.draw(session, list(page), whole=bool(branches), revealed=revealed),
        revealed=revealed,
        may_reveal=may_reveal,
        may_act=request.operator.may(Role.ADMINISTRATOR, session.tenant_id),
    )


def _page_of_turns(request: Visit, session: Session) -> "tuple[Page[Any], int]":
    """The page that was asked for, and how many branches there are, or 0 in a session of several parts."""
    turns, wanted, size = transcript.turns_of(session), number(request, "turn"), transcript.PART_TURNS
    paginator: Paginator[Any] = Paginator(range(turns.count()), TURNS_PER_PAGE)
    page = paginator.get_page(number(request, "page", 1))
    finding = wanted and "page" not in request.GET and turns.filter(id=wanted).exists()
    position = turns.filter(id__lt=wanted).count() if finding else max(page.start_index() - 1, 0)
    start = position // size * size
    nodes = transcript.outline(session, start)
    if finding:
        position = start + next((index for index, node in enumerate(nodes) if node.id == wanted), 0)
        page = paginator.get_page(position // TURNS_PER_PAGE + 1)
    page.object_list = nodes[(page.number - 1) * TURNS_PER_PAGE - start :][:TURNS_PER_PAGE]
    return page, nodes[-1].branch if nodes and paginator.count <= size else 0


def reveal(request: Visit, session_id: int) -> HttpResponseBase:
    session = load_session(request, session_id, Role.AUDITOR)
    back = pages.url("session", session.id, page=number(request, "page", 1))

    def act(reason: str) -> HttpResponse:
        record_reveal(request, session.end_user, reason, session=session.id)
        until = clock.now().timestamp() + REVEAL_MINUTES * 60
        request.session[_REVEALED_UNTIL] = {**_reveals(request), str(session.id): until}
        return redirect(back)

    return pages.ask(
        request,
        ReasonForm,
        act,
        title="Reveal content",
        trail=pages.trail_to(session),
        explanation=f"You will see what was said in this one session for {REVEAL_MINUTES} minutes. "
        "Everyone who opens this person's page will see that you looked.",
        button="Reveal",
    )


def erase(request: Visit, session_id: int) -> HttpResponseBase:
    session = load_session(request, session_id, Role.ADMINISTRATOR)

    def act(reason: str) -> HttpResponse:
        owner = session.end_user.as_owner()
        receipt = erasure.erase_session(owner, session.id, actor=request.operator.actor, reason=reason)
        return redirect(pages.url("receipt", receipt.pk))

    return pages.ask(
        request,
        partial(EraseForm, "erase"),
        act,
        title="Erase session",
        trail=pages.trail_to(session),
        explanation="Deletes this session's turns, approvals and checkpoints for good. "
        "The person's other sessions and what agents remember of them stay.",
        button="Erase for good",
        danger=True,
    )


def record_reveal(request: Visit, user: EndUser, reason: str, **what: object) -> None:
    owner, actor = user.as_owner(), request.operator.actor
    with transaction_of(owner):
        locked_user(owner)  # So that no erasure can miss this reason.
        audit.record("reveal", actor=actor, tenant=owner.tenant, subject=owner.id, reason=reason, **what)


def _reveals(request: Visit) -> dict[str, float]:
    """The sessions that this login may still read, and until when."""
    granted, now = request.session.get(_REVEALED_UNTIL, {}), clock.now().timestamp()
    return {
        session_id: until
        for session_id, until in granted.items()
        if 0 < until - now <= REVEAL_MINUTES * 60 + 1
    }
