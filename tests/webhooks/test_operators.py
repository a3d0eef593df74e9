"""The command, the routes and the admin."""

import json
import re

import openai
import pytest
from django.core.management import CommandError

from agenthost.governance import webhooks
from sessions_app.models import AuditEntry, Delivery, Webhook
from tests.governance.people import command, tenant
from tests.support import admin
from tests.support.client import ok, refusal
from tests.support.database import everything_stored, rows
from tests.webhooks.sending import add, happen, send


def entries():
    found = rows(AuditEntry, action__startswith="webhook.")
    return [(entry.action, entry.tenant, sorted(entry.details)) for entry in found]


def test_the_command_the_routes_and_the_admin_do_and_audit_the_same(receiver, operator):
    ops, pages = operator(), admin.operator("root", "administrator")

    def on_page(name, ids, **form):
        return pages.post(admin.path_of(name, ids), form)

    ways = [
        (
            lambda url: command("webhooks", "add", "--url", url).removesuffix("\n"),
            lambda row: command("webhooks", "resend", row.public_id),
            lambda row: command("webhooks", "remove", row.public_id),
        ),
        (
            lambda url: ok(ops.post("/webhooks", json={"url": url}))["secret"],
            lambda row: ok(ops.post(f"/deliveries/{row.public_id}/resend")),
            lambda row: ok(ops.delete(f"/webhooks/{row.public_id}")),
        ),
        (
            lambda url: on_page("webhook_add", {"tenant_id": tenant().id}, url=url).context["secret"],
            lambda row: on_page("delivery_resend", {"delivery_id": row.id}),
            lambda row: on_page("webhook_remove", {"webhook_id": row.id}),
        ),
    ]
    for adding, resending, removing in ways:
        receiver.requests.clear()
        secret = adding(receiver.url)
        happen(), send(), resending(rows(Delivery)[-1]), send()
        removing(rows(Webhook)[-1]), happen(), send()

        assert re.fullmatch("whsec_[A-Za-z0-9+/]{43}=", secret)
        first, again = receiver.requests
        assert first.body == again.body
        assert openai.OpenAI(api_key="unused").webhooks.unwrap(again.body, again.headers, secret=secret)

    expected = [
        ("webhook.add", "default", ["origin", "webhook"]),
        ("webhook.resend", "default", ["delivery", "webhook"]),
        ("webhook.remove", "default", ["webhook"]),
    ]
    assert entries() == expected * 3
    assert refusal(ops.post(f"/deliveries/{rows(Delivery)[0].public_id}/resend")) == (409, "webhook_removed")


def test_no_secret_or_credential_is_stored_in_the_clear_shown_or_logged(receiver, operator, caplog):
    receiver.status, ops = 500, operator()
    _, secret = add(f"http://s3cret:s3cret@127.0.0.1:{receiver.port}/the-path?key=s3cret")
    happen(), send()
    root, viewer = admin.operator("root", "administrator"), admin.operator("sam", "viewer")

    hidden = [everything_stored().decode("latin1"), caplog.text]
    hidden += [viewer.get(admin.path_of(name)).text for name in ("webhooks", "deliveries", "audit")]
    shown = [command("webhooks", "list"), ops.get("/webhooks").text, root.get(admin.path_of("webhooks")).text]
    assert "failed: 500" in caplog.text
    assert [text for text in hidden + shown if "s3cret" in text or secret[6:] in text] == []
    assert ["the-path" in text for text in hidden + shown] == [False] * 5 + [True] * 3


def test_a_new_secret_of_the_host_keeps_the_webhooks_own(receiver, settings):
    _, secret = add(receiver.url)
    settings.AGENTHOST_SECRET_KEY_FALLBACKS, settings.AGENTHOST_SECRET_KEY = [settings.SECRET_KEY], "n" * 64
    command("secret", "rotate")
    settings.AGENTHOST_SECRET_KEY_FALLBACKS = []
    command("webhooks", "list"), happen(), send()

    [request] = receiver.requests
    assert openai.OpenAI(api_key="unused").webhooks.unwrap(request.body, request.headers, secret=secret)


def test_another_tenant_reaches_no_webhook_or_delivery(receiver, operator):
    webhook, _ = add(receiver.url)
    happen()
    ops, event = operator("acme"), rows(Delivery)[0].public_id

    assert ok(ops.get("/webhooks"))["data"] == ok(ops.get("/deliveries"))["data"] == []
    replies = [ops.delete(f"/webhooks/{webhook}"), ops.get(f"/deliveries/{event}")]
    replies += [ops.post(f"/deliveries/{event}/resend"), ops.get("/deliveries", params={"after": event})]
    assert {refusal(reply) for reply in replies} == {(404, "not_found")}
    for arguments in (["remove", webhook], ["resend", event]):
        with pytest.raises(CommandError, match="This tenant has no"):
            command("webhooks", *arguments, "--tenant", "acme")


def test_deliveries_are_listed_in_pages_and_by_status(receiver, operator):
    add(receiver.url), happen("a"), send(), happen("b"), happen("c")
    ops, pages = operator(), admin.operator("sam", "viewer")

    first = ok(ops.get("/deliveries", params={"limit": 2}))
    rest = ok(ops.get("/deliveries", params={"after": first["last_id"]}))
    listed = first["data"] + rest["data"]
    assert [(row["object_id"], row["user"]) for row in listed] == [(one, "alice") for one in "cba"]
    assert ok(ops.get("/deliveries", params={"status": "delivered"}))["data"] == rest["data"]
    assert json.loads(command("webhooks", "deliveries", "--status", "delivered", "--json")) == listed[-1]
    counts = [{}, {"state": "pending"}, {"state": "failed"}, {"q": "a"}, {"q": listed[0]["webhook"]}]
    found = [admin.words(pages.get(admin.path_of("deliveries", **query))) for query in counts]
    assert [page.count("response.completed") for page in found] == [3, 2, 0, 1, 3]


def test_a_bad_webhook_is_refused_with_its_cause(receiver, operator):
    ops = operator()
    for body in ({}, {"url": 1}, {"url": "ftp://a"}, {"url": receiver.url, "events": []}):
        assert refusal(ops.post("/webhooks", json=body)) == (400, "invalid_value")
    for _ in range(webhooks.MAX_WEBHOOKS):
        add(receiver.url)

    assert refusal(ops.post("/webhooks", json={"url": receiver.url})) == (409, "too_many_webhooks")
    with pytest.raises(CommandError, match="10 webhooks match"):
        command("webhooks", "remove", "--url", receiver.url)


@pytest.mark.parametrize("which", [["--url", "http://ann:secret@127.0.0.1:9?token=1"], []])
def test_a_webhook_is_removed_by_the_url_that_added_it_or_as_the_only_one(which):
    command("webhooks", "add", "--url", "http://ann:secret@127.0.0.1:9?token=1")

    assert "Removed" in command("webhooks", "remove", *which) and not command("webhooks", "list")
