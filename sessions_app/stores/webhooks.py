"""A tenant's webhooks, and what is owed to them. That is written with its event, and workers send it."""

import secrets

from sessions_app import clock, keyring
from sessions_app.models import Delivery, Tenant, Webhook
from sessions_app.scopes import Owner, across_users


def create(tenant: Tenant, public_id: str, *, url: str, secret: str) -> Webhook:
    webhook, keys = Webhook(tenant=tenant, public_id=public_id), keyring.load()
    webhook.url = keyring.encrypt(keys, _place(webhook, "url"), url.encode())
    webhook.secret = keyring.encrypt(keys, _place(webhook, "secret"), secret.encode())
    webhook.save()
    return webhook


def opened(webhook: Webhook, field: str) -> str:
    """Its `url` or `secret`. Raises Tampered if that was altered, or the row moved to another tenant."""
    return keyring.decrypt(_place(webhook, field), bytes(getattr(webhook, field))).decode()


def cancel_pending(webhook: Webhook) -> None:
    """Needs `across_users()`. A wait for a locked row could deadlock, so that is left to its next attempt."""
    pending = Delivery.objects.filter(webhook=webhook, due_at__isnull=False)
    free = pending.select_for_update(skip_locked=True).values("id")
    Delivery.objects.filter(id__in=free).update(status=Delivery.Status.CANCELLED, due_at=None)


def emit(owner: Owner, event: str, object_id: str) -> None:
    """Call it inside the event's transaction, before its audit entry."""
    _write(owner.tenant_id, owner.id, event, object_id)


def emit_for_tenant(tenant_id: int, event: str, object_id: str) -> None:
    """The same, for an event that has to outlive its user."""
    with across_users(write=True):
        _write(tenant_id, None, event, object_id)


def _write(tenant_id: int, end_user_id: int | None, event: str, object_id: str) -> None:
    for webhook_id in Webhook.objects.filter(tenant_id=tenant_id, removed_at=None).values_list(
        "id", flat=True
    ):
        Delivery(
            end_user_id=end_user_id,
            tenant_id=tenant_id,
            webhook_id=webhook_id,
            public_id=f"evt_{secrets.token_hex(16)}",
            event=event,
            object_id=object_id,
            due_at=clock.now(),
        ).save()


def _place(webhook: Webhook, field: str) -> keyring.Place:
    return "webhook", webhook.tenant.name, webhook.public_id, field
