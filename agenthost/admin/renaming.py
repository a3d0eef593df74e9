"""The page that renames an agent in every tenant."""

from collections import Counter
from typing import Any

from django import forms
from django.db.models import Q
from django.http.response import HttpResponseBase

from agenthost import tasks
from agenthost.admin import pages
from agenthost.admin.access import AdminRequest
from agenthost.admin.forms import NamesAgentsForm, ReasonForm
from agenthost.governance import renaming


class RenameForm(NamesAgentsForm, ReasonForm):
    old = forms.CharField(label="Old name")
    new = forms.CharField(label="New name")
    skip_clashes = forms.BooleanField(
        required=False,
        help_text="Leave under the old name the conversations and memories whose id or key the new one has.",
    )
    field_order = ["old", "new", "skip_clashes", "reason"]


def page(request: AdminRequest, parent: Any) -> HttpResponseBase:
    def act(old: str, new: str, **options: Any) -> str:
        results = renaming.rename(old, new, **options, actor=request.operator.actor, later=tasks.rename_later)
        if not all(progress.finished for progress in results):
            return (
                f"The agent {old} is being renamed to {new}. The audit log will say when that has finished."
            )
        left = renaming.in_words(sum((progress.left for progress in results), Counter()))
        return f"The agent {old} is now called {new}." + (
            f" Left under the old name: {left}." if left else ""
        )

    text = (
        "In every tenant, the agent's sessions, memory and pauses go on under the new name, "
        "and a tenant's list of agents follows it. "
        "Its code has to register that name too."
    )
    title = "Rename an agent"
    return pages.confirm(request, RenameForm, act, parent, title, text, button="Rename", stale_after=_renames)


def _renames(values: dict[str, Any]) -> Q:
    names = [values["old"], values["new"]]
    return Q(action="agent.rename") & (Q(details__old__in=names) | Q(details__new__in=names))
