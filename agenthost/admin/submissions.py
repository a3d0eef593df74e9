"""A form acts once, however often it is sent, and each sending ends at the same page."""

import json
import time
from collections.abc import Callable
from hashlib import sha256
from typing import Any

from django.contrib import messages
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.http.response import HttpResponseBase
from django.shortcuts import redirect

from agenthost.admin import links, pages, tickets
from agenthost.admin.access import AdminRequest
from agenthost.governance import submissions
from agenthost.governance.submissions import Outcome

# In the address of an outcome, and of a form that was posted after its login had expired.
_SENT, _UNSENT = "sent", "unsent"
# How long a second sending waits for the first, before it gets a page that does.
WAIT_SECONDS = 20
_NOT_TYPED_AGAIN = ("csrfmiddlewaretoken", "confirmation")


def once(request: AdminRequest, view: Callable[[], HttpResponseBase]) -> HttpResponseBase:
    """Call the view, unless this request repeats a form or asks for its outcome."""
    account = str(request.user.pk)
    if request.method == "GET" and _SENT in request.GET:
        outcome = submissions.outcome_of(_secret(request, account, _SENT, request.GET[_SENT]))
        return _show(request, outcome or submissions.FORGOTTEN)
    unsent = _UNSENT in request.GET and _secret(request, account, _UNSENT, request.GET[_UNSENT])
    if request.method == "GET" and unsent and (kept := submissions.outcome_of(unsent)):
        why = "Your login had expired, so nothing was done. Check the form, and send it again."
        pages.show_again(request, kept.get("typed", {}), why)
    if request.method != "POST" or tickets.FIELD not in request.POST:
        return view()
    secret = _secret(request, account, _SENT, _name(request))
    if outcome := _claim_or_wait(secret):
        return _lead_to(request, outcome)
    try:
        response = view()
        outcome = _outcome(request, response)
        # Now, since a browser drops the first of two clicks, and Django may then skip its middleware.
        if request.session.modified:
            request.session.save()
    finally:
        if outcome:
            submissions.finish(secret, outcome)
        else:
            submissions.release(secret)
    if outcome and unsent:  # Or the browser's Back would lead to "nothing was done".
        submissions.release(unsent)
    return _lead_to(request, outcome) if outcome else response


def without_login(request: HttpRequest, ticket: tickets.Ticket) -> HttpResponse:
    """After logging in, the ticket's account finds this form filled in, or what came of it."""
    name = _name(request)
    state = _SENT if submissions.outcome_of(_secret(request, ticket.account, _SENT, name)) else _UNSENT
    if state == _UNSENT:
        submissions.claim(secret := _secret(request, ticket.account, state, name))
        submissions.finish(secret, {"typed": typed(request)})
    messages.warning(request, "Your login has expired. Log in to go on with what you typed.")
    return redirect_to_login(_address(request, state), f"{links.NAMESPACE}:login")


def typed(request: HttpRequest) -> dict[str, str]:
    """What may be put into a form again."""
    values = {name: request.POST.get(name, "") for name in request.POST if name not in _NOT_TYPED_AGAIN}
    return {name: value for name, value in values.items() if "password" not in name}


def _claim_or_wait(secret: str) -> Outcome | None:
    """None if this sending is the one to act."""
    deadline = time.monotonic() + WAIT_SECONDS
    while not submissions.claim(secret):
        outcome = submissions.outcome_of(secret)
        if outcome and (outcome != submissions.RUNNING or time.monotonic() >= deadline):
            return outcome
        time.sleep(0.05)
    return None


def _outcome(request: HttpRequest, response: Any) -> Outcome | None:
    """None for a form that was refused, and for a download, which is made and audited each time."""
    if isinstance(response, HttpResponseRedirect):
        said = [(message.level, str(message)) for message in messages.get_messages(request)]
        return {"kind": "redirect", "to": response.url, "messages": said}
    return {"kind": "page", "html": response.text} if getattr(response, "is_result", False) else None


def _lead_to(request: HttpRequest, outcome: Outcome) -> HttpResponse:
    if outcome["kind"] != "redirect":
        return redirect(_address(request, _SENT))
    list(messages.get_messages(request))  # Drops those that the first sending may have left.
    for level, text in outcome["messages"]:
        messages.add_message(request, level, text)
    return HttpResponseRedirect(outcome["to"])


def _show(request: AdminRequest, outcome: Outcome) -> HttpResponse:
    match outcome["kind"]:
        case "redirect":
            return _lead_to(request, outcome)
        case "page":
            return HttpResponse(outcome["html"])
        case "running":
            text = "The form was sent, and is being carried out. This page will show the result."
            response = pages.render(request, "notice", "Still at work", text=text)
            response["refresh"] = "2"
            return response
    text = (
        f"What came of a form is kept for {submissions.OUTCOME_MINUTES} minutes, for the one who sent it. "
        "Nothing was done again. The audit log says what was done."
    )
    return pages.render(request, "notice", "No longer shown", status=410, text=text)


def _name(request: HttpRequest) -> str:
    """The same for the same page and values. Other values from the same page are another sending."""
    fields = sorted(pair for pair in request.POST.lists() if pair[0] != "csrfmiddlewaretoken")
    # The ticket's nonce keeps it from being guessed. A key would change it when the secret is rotated.
    return sha256(json.dumps(fields).encode()).hexdigest()[:32]


def _secret(request: HttpRequest, account: str, state: str, name: str) -> str:
    return json.dumps([account, request.path, state, name])


def _address(request: HttpRequest, state: str) -> str:
    query = request.GET.copy()
    query[state] = _name(request)
    return f"{request.get_full_path().partition('?')[0]}?{query.urlencode()}"
