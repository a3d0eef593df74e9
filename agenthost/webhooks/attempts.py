"""Takes deliveries that are due, sends them, and notes how that went. No connection is held meanwhile."""

import logging
import random
import time
from datetime import timedelta
from typing import Any, NamedTuple

from django.db.models import Exists, OuterRef

from agenthost.webhooks import posting, signing, targets
from sessions_app import clock, db
from sessions_app.conf import conf
from sessions_app.keyring import Tampered
from sessions_app.models import Delivery, Webhook
from sessions_app.scopes import across_users
from sessions_app.stores import webhooks

logger = logging.getLogger(__name__)
Status = Delivery.Status
# The seconds from each failure to the next attempt. They add up to about three days.
BACK_OFF = (1, 5, 15, 60, 300, 1800, *(hours * 3600 for hours in (2, 5, 10, 14, 20, 20)))


class _Attempt(NamedTuple):
    delivery: Delivery
    # Both are empty if they were altered in the database.
    url: str
    secret: str


def webhooks_with_work() -> list[int]:
    with across_users():
        due = Delivery.objects.filter(webhook=OuterRef("id"), due_at__lte=clock.now())
        return list(Webhook.objects.filter(Exists(due)).values_list("id", flat=True))


def send_due(webhook_id: int) -> None:
    """Send one webhook's deliveries, oldest first. It stops after a while, to give others a turn."""
    until = time.monotonic() + conf().webhook_seconds
    while time.monotonic() < until and (attempt := db.write_blocking(_claim, webhook_id)):
        delivery, result = attempt.delivery, _send(attempt)
        status = db.write_blocking(_note, delivery, result)
        if status != Status.DELIVERED:
            logger.warning(
                "Attempt %d to send %s to the webhook %s failed: %s. %s",
                *(delivery.attempts, delivery, delivery.webhook, result),
                "It will be tried again." if status == Status.PENDING else "That was the last.",
            )


def _claim(webhook_id: int) -> _Attempt | None:
    with across_users(write=True):
        now = clock.now()
        due = Delivery.objects.filter(webhook_id=webhook_id, due_at__lte=now).order_by("due_at")
        free = due.select_related("webhook__tenant").select_for_update(skip_locked=True, of=["self"])
        if (delivery := free.first()) is None:
            return None
        if delivery.webhook.removed_at:  # Its event was committed just after the removal.
            webhooks.cancel_pending(delivery.webhook)
            return None
        delivery.attempts, delivery.attempted_at = delivery.attempts + 1, now
        delivery.due_at = now + timedelta(seconds=2 * conf().webhook_seconds)
        delivery.save(update_fields=["attempts", "attempted_at", "due_at"])
        try:
            return _Attempt(delivery, *(webhooks.opened(delivery.webhook, one) for one in ("url", "secret")))
        except Tampered:
            return _Attempt(delivery, "", "")


def _send(attempt: _Attempt) -> str:
    if not attempt.url:
        return "webhook_altered"
    headers, body = signing.signed(attempt.delivery, attempt.secret, int(clock.estimate()))
    try:
        return str(posting.post(targets.parse(attempt.url), headers, body))
    except posting.NoAnswer as failure:
        return str(failure)


def _note(delivery: Delivery, result: str) -> str:
    with across_users(write=True):
        changes: dict[str, Any] = {"status": Status.PENDING, "result": result, "due_at": None}
        if result.startswith("2"):
            changes["status"] = Status.DELIVERED
        elif delivery.attempts > len(BACK_OFF):
            changes["status"] = Status.FAILED
        else:
            seconds = BACK_OFF[delivery.attempts - 1] * random.uniform(0.9, 1.1)
            changes["due_at"] = clock.now() + timedelta(seconds=seconds)
        # A resend, a removal or a later attempt has changed `due_at`, and then this one no longer counts.
        Delivery.objects.filter(id=delivery.id, due_at=delivery.due_at).update(**changes)
    return str(changes["status"])
