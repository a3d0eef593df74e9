"""Each customer who has ordered gets one digest a day."""

from django.utils import timezone

import agenthost
from shop.celery import app
from shop.models import Customer


def due(day):
    return (
        Customer.objects.filter(is_active=True, orders__isnull=False)
        .exclude(digest_sent_on__gte=day)
        .distinct()
    )


@app.task
def send_digests():
    day = str(timezone.localdate())
    for customer_id in due(day).values_list("pk", flat=True):
        send_digest.delay(str(customer_id), day)


@app.task
def send_digest(customer_id, day):
    if not (customer := due(day).filter(pk=customer_id).first()):
        return
    # With the key, a task that runs twice gets the first reply, and no second turn.
    reply = agenthost.run(
        "digest", f"Sum up {day}.", user=customer.pk, conversation="digests", idempotency_key=f"digest-{day}"
    )
    unsent = Customer.objects.filter(pk=customer.pk).exclude(digest_sent_on__gte=day)
    if reply.status == "completed" and unsent.update(digest_sent_on=day):
        customer.email_user("Your digest", reply.text)
