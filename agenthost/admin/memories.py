"""What agents remember of a person, after a reveal."""

from django.contrib.admin.views.main import PAGE_VAR
from django.http import HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import redirect

from agenthost.admin import altered, contents, links, pages, sessions
from agenthost.admin.access import AdminRequest, query_number
from agenthost.admin.forms import ReasonForm
from agenthost.admin.paging import CappedPaginator
from sessions_app.models import EndUser, Memory
from sessions_app.scopes import Owner, across_users
from sessions_app.stores import memory


def page(request: AdminRequest, user: EndUser) -> HttpResponseBase:
    key = f"memory-{user.uid}"
    if request.method != "POST" and sessions.is_revealed(request, key):
        return _revealed(request, user)

    def act(reason: str) -> HttpResponse:
        sessions.record_reveal(request, user, reason, memory=True)
        sessions.keep_revealed(request, key)
        return redirect(links.url(user, "memory"))

    text = (
        f"You will see what agents remember of this person for {sessions.REVEAL_MINUTES} minutes. "
        "Everyone who opens this person's page will see that you looked."
    )
    return pages.confirm(request, ReasonForm, act, user, "Reveal memory", text, button="Reveal")


def _revealed(request: AdminRequest, user: EndUser) -> HttpResponse:
    current = query_number(request, PAGE_VAR, 1)
    with across_users():
        rows = Memory.objects.filter(end_user=user).order_by("agent", "-id")
        shown = CappedPaginator(rows, current).page(current)
        values = [(row, *_key_and_value(user.as_owner(), row)) for row in shown]
    return pages.render(request, "memory", "Memory", user, page=shown, rows=values)


def _key_and_value(owner: Owner, row: Memory) -> list[str]:
    with altered.tolerating(owner):
        return [contents.pretty(part) for part in memory.opened(owner, row)]
    return [altered.NOTE, ""]
