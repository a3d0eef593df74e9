"""A restore sends nothing to a webhook that was removed."""

from agenthost.governance import webhooks
from sessions_app.models import Delivery
from tests.durability.ledger.tables import back_up
from tests.governance.people import tenant
from tests.support.database import rows
from tests.support.webhooks import Receiver
from tests.webhooks.sending import add, happen, send, worker


def test_a_removed_webhook_stays_removed_and_a_lost_one_is_named(settings, restore, reconcile):
    settings.AGENTHOST_WEBHOOK_PRIVATE_HOSTS = ("127.0.0.1",)
    with Receiver() as receiver:
        removed, _ = add(receiver.url)
        happen()
        backup = back_up()
        webhooks.remove(removed, actor="test")
        lost, _ = add(receiver.url)

        restore(backup)
        with worker() as step:
            step._round()
        assert f"If you still want the webhook {lost} at http://127.0.0.1" in reconcile()
        send()

        assert receiver.connections == 0
    assert not webhooks.active(tenant())
    assert [row.status for row in rows(Delivery)] == ["cancelled"]
