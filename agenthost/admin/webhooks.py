"""Webhooks, and their deliveries. A webhook is added under its tenant."""

from typing import Any

from django import forms
from django.contrib.admin import display
from django.db.models import Q, QuerySet
from django.http import HttpResponse
from django.http.response import HttpResponseBase
from django.utils.html import format_html

from agenthost.admin import links, pages
from agenthost.admin.access import AdminRequest, Role
from agenthost.admin.base import ScopedAdmin
from agenthost.admin.columns import badge, column, link, moment
from agenthost.admin.filters import TenantFilter, choice_filter
from agenthost.admin.theme import ThemedForm, action
from agenthost.governance import webhooks
from sessions_app.models import Delivery, Tenant, Webhook

_STATES = {
    "pending": ("Pending", Q(due_at__isnull=False)),
    "failed": ("Failed", Q(status=Delivery.Status.FAILED)),
}


class WebhookForm(ThemedForm):
    url = forms.CharField(
        label="URL",
        widget=forms.TextInput({"autofocus": True, "autocomplete": "off", "placeholder": "https://"}),
        help_text="A user name and password in it are sent as Basic authentication.",
    )


def add(request: AdminRequest, tenant: Tenant) -> HttpResponseBase:
    def act(url: str) -> HttpResponse:
        _, secret = webhooks.add(tenant, url, actor=request.operator.actor)
        text = f"Your receiver verifies each event's signature with it. {webhooks.caution(url)}"
        return pages.render(request, "secret", "New webhook", tenant, secret=secret, text=text)

    text = "Each of this tenant's events will be posted there. An event holds ids, and no content."
    return pages.confirm(request, WebhookForm, act, tenant, "New webhook", text, button="Add webhook")


class _AdminWithButton(ScopedAdmin):
    def prepare_rows(self, request: AdminRequest, rows: list[Any]) -> None:
        for row in rows:
            row.may_act = request.operator.may(Role.ADMINISTRATOR, row.tenant_id)


def _button(row: Any, view: str) -> str:
    return format_html('<a href="{}">{}</a>', links.url(row, view), view.capitalize()) if row.may_act else ""


class WebhookAdmin(_AdminWithButton):
    title, url_prefix, icon = "Webhooks", "webhooks", "webhook"
    intro = "Each gets all of its tenant's events. An administrator adds one on the tenant's page."
    empty = ("No webhooks", "Add one on a tenant's page, or with:", "agenthost webhooks add --url URL")
    list_display = ["address", "webhook", "tenant_name", "created", "button"]
    list_select_related = ["tenant"]
    list_filter = [TenantFilter]
    search_fields, search_help_text = ["public_id"], "Webhook id"
    ordering, sortable_by = ["-id"], ["created"]
    actions_detail = ["remove"]

    # Some services put a token into the path.
    address = column("URL", lambda row: _two_lines(webhooks.shown_url(row, with_path=row.may_act), ""))
    webhook = column("Deliveries", lambda row: link(row, links.url(Delivery, q=row.public_id)))
    tenant_name = column("Tenant", lambda row: link(row.tenant))
    created = column("Created", lambda row: moment(row.created_at), "id")
    button = column("", lambda row: _button(row, "remove"))

    def get_queryset(self, request: AdminRequest) -> QuerySet[Any]:
        return super().get_queryset(request).filter(removed_at=None)

    @action()
    def remove(self, request: AdminRequest, object_id: str) -> HttpResponseBase:
        webhook = self.load(request, object_id, Role.ADMINISTRATOR)

        def act() -> str:
            webhooks.remove(webhook, actor=request.operator.actor)
            return f"The webhook {webhook} is removed."

        text = f"{webhooks.shown_url(webhook)} will get no more events, not even those that are pending."
        return pages.confirm(request, ThemedForm, act, self, "Remove webhook", text, danger=True)


class DeliveryAdmin(_AdminWithButton):
    title, url_prefix, icon = "Deliveries", "deliveries", "outbox"
    intro = "Each event that is owed to a webhook, or was sent. One that fails is tried again for three days."
    empty = ("No deliveries", "Once a tenant has a webhook, its events are listed here.")
    list_display = ["what", "receiver", "state", "last_attempt", "created", "button"]
    list_select_related = ["webhook__tenant"]
    list_filter = [TenantFilter, choice_filter("state", "State", _STATES, rare=True)]
    search_fields, search_help_text = ["public_id", "object_id"], "Event, object or webhook id"
    ordering, sortable_by = ["-id"], ["created"]
    actions_detail = ["resend"]

    created = column("Created", lambda row: moment(row.created_at), "id")
    button = column("", lambda row: "" if row.webhook.removed_at else _button(row, "resend"))
    what = column("Event", lambda row: _two_lines(row.event, row.object_id, title=row.public_id))

    def receiver(self, row: Delivery) -> str:
        where = "Removed" if row.webhook.removed_at else webhooks.shown_url(row.webhook, with_path=False)
        return _two_lines(where, row.webhook.tenant, title=row.webhook.public_id)

    @display(description="State, next attempt")
    def state(self, row: Delivery) -> str:
        return _two_lines(badge(row.status), moment(row.due_at) if row.due_at else "")

    def last_attempt(self, row: Delivery) -> str:
        result = f"HTTP {row.result}" if row.result.isdigit() else row.result.replace("_", " ")
        return _two_lines(result or "—", f"Attempt {row.attempts}" if row.attempts else "")

    def search_condition(self, term: str) -> Q:
        if webhook := term.isprintable() and Webhook.objects.filter(public_id=term).first():
            return Q(webhook=webhook)
        return super().search_condition(term)

    @action()
    def resend(self, request: AdminRequest, object_id: str) -> HttpResponseBase:
        delivery = self.load(request, object_id, Role.ADMINISTRATOR)

        def act() -> str:
            webhooks.resend(delivery, actor=request.operator.actor)
            return f"A worker will send {delivery} again."

        text = f"The event {delivery.event} of {delivery.object_id} will be sent again, as {delivery}."
        resent = Q(action="webhook.resend", details__delivery=delivery.public_id)
        return pages.confirm(request, ThemedForm, act, self, "Resend", text, stale_after=resent)


def _two_lines(first: object, second: object, title: str = "") -> str:
    lines = '<div class="ah-two-lines" title="{}"><div>{}</div><div class="ah-muted">{}</div></div>'
    return format_html(lines, title, first, second)
