"""Adding a webhook, and doing a worker's part by hand."""

from contextlib import contextmanager

from agenthost import tasks
from agenthost.governance import policy, webhooks
from agenthost.server.deliveries import SendWebhooks
from agenthost.webhooks import attempts
from sessions_app import clock
from sessions_app.models import Delivery
from sessions_app.scopes import atomic
from sessions_app.stores import owners
from sessions_app.stores.webhooks import emit
from tests.support.database import change


def add(url, tenant="default"):
    return webhooks.add(policy.create_tenant(tenant, actor="test"), url, actor="test")


def happen(object_id="resp_1", tenant="default", user="alice"):
    with atomic():
        emit(owners.find_or_create(tenant, user).as_owner(), "response.completed", object_id)


def send():
    for webhook_id in attempts.webhooks_with_work():
        tasks.deliver.apply([webhook_id])


def skip_the_wait():
    change(Delivery, {"due_at": clock.now()}, status="pending")


@contextmanager
def worker():
    step = SendWebhooks(None)
    step.start(None)
    try:
        yield step
    finally:
        step.stop(None)
