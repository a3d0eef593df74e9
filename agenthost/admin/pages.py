"""Rendering a page, and the form that an operator fills in before an action."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from django import forms, shortcuts
from django.contrib import messages
from django.db.models import Q
from django.http import HttpResponse
from django.http.response import HttpResponseBase

from agenthost.admin import audit_entries, links, names, tickets
from agenthost.admin.access import AdminRequest
from agenthost.admin.columns import moment_text
from agenthost.admin.forms import EraseForm
from agenthost.governance.errors import Refused
from agenthost.models import Erasure

Form = TypeVar("Form", bound=forms.BaseForm)
# The audit entries that make a form stale, or a function of the form's values that gives them.
StaleAfter = Q | Callable[[dict[str, Any]], Q | None] | None


def render(
    request: AdminRequest, template: str, title: str, parent: Any = None, *, status: int = 200, **context: Any
) -> HttpResponse:
    """Renders at once, so inside the view's `across_users()`. The breadcrumbs end at `parent`."""
    names.show(parent, context)
    context.setdefault("ticket", partial(tickets.hidden_field, request))  # Called by a page with a form.
    context |= request.admin_site.each_context(request)
    context |= {"title": title, "breadcrumbs": links.breadcrumbs(parent)}
    return shortcuts.render(request, f"agenthost/admin/{template}.html", context, status=status)


def form_for(request: AdminRequest, form_class: Callable[..., Form]) -> Form:
    """Bound if it was posted. After an expiry, it begins with what had been typed."""
    form = form_class(data=request.POST if request.method == "POST" else None)
    if typed := getattr(request, "typed", None):
        for name, field in form.fields.items():
            form.initial[name] = field.widget.value_from_datadict(typed, {}, name)
    return form


def show_again(request: Any, typed: dict[str, str], why: str) -> None:
    """Have the page's form begin with these values, under the reason why it was not accepted."""
    request.typed = typed
    messages.error(request, why)


def confirm(
    request: AdminRequest,
    form_class: Callable[..., forms.Form],
    act: Callable[..., HttpResponseBase | str],
    parent: Any,
    title: str,
    text: str,
    *,
    button: str = "",
    danger: bool = False,
    stale_after: StaleAfter = None,
    shown: dict[str, Any] | None = None,
    back: str = "",
) -> HttpResponseBase:
    """Show a form, and call `act` with its values. That returns a response, or a message of success.

    `shown` comes back in the ticket, for an `act` that has to know what the operator changed.
    """
    form, status, is_stale = form_for(request, form_class), 200, False
    above = links.breadcrumbs(parent)[-1][1] if parent else shortcuts.resolve_url(f"{links.NAMESPACE}:index")
    back = back or above
    if form.is_valid():
        try:
            _refuse_if_stale(request, stale_after, form.cleaned_data)
            if not isinstance(result := act(**form.cleaned_data), str):
                result.is_result = not result.streaming  # type: ignore[attr-defined]
                return result
            messages.success(request, result)
            return shortcuts.redirect(back)
        except Refused as refusal:
            add_refusal(form, refusal)
            status, is_stale = refusal.status, refusal.code == "stale_form"
    context = {"form": form, "text": text, "button": button or title, "danger": danger, "back": back}
    context["ticket"] = tickets.hidden_field(request, shown, renew=is_stale)
    return render(request, "confirm", title, parent, status=status, **context)


def add_refusal(form: forms.Form, refusal: Refused) -> None:
    """Show it at the field that it is about, which it then calls by its label and not by the API's name."""
    if refusal.param and refusal.param in form.fields:
        form.add_error(refusal.param, refusal.about(refusal.param, str(form[refusal.param].label)).message)
    else:
        form.add_error(None, refusal.message)


def _refuse_if_stale(request: AdminRequest, stale_after: StaleAfter, values: dict[str, Any]) -> None:
    which = stale_after(values) if callable(stale_after) else stale_after
    if which and (entry := tickets.entries_since(request, which).first()):
        message = (
            "Nothing was done, because this has changed since you opened the page. The audit log says: "
            f"“{audit_entries.label(entry.action)}”, by {entry.actor}, {moment_text(entry.at)}. "
            "If you still want to, send the form again."
        )
        raise Refused(409, "stale_form", message)


def confirm_erasure(
    request: AdminRequest,
    erase: Callable[..., Erasure],
    row: Any,
    title: str,
    text: str,
    word: str = "erase",
    stale_after: StaleAfter = None,
) -> HttpResponseBase:
    """Ask for a reason and for `word`, erase, and show the receipt."""

    def act(reason: str) -> HttpResponse:
        return shortcuts.redirect(links.url(erase(actor=request.operator.actor, reason=reason)))

    form, button = partial(EraseForm, word), "Erase for good"
    return confirm(request, form, act, row, title, text, button=button, danger=True, stale_after=stale_after)
