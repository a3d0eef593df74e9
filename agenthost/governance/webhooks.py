"""Adding and removing a tenant's webhooks, and listing, resending and pruning their deliveries."""

from contextlib import suppress
from datetime import timedelta
from typing import Any

from django.db.models import QuerySet

from agenthost.governance.errors import Refused, checked_reason
from agenthost.governance.policy import locked_tenant
from agenthost.protocol.ids import new_id
from agenthost.webhooks import addresses, attempts, signing, targets
from sessions_app import audit, clock
from sessions_app.conf import conf
from sessions_app.keyring import Tampered
from sessions_app.models import Delivery, Tenant, Webhook
from sessions_app.scopes import across_users, atomic
from sessions_app.stores import webhooks

MAX_WEBHOOKS = 10


def add(tenant: Tenant, url: str, *, actor: str, reason: str = "") -> tuple[Webhook, str]:
    """Returns the webhook and its secret. This is the only time that the secret can be seen."""
    reason = checked_reason(reason, required=False)
    try:
        origin = targets.parse(url).origin
    except targets.BadUrl as error:
        raise Refused(400, "invalid_value", str(error), param="url") from None
    secret = signing.new_secret()
    with atomic():
        if locked_tenant(tenant).erasing:
            raise Refused(409, "erasure_in_progress", "This tenant is being erased.")
        if active(tenant).count() >= MAX_WEBHOOKS:
            message = f"A tenant has at most {MAX_WEBHOOKS} webhooks. Remove one first."
            raise Refused(409, "too_many_webhooks", message)
        webhook = webhooks.create(tenant, new_id("wh"), url=url, secret=secret)
        _record("webhook.add", webhook, actor, reason, origin=origin)
    return webhook, secret


def remove(webhook: Webhook, *, actor: str, reason: str = "") -> None:
    """Its deliveries stay listed until they are pruned."""
    reason = checked_reason(reason, required=False)
    with across_users(write=True):
        row = Webhook.objects.filter(id=webhook.id, removed_at=None)
        if row.update(removed_at=clock.now(), url=b"", secret=b""):
            webhooks.cancel_pending(webhook)
            _record("webhook.remove", webhook, actor, reason)


def resend(delivery: Delivery, *, actor: str, reason: str = "") -> Delivery:
    """Make it due now, under the same id, with all of its attempts ahead of it."""
    reason = checked_reason(reason, required=False)
    with across_users(write=True):
        row = deliveries(id=delivery.id)
        if not Webhook.objects.filter(id=delivery.webhook_id, removed_at=None).exists():
            raise Refused(409, "webhook_removed", "This delivery's webhook has been removed.")
        if not row.update(status=Delivery.Status.PENDING, due_at=clock.now(), attempts=0):
            raise _unknown_delivery()
        about = {"subject": delivery.end_user_id, "delivery": delivery.public_id}
        _record("webhook.resend", delivery.webhook, actor, reason, **about)
        return row.get()


def active(tenant: Tenant) -> QuerySet[Webhook]:
    return tenant.webhooks.filter(removed_at=None).order_by("id")


def find(tenant: Tenant, public_id: str) -> Webhook:
    if not (found := public_id.isprintable() and active(tenant).filter(public_id=public_id).first()):
        raise Refused(404, "not_found", "This tenant has no webhook with that id.")
    return found


def deliveries(**which: Any) -> QuerySet[Delivery]:
    """Newest first. Evaluate it inside `across_users()`."""
    with across_users():
        return Delivery.objects.filter(**which).select_related("webhook", "end_user").order_by("-id")


def find_delivery(tenant: Tenant, public_id: str) -> Delivery:
    with across_users():
        if not (found := public_id.isprintable() and deliveries(tenant=tenant, public_id=public_id).first()):
            raise _unknown_delivery()
    return found


def shown_url(webhook: Webhook, *, with_path: bool = True) -> str:
    """Without its credentials and query."""
    try:
        target = targets.parse(webhooks.opened(webhook, "url"))
    except Tampered:
        return "(altered in the database)"
    return target.origin + (target.path if with_path else "")


def has_url(webhook: Webhook, url: str) -> bool:
    """As it was added, or as it is listed."""
    with suppress(Tampered):
        return url in (shown_url(webhook), webhooks.opened(webhook, "url"))
    return False


def caution(url: str) -> str:
    """What can be said of a valid URL without looking its host up. The workers' settings may differ."""
    target = targets.parse(url)
    address = "127.0.0.1" if target.host == "localhost" else target.host
    with suppress(ValueError):  # It is a name.
        if not addresses.may_reach(target.host, address, target.port, conf().webhook_private_hosts):
            return f"{target.host} gets nothing until AGENTHOST_WEBHOOK_PRIVATE_HOSTS lists it."
    return ""


def describe(webhook: Webhook) -> dict[str, Any]:
    url = shown_url(webhook)
    return {"id": webhook.public_id, "object": "webhook", "url": url, "created_at": webhook.created_at}


def describe_delivery(row: Delivery) -> dict[str, Any]:
    return {
        "id": row.public_id,
        "object": "delivery",
        "webhook": row.webhook.public_id,
        "user": (row.end_user.user_id or None) if row.end_user else None,
        "result": row.result or None,
        **{name: getattr(row, name) for name in ("event", "object_id", "status", "attempts")},
        **{name: getattr(row, name) for name in ("created_at", "attempted_at", "due_at")},
    }


def old_deliveries() -> QuerySet[Delivery]:
    """Those that a prune deletes. Needs `across_users()`."""
    cutoff = clock.now() - timedelta(days=conf().webhook_keep_days)
    return Delivery.objects.filter(created_at__lt=cutoff, due_at=None, end_user__held_since=None)


def forget_future_times() -> None:
    """A clock that ran ahead has set these. Needs `across_users()`."""
    now = clock.now()
    furthest = now + timedelta(seconds=2 * max(attempts.BACK_OFF))
    Delivery.objects.filter(due_at__gt=furthest).update(due_at=now)


def _record(action: str, webhook: Webhook, actor: str, reason: str, **about: Any) -> None:
    tenant = webhook.tenant.name
    audit.record(action, actor=actor, tenant=tenant, reason=reason, webhook=webhook.public_id, **about)


def _unknown_delivery() -> Refused:
    return Refused(404, "not_found", "This tenant has no delivery with that id. It may have been pruned.")
