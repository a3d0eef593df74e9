"""The prices from which the usage page works out costs."""

from functools import partial
from typing import Any

from django import forms
from django.contrib import messages
from django.db.models import Q
from django.http import HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import redirect

from agenthost.admin import links, pages
from agenthost.admin.access import AdminRequest, Role, chosen_tenant
from agenthost.admin.base import ScopedAdmin
from agenthost.admin.columns import column, link
from agenthost.admin.filters import TenantFilter
from agenthost.admin.forms import NamesAgentsForm
from agenthost.admin.theme import PRIMARY, ThemedForm, action
from agenthost.governance import agent_names, prices
from agenthost.governance.errors import MAX_REASON, Refused
from sessions_app.models import DEFAULT_TENANT, Price, Tenant
from sessions_app.stores.usage import today


class RemovalForm(ThemedForm):
    reason = forms.CharField(max_length=MAX_REASON, required=False, help_text="Goes into the audit log.")


class PriceForm(NamesAgentsForm, RemovalForm):
    tenant = forms.CharField()
    agent = forms.CharField()
    input = forms.CharField(label="Input price", help_text="For a million input tokens, such as 2.50.")
    output = forms.CharField(label="Output price", help_text="For a million output tokens.")
    since = forms.CharField(label="First day", help_text="A UTC day. An earlier one changes past costs.")
    field_order = ["tenant", "agent", "input", "output", "since", "reason"]


class PriceAdmin(ScopedAdmin):
    title, url_prefix, icon = "Prices", "prices", "sell"
    intro = "For a million tokens. Each holds from its first day until the agent's next price."
    empty = (
        "No prices",
        "With a price, the usage page shows what an agent's tokens cost.",
        "agenthost prices set AGENT --input 2.50 --output 10",
    )
    list_display = ["agent_name", "tenant_name", "first_day", "input_count", "output_count", "removal"]
    list_select_related = ["tenant"]
    list_filter = [TenantFilter]
    ordering, sortable_by = ["tenant_id", "agent", "since"], ()
    actions_list, actions_detail = ["set_price"], ["remove"]

    agent_name = column("Agent", lambda row: row.agent)
    tenant_name = column("Tenant", lambda row: link(row.tenant))
    first_day = column("First day", lambda row: str(row.since))
    input_count = column("Input", lambda row: prices.plain(row.input))
    output_count = column("Output", lambda row: prices.plain(row.output))
    removal = column("", lambda row: link("Remove", links.url(row, "remove")) if row.may_remove else "")

    def prepare_rows(self, request: AdminRequest, rows: list[Any]) -> None:
        for row in rows:
            row.may_remove = request.operator.may(Role.ADMINISTRATOR, row.tenant_id)

    def has_set_permission(self, request: AdminRequest) -> bool:
        tenant, operator = chosen_tenant(request), request.operator
        return any(
            operator.may(Role.ADMINISTRATOR, one) for one in ([tenant.id] if tenant else operator.ranks)
        )

    @action(description="Set a price", url_path="set", permissions=["set"], variant=PRIMARY)
    def set_price(self, request: AdminRequest) -> HttpResponseBase:
        operator = request.operator

        def act(tenant: str, not_deployed: bool, **values: Any) -> HttpResponse:
            row = Tenant.objects.filter(name=tenant).first()
            if row is None or not operator.may(Role.ADMINISTRATOR, row.id):
                raise Refused(
                    404, "not_found", f"You administer no tenant called “{tenant}”.", param="tenant"
                )
            if not (not_deployed or Price.objects.filter(tenant=row, agent=values["agent"]).exists()):
                agent_names.refuse_unknown(row, [values["agent"]])
            price = prices.set_price(row, **values, actor=operator.actor)
            messages.success(request, f"The price of {price} is saved.")
            return redirect(links.url(Price, tenant=row.id))

        def changes(values: dict[str, Any]) -> Q | None:
            is_theirs = operator.may_by_name(Role.ADMINISTRATOR, values["tenant"])
            return _changes(values["tenant"], values["agent"]) if is_theirs else None

        usual = DEFAULT_TENANT if operator.sees_all else min(operator.tenants)
        form = partial(PriceForm, initial={"tenant": chosen_tenant(request) or usual, "since": str(today())})
        text = "It holds from its first day until the agent's next price. Earlier days keep their cost."
        return pages.confirm(
            request, form, act, self, "Set a price", text, button="Save price", stale_after=changes
        )

    @action()
    def remove(self, request: AdminRequest, object_id: str) -> HttpResponseBase:
        price = self.load(request, object_id, Role.ADMINISTRATOR)

        def act(reason: str) -> str:
            prices.remove(price.tenant, price.agent, price.since, actor=request.operator.actor, reason=reason)
            return f"The price of {price} is removed."

        text = (
            f"Removes the price of {price}: {prices.plain(price.input)} for input and "
            f"{prices.plain(price.output)} for output. "
            "Its days, past ones too, get the price before it, or none."
        )
        stale = _changes(price.tenant.name, price.agent) & Q(details__since=price.since.isoformat())
        return pages.confirm(
            request, RemovalForm, act, self, "Remove price", text, danger=True, stale_after=stale
        )


def _changes(tenant: str, agent: str) -> Q:
    return Q(tenant=tenant, action__in=["price.set", "price.remove"], details__agent=agent)
