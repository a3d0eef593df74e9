"""At least once, whatever the receiver and the worker do."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import openai
import pytest

from agenthost.governance import holds, webhooks
from agenthost.server import deliveries
from agenthost.webhooks import attempts, posting
from sessions_app import clock
from sessions_app.models import Delivery, Webhook
from tests.governance.people import BY, command, owner_of
from tests.support.database import change, prune_now, rows
from tests.support.servers import wait_until
from tests.support.webhooks import Receiver
from tests.webhooks.sending import add, happen, send, skip_the_wait, worker


@pytest.fixture
def one_at_a_time(monkeypatch):
    """So that no retry comes due by itself on a slow machine."""
    monkeypatch.setattr(attempts, "BACK_OFF", (1000, 5000))


def test_a_failure_is_tried_ever_later_then_given_up_and_can_be_resent(receiver, one_at_a_time):
    receiver.status, waits = 500, []
    add(receiver.url), happen()
    for _ in range(3):
        send(), send()
        [row] = rows(Delivery)
        waits.append(row.due_at and (row.due_at - row.attempted_at).total_seconds())
        skip_the_wait()

    assert waits == [pytest.approx(1000, rel=0.15), pytest.approx(5000, rel=0.15), None]
    assert (row.status, row.attempts, row.result) == ("failed", 3, "500")
    receiver.status = 204
    command("webhooks", "resend", row.public_id)
    send()
    assert [row.status for row in rows(Delivery)] == ["delivered"]
    assert [request.body for request in receiver.requests] == [receiver.requests[0].body] * 4


def test_an_old_event_is_signed_with_the_time_of_its_attempt(receiver):
    _, secret = add(receiver.url)
    happen()
    change(Delivery, {"created_at": clock.now() - timedelta(days=1)})
    send()

    [request] = receiver.requests
    assert openai.OpenAI(api_key="unused").webhooks.unwrap(request.body, request.headers, secret=secret)


def test_an_attempt_that_dies_is_made_again(receiver, monkeypatch):
    add(receiver.url), happen()
    with monkeypatch.context() as patched:
        patched.setattr(posting, "post", lambda *_: 1 / 0)
        send()
    skip_the_wait(), send()

    assert [(row.status, row.attempts) for row in rows(Delivery)] == [("delivered", 2)]


def test_workers_that_race_send_each_event_once(receiver):
    webhook, _ = add(receiver.url)
    for number in range(20):
        happen(f"resp_{number}")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(attempts.send_due, [webhook.id] * 4))
    send()

    assert len(receiver.events) == len(set(receiver.events)) == 20


def test_a_removal_during_an_attempt_stands(receiver):
    webhook, _ = add(receiver.url)
    happen(), happen()
    receiver.status = receiver.stall
    with ThreadPoolExecutor(1) as pool:
        pool.submit(attempts.send_due, webhook.id)
        receiver.wait_for(1)
        webhooks.remove(webhook, actor="test")
        receiver.closed.set()
    happen()

    assert [(row.status, row.due_at) for row in rows(Delivery)] == [("cancelled", None)] * 2
    assert len(receiver.requests) == 1


def test_a_receiver_that_hangs_takes_only_its_share_of_a_worker(receiver, settings, monkeypatch):
    settings.AGENTHOST_WEBHOOK_SECONDS = 600
    monkeypatch.setattr(deliveries, "POLL_SECONDS", 0.01)
    with worker(), Receiver() as hanging:
        hanging.status = hanging.stall
        webhook, _ = add(hanging.url, "acme")
        add(receiver.url)
        for _ in range(10):
            happen(tenant="acme")
        hanging.wait_for(deliveries.THREADS_FOR_EACH)
        for count in (1, 2, 3):
            happen()
            receiver.wait_for(count)

        assert len(hanging.requests) == deliveries.THREADS_FOR_EACH
        webhooks.remove(webhook, actor="test")


def test_a_url_that_was_swapped_in_the_database_is_not_used(receiver, one_at_a_time):
    ours, theirs = add(receiver.url)[0], add(receiver.url, "acme")[0]
    Webhook.objects.filter(id=ours.id).update(url=theirs.url)
    happen(), send()

    assert ([row.result for row in rows(Delivery)], receiver.connections) == (["webhook_altered"], 0)
    assert "altered" in command("webhooks", "list")


def test_a_prune_takes_old_deliveries_but_not_those_that_are_owed_or_held(receiver):
    add(receiver.url)
    happen("old"), happen("new"), happen("held", user="bob"), happen("erased"), send(), happen("owed")
    holds.place(owner_of("bob"), **BY)
    change(Delivery, {"end_user": None}, object_id="erased")
    long_ago = {"created_at": clock.now() - timedelta(days=31)}
    change(Delivery, long_ago, object_id__in=["old", "held", "erased", "owed"])
    change(Delivery, {"due_at": clock.now() + timedelta(days=400)}, object_id="owed")

    prune_now(dry_run=True)
    assert len(rows(Delivery)) == 5
    prune_now()
    assert {row.object_id for row in rows(Delivery)} == {"new", "held", "owed"}
    send()
    assert receiver.events[-1] == ("response.completed", "owed")


@pytest.mark.e2e
@pytest.mark.sqlite_only
def test_a_worker_with_no_broker_sends_what_another_process_wrote(deployment, receiver):
    add(receiver.url), happen()
    deployment.worker("--no-turns", AGENTHOST_WEBHOOK_PRIVATE_HOSTS="127.0.0.1")

    assert json.loads(receiver.wait_for(1).body)["data"] == {"id": "resp_1"}
    wait_until(lambda: rows(Delivery, status="delivered"))
