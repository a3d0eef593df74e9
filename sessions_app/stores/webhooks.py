"""Writes what is owed to a tenant's webhooks, in the transaction of the event. Workers send it."""

import secrets

from sessions_app import clock
from sessions_app.models import Delivery, Webhook
from sessions_app.scopes import Owner, across_users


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
