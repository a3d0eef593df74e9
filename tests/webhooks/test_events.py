"""Which events are written, and what a receiver gets."""

import json

import openai
import pytest

import agenthost
from agenthost.governance import erasure
from agenthost.runtime import commit
from sessions_app.models import Delivery, Turn, Webhook
from tests.governance.people import BY, exported, owner_of, tenant
from tests.support import agents
from tests.support.client import decide, ok
from tests.support.database import change, lose_lease, new_key, rows
from tests.support.webhooks import Receiver
from tests.webhooks.sending import add, happen, send


def test_the_openai_sdk_verifies_an_event_that_holds_only_ids(alice, receiver):
    agents.recall()
    _, secret = add(receiver.url)
    done = alice.wait(alice.say(background=True))
    send()

    [request], client = receiver.requests, openai.OpenAI(api_key="unused")
    event = client.webhooks.unwrap(request.body, request.headers, secret=secret)
    assert isinstance(event, openai.types.webhooks.ResponseCompletedWebhookEvent)
    assert json.loads(request.body) == {
        "id": request.headers["webhook-id"],
        "object": "event",
        "type": "response.completed",
        "created_at": pytest.approx(done["completed_at"], abs=60),
        "data": {"id": done["id"]},
    }
    with pytest.raises(openai.InvalidWebhookSignatureError):
        client.webhooks.unwrap(request.body, request.headers, secret=add(receiver.url)[1])


def test_each_ending_of_a_background_turn_is_an_event_and_no_other_turns(alice, receiver):
    agents.recall(), agents.consenting(), add(receiver.url)
    gate = agents.gated()
    alice.say(), alice.say("fail")
    failed = alice.wait(alice.say("fail", background=True))
    incomplete = alice.wait(alice.say(model="consenting", background=True))
    cancelled = alice.say(model="gated", background=True)
    assert gate.entered.acquire(timeout=30)
    ok(alice.http.post(f"/responses/{cancelled['id']}/cancel"))
    reaped = alice.say(model="gated", background=True)
    assert gate.entered.acquire(timeout=30)
    change(Turn, {"attempts_left": 0})
    lose_lease()
    send()

    endings = [("failed", failed), ("incomplete", incomplete), ("cancelled", cancelled), ("failed", reaped)]
    assert sorted(receiver.events) == sorted((f"response.{how}", one["id"]) for how, one in endings)


def test_an_ending_that_is_rolled_back_leaves_no_event(alice, receiver, monkeypatch):
    agents.gated(), add(receiver.url)
    running = alice.say(model="gated", background=True)
    with monkeypatch.context() as patched:
        patched.setattr(commit.usage, "count", lambda *_, **__: 1 / 0)  # It follows the event.
        assert alice.http.post(f"/responses/{running['id']}/cancel").status_code == 500

    assert rows(Delivery) == []


def test_an_approval_is_announced_when_it_is_asked_and_decided(alice, receiver):
    @agenthost.agent("asker")
    async def asker(turn):
        yield "Done." if turn.approvals else agenthost.ApprovalRequest("pay", {})

    add(receiver.url)
    asked = alice.say(model="asker")
    alice.say(decide(asked, False), after=asked)
    send()

    approval = asked["output"][0]["id"]
    assert sorted(receiver.events) == [("approval.decided", approval), ("approval.requested", approval)]


def test_each_webhook_gets_its_own_tenants_events_only(receiver):
    with Receiver() as second, Receiver() as theirs:
        add(receiver.url), add(second.url), add(theirs.url, "acme")
        happen("resp_ours"), happen("resp_theirs", "acme")
        send()

        assert receiver.events == second.events == [("response.completed", "resp_ours")]
        assert theirs.events == [("response.completed", "resp_theirs")]


def test_an_erasure_takes_the_users_deliveries_and_leaves_one_that_names_its_receipt(receiver, operator):
    add(receiver.url), happen()
    assert json.loads(exported(owner_of("alice"))["deliveries.jsonl"])["object_id"] == "resp_1"
    ops = operator()
    subject = ok(ops.get("/users/alice"))["subject"]
    erasure.erase_user(owner_of("alice"), **BY)
    send()

    [(event, receipt_id)] = receiver.events
    receipt = ok(ops.get(f"/erasures/{receipt_id}"))
    assert (event, receipt["status"], receipt["subject"]) == ("user.erased", "completed", subject)
    assert [row["user"] for row in ok(ops.get("/deliveries"))["data"]] == [None]


@pytest.mark.parametrize("name", ["default", "acme"])
def test_erasing_a_tenant_takes_its_webhooks_and_deliveries(receiver, name):
    new_key(name), add(receiver.url, name), happen(tenant=name), happen(tenant=name, user="bob")
    erasure.erase_user(owner_of("bob", name), **BY)
    kept, _ = add(receiver.url, "other")

    erasure.erase_tenant(tenant(name), **BY)

    assert (rows(Webhook), rows(Delivery)) == ([kept], [])
