"""What the pages share: rendering, lists that never count, and the page that asks before an action."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic

from django import forms, shortcuts
from django.db.models import QuerySet
from django.http import HttpResponse
from django.http.response import HttpResponseBase
from django.urls import reverse

from agenthost.admin.access import Row, Visit, number
from agenthost.governance.errors import Refused
from sessions_app.models import EndUser, Session, Tenant

NAMESPACE = "agenthost"
PAGE_SIZE = 50
COUNT_CAP = 1000

Trail = Sequence[tuple[str, str]]


def url(name: str, *args: object, **query: object) -> str:
    return reverse(f"{NAMESPACE}:{name}", args=args, query=query)


def turn_url(session_id: int, turn_id: int) -> str:
    """The page of a transcript that has this turn, scrolled to it."""
    return f"{url('session', session_id, turn=turn_id)}#turn-{turn_id}"


def render(
    request: Visit, template: str, title: str, trail: Trail = (), *, status: int = 200, **context: Any
) -> HttpResponse:
    """Renders at once, so that a view inside `across_users()` evaluates its querysets there."""
    from agenthost.admin.site import site  # It imports every view.

    context = {**site.each_context(request), "title": title, "trail": trail, **context}
    return shortcuts.render(request, f"agenthost/admin/{template}.html", context, status=status)


def trail_to(row: Tenant | EndUser | Session | None) -> Trail:
    """The breadcrumbs from a tenant down to this row."""
    match row:
        case Tenant():
            return [(row.name, url("tenant", row.id))]
        case EndUser():
            return [*trail_to(row.tenant), (str(row), url("user", row.id))]
        case Session():
            return [*trail_to(row.end_user), (row.key, url("session", row.id))]
    return []


@dataclass(frozen=True)
class Page(Generic[Row]):
    rows: list[Row]
    previous: int | None
    next: int | None


def page_of(request: Visit, rows: QuerySet[Row], size: int = PAGE_SIZE) -> Page[Row]:
    """The page that `?page=` names. One row more tells whether another follows, so nothing is counted."""
    current = max(number(request, "page", 1), 1)
    found = list(rows[(current - 1) * size : current * size + 1])
    return Page(found[:size], current - 1 or None, current + 1 if len(found) > size else None)


def capped_count(rows: QuerySet[Any]) -> str:
    count = rows.order_by().values("pk")[: COUNT_CAP + 1].count()
    return f"{COUNT_CAP:,}+" if count > COUNT_CAP else f"{count:,}"


def ask(
    request: Visit,
    form_class: Callable[..., forms.Form],
    act: Callable[..., HttpResponseBase],
    *,
    title: str,
    trail: Trail,
    explanation: str,
    button: str,
    danger: bool = False,
) -> HttpResponseBase:
    """Show a form, and call `act` with its values. If the action is refused, the form says why."""
    form, status = form_class(data=request.POST if request.method == "POST" else None), 200
    if form.is_valid():
        try:
            return act(**form.cleaned_data)
        except Refused as refusal:
            form.add_error(None, str(refusal))
            status = refusal.status
    about = {"explanation": explanation, "button": button, "danger": danger}
    back = trail[-1][1] if trail else url("index")
    return render(request, "ask", title, trail, status=status, form=form, back=back, **about)
