"""A form that cannot be accepted is shown again with the cause, where Django would give a bare 403.

The admin checks the CSRF token itself, since the view for a failure is a setting of the whole project.
"""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.csrf import csrf_exempt
from rest_framework.authentication import CSRFCheck

from agenthost.admin import links, pages, submissions, tickets
from agenthost.runtime import gate

_EXPIRED = (
    "This page had expired, so nothing was done. That happens after logging in again in another tab, "
    "or if the browser refuses cookies. Please try again."
)
_ELSEWHERE = (
    "Nothing was done, since the form did not come from this site's own address. "
    "If it did, a proxy has to pass on the Host and X-Forwarded-Proto headers."
)


def explain(urls: Iterable[Any]) -> None:
    """Wrap each view of these routes. It has to be the outermost wrapper, for the middleware to see."""
    for url in urls:
        if hasattr(url, "url_patterns"):
            explain(url.url_patterns)
        else:
            url.callback = _explaining(url.callback)


def _explaining(view: Callable[..., Any]) -> Callable[..., Any]:
    @csrf_exempt
    @wraps(view)
    def checked(request: Any, **ids: Any) -> Any:
        if request.method != "POST" or gate.state().problem:
            return view(request, **ids)  # Which has Django's own check too.
        ticket = tickets.of(request)
        if ticket and not ticket.is_too_old and not request.user.is_authenticated:
            return submissions.without_login(request, ticket)
        # Without a ticket of their own, the values may be another site's, and must not be offered.
        own = ticket if ticket and ticket.account == str(request.user.pk) else None
        why = _csrf_failure(request)
        if tickets.FIELD in request.POST and (own is None or own.is_too_old):
            why = why or _EXPIRED
        if not why:
            return view(request, **ids)
        request.method = "GET"  # So that no view can act.
        pages.show_again(request, submissions.typed(request) if own else {}, why)
        response = view(request, **ids)
        if response.status_code == 405:  # Logging out has no page of its own.
            return redirect(f"{links.NAMESPACE}:index")
        if response.status_code == 200:
            response.status_code = 403
        return response

    return checked


def _csrf_failure(request: HttpRequest) -> str:
    check = CSRFCheck(lambda _: HttpResponse())  # Django's middleware, which returns its reason.
    check.process_request(request)
    reason = str(check.process_view(request, _csrf_failure, (), {}) or "")  # type: ignore[arg-type]
    return reason and (_ELSEWHERE if reason.startswith(("Origin", "Referer")) else _EXPIRED)
