"""Rendering a page, and the form that an operator fills in before an action."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django import forms, shortcuts
from django.contrib import messages
from django.http import HttpResponse
from django.http.response import HttpResponseBase

from agenthost.admin import links, names
from agenthost.admin.access import AdminRequest
from agenthost.admin.forms import EraseForm
from agenthost.governance.errors import Refused
from agenthost.models import Erasure


def render(
    request: AdminRequest, template: str, title: str, parent: Any = None, *, status: int = 200, **context: Any
) -> HttpResponse:
    """Renders at once, so inside the view's `across_users()`. The breadcrumbs end at `parent`."""
    names.show(parent, context)
    context |= request.admin_site.each_context(request)
    context |= {"title": title, "breadcrumbs": links.breadcrumbs(parent)}
    return shortcuts.render(request, f"agenthost/admin/{template}.html", context, status=status)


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
) -> HttpResponseBase:
    """Show a form, and call `act` with its values. That returns a response, or a message of success."""
    form, status = form_class(data=request.POST if request.method == "POST" else None), 200
    back = links.breadcrumbs(parent)[-1][1] if parent else shortcuts.resolve_url(f"{links.NAMESPACE}:index")
    if form.is_valid():
        try:
            if not isinstance(result := act(**form.cleaned_data), str):
                return result
            messages.success(request, result)
            return shortcuts.redirect(back)
        except Refused as refusal:
            form.add_error(None, str(refusal))
            status = refusal.status
    context = {"form": form, "text": text, "button": button or title, "danger": danger, "back": back}
    return render(request, "confirm", title, parent, status=status, **context)


def confirm_erasure(
    request: AdminRequest, erase: Callable[..., Erasure], row: Any, title: str, text: str, word: str = "erase"
) -> HttpResponseBase:
    """Ask for a reason and for `word`, erase, and show the receipt."""

    def act(reason: str) -> HttpResponse:
        return shortcuts.redirect(links.url(erase(actor=request.operator.actor, reason=reason)))

    form = partial(EraseForm, word)
    return confirm(request, form, act, row, title, text, button="Erase for good", danger=True)
