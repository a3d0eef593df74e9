"""A person's legal holds: placing one more, and releasing one."""

from functools import partial
from typing import Any

from django import forms
from django.db.models import Q
from django.http.response import HttpResponseBase

from agenthost.admin import pages
from agenthost.admin.access import AdminRequest
from agenthost.admin.columns import moment_text
from agenthost.admin.forms import ReasonForm
from agenthost.governance import holds
from sessions_app.models import EndUser


class ReleaseForm(ReasonForm):
    field_order = ["hold"]
    hold = forms.ChoiceField(
        error_messages={
            "required": "Choose the hold to release.",
            "invalid_choice": "That hold has already been released. Nothing was done.",
        }
    )

    def __init__(self, standing: list[holds.Hold], **options: Any) -> None:
        super().__init__(**options)
        field: Any = self.fields["hold"]
        field.required = len(standing) > 1
        # None is chosen for the operator, and a release may destroy evidence.
        choices = [(one.id, f"{one.reason} ({one.actor}, {moment_text(one.placed_at)})") for one in standing]
        field.choices = (
            choices if len(standing) == 1 else [("", "Choose one" if standing else "None"), *choices]
        )


def place(request: AdminRequest, user: EndUser) -> HttpResponseBase:
    def act(reason: str) -> str:
        if holds.place(user.as_owner(), actor=request.operator.actor, reason=reason):
            return "The hold is in place."
        return "A hold with this reason was already in place."

    text = (
        "While any hold lasts, nothing of this person's is erased, expired or pruned. "
        "What they delete, or send with store: false, is hidden from them and kept."
    )
    if user.held_since:
        text += " They are under a hold already. This one is added, and is released by itself."
    return pages.confirm(request, ReasonForm, act, user, "Place legal hold", text)


def release(request: AdminRequest, user: EndUser) -> HttpResponseBase:
    standing = holds.in_place(user)

    def act(hold: str, reason: str) -> str:
        if not holds.release(user.as_owner(), actor=request.operator.actor, reason=reason, hold=hold):
            return "There was no hold to release."
        return "The hold is released." + (
            " The others still keep this person's data." if standing[1:] else ""
        )

    if standing[1:]:
        text = f"This person is under {len(standing)} holds. Their data is kept until the last is released."
    elif standing:
        text = "This is their only hold. What only it has kept is destroyed, and retention applies again."
    else:
        text = "This person is under no hold."
    form = partial(ReleaseForm, standing, initial={"hold": request.GET.get("hold")})
    changed = Q(subject=user.id, action__in=(holds.PLACE, holds.RELEASE))
    return pages.confirm(request, form, act, user, "Release legal hold", text, stale_after=changed)
