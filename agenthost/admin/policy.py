"""The form of a tenant's policy. It saves only what the operator changed, so an old page undoes nothing."""

from functools import partial
from typing import Any

from django import forms
from django.db.models import Q
from django.http.response import HttpResponseBase

from agenthost.admin import pages, tickets
from agenthost.admin.access import AdminRequest
from agenthost.admin.forms import NamesAgentsForm
from agenthost.governance import agent_names, policy
from agenthost.governance.errors import MAX_REASON, Refused
from sessions_app.models import Tenant

_LISTS = ("agents", "suspended_agents")


class _AgentNames(forms.CharField):
    def prepare_value(self, value: Any) -> Any:
        return ", ".join(value) if isinstance(value, list) else value

    def clean(self, value: Any) -> list[str]:
        return sorted(set(super().clean(value).replace(",", " ").split()))


class _PolicyFields(forms.ModelForm):  # type: ignore[type-arg]
    agents = _AgentNames(required=False, help_text="The only agents that it may use, with commas between.")
    suspended_agents = _AgentNames(
        required=False, help_text="Agents that take no new turns, by name, with commas between."
    )
    reason = forms.CharField(
        max_length=MAX_REASON,
        required=False,
        help_text="Needed to suspend the tenant or an agent. Goes into the audit log under your name.",
    )

    class Meta:
        model = Tenant
        fields = [*policy.FIELDS, "unstored", *_LISTS, "suspended"]


class PolicyForm(NamesAgentsForm, _PolicyFields):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.fields["unstored"].required = False

    def clean_agents(self) -> list[str] | None:
        # A list that allows no agent is shown empty too, and saving another field must not lift it.
        return self.cleaned_data["agents"] or ([] if self.instance.agents == [] else None)

    def clean_unstored(self) -> str:
        return str(self.cleaned_data["unstored"] or self.instance.unstored)


def page(request: AdminRequest, tenant: Tenant) -> HttpResponseBase:
    ticket, current = tickets.of(request), policy.describe(tenant)
    shown = current | (ticket.shown if ticket else {})

    def act(reason: str, not_deployed: bool, **values: Any) -> str:
        added = {name: set(values[name] or ()) - set(shown[name] or ()) for name in _LISTS}
        for name in () if not_deployed else _LISTS:
            agent_names.refuse_unknown(tenant, added[name], name)
        if not reason and (added["suspended_agents"] or values["suspended"] > shown["suspended"]):
            raise Refused(400, "missing_reason", "Give a reason for the suspension.", param="reason")
        _refuse_conflicts(request, tenant, shown, values)
        changed = policy.change(tenant, values, shown=shown, actor=request.operator.actor, reason=reason)
        kept = "" if shown == current else " The changes made since you opened the page are kept."
        return ("The policy is saved." if changed else "Nothing was changed.") + kept

    form = partial(PolicyForm, instance=Tenant(**shown))
    text = "An empty field means no limit. Changes apply from the next request, on every instance."
    return pages.confirm(request, form, act, tenant, "Policy", text, button="Save policy", shown=shown)


def _refuse_conflicts(
    request: AdminRequest, tenant: Tenant, shown: dict[str, Any], values: dict[str, Any]
) -> None:
    """Where the operator has changed a value that someone else has also changed since."""
    edited = {name for name in values if values[name] not in (shown[name], getattr(tenant, name))}
    lifted = set(shown["suspended_agents"]) - set(values["suspended_agents"])
    conflicts = {}
    since = tickets.entries_since(
        request, Q(tenant=tenant.name, action__in=["policy.change", "agent.rename"])
    )
    for entry in since.reverse():
        # A rename rewrites the list of agents.
        for name, (old, new) in entry.details.get("changes", {"agents": (None, None)}).items():
            if name in edited and (name != "suspended_agents" or lifted & (set(new) - set(old))):
                label = str(Tenant._meta.get_field(name).verbose_name).capitalize()  # type: ignore[union-attr]
                conflicts[name] = f"{entry.actor} has set “{label}” to {_in_words(getattr(tenant, name))}"
    if conflicts:
        message = (
            f"Nothing was saved. Since you opened this page, {', and '.join(conflicts.values())}. "
            "To replace that with what you typed, save again."
        )
        raise Refused(409, "stale_form", message)


def _in_words(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, list):
        return ", ".join(value) or "none"
    return "no limit" if value is None else str(value)
