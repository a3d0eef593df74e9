"""examples/reviewed_refunds from start to end, as its README tells it."""

import json
import re
import signal
import sys
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from examples.chat.local import Site
from tests.governance.people import command
from tests.support.browser import browser_page
from tests.support.processes import Process
from tests.support.servers import free_port, listening, wait_until

EXAMPLE = "examples/reviewed_refunds"


@pytest.mark.e2e
@pytest.mark.postgresql_only
def test_a_refund_is_reviewed_across_a_release_and_paid_once(redis, deployment, tmp_path, settings):
    port, receiver_port = free_port(), free_port()
    settings.AGENTHOST_WEBHOOK_PRIVATE_HOSTS = ["127.0.0.1"]
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.PBKDF2PasswordHasher"]  # As the server has.
    password = command("roles", "grant", "rita", "reviewer", "--all-tenants").strip()
    secret = command("webhooks", "add", "--url", f"http://127.0.0.1:{receiver_port}/").strip()
    env = deployment.env | {"OPENAI_WEBHOOK_SECRET": secret, "ADMIN_URL": f"http://127.0.0.1:{port}/admin"}
    receiver = Process(
        [sys.executable, f"{EXAMPLE}/receiver.py", str(receiver_port)], env, tmp_path / "hooks.log"
    )
    deployment.processes.append(receiver)

    def deploy(release):
        return [
            deployment.worker(f"{EXAMPLE}/{release}"),
            deployment.serve(f"{EXAMPLE}/{release}", port=port),
        ]

    def say(text):
        chat.get_by_label("Message").fill(text)
        chat.get_by_role("button", name="Send").click()

    with Site(0, f"http://127.0.0.1:{port}") as site, browser_page(site.url) as chat:
        deployment.env |= site.host_settings()
        deployment.env |= {"CELERY_BROKER_URL": redis.url, "AGENTHOST_WEBHOOK_PRIVATE_HOSTS": "127.0.0.1"}
        old = deploy("release_1.py")
        wait_until(lambda: listening(receiver_port), what="the receiver")
        chat.goto("/")
        expect(chat.get_by_label("Agent")).to_have_value("refunds")
        say("Please refund 40")
        expect(chat.get_by_label("Waiting")).to_contain_text("pay is waiting for a reviewer")
        told = wait_until(lambda: re.search(r"approval.requested (\S+) Review it at (\S+)", receiver.log))

        for process in old:
            process.send(signal.SIGTERM)
        assert [process.popen.wait(60) for process in old] == [0, 0]
        deploy("release_2.py")

        admin = chat.context.new_page()
        admin.goto(told[2])
        admin.get_by_label("Username").fill("rita")
        admin.locator("[name=password]").fill(password)
        admin.get_by_role("button", name="Log in").click()
        expect(admin.locator("main")).to_contain_text("refunds, version 1")
        expect(admin.locator("pre")).to_contain_text('"amount": 40')
        admin.get_by_label("Reason").fill("The parcel was lost")
        admin.keyboard.press("Enter")  # It decides nothing.
        before = datetime.now(UTC)
        admin.get_by_role("button", name="Approve").click()
        expect(admin.locator("main")).to_contain_text("You have approved it.")
        after = datetime.now(UTC)

        expect(chat.locator(".assistant").last).to_have_text("Paid 40 by bank transfer.")
        expect(chat.get_by_label("Waiting")).to_be_empty()
        admin.reload()
        expect(admin.locator("main")).to_contain_text("The tool ran.")
        say("And 7 for postage")
        expect(chat.get_by_label("Waiting")).to_contain_text('"cents"')
        site.shutdown()

    wait_until(lambda: f"approval.decided {told[1]}" in receiver.log and "response.completed" in receiver.log)
    [paid] = map(json.loads, command("actions", "--json").splitlines())
    assert (paid["approval_id"], paid["agent_version"], paid["outcome"]) == (told[1], "1", "completed")

    command("audit", "export", "--out", tmp_path / "audit.jsonl")
    log = map(json.loads, (tmp_path / "audit.jsonl").read_text().splitlines())
    story = [entry for entry in log if entry["details"].get("approval") == told[1]]
    assert [entry["action"] for entry in story[:3]] == [
        "approval.requested",
        "approval.read",
        "approval.approved",
    ]
    assert [entry["action"] for entry in story].count("approval.used") == 1
    approved = story[2]
    assert (approved["actor"], approved["reason"]) == ("operator:rita", "The parcel was lost")
    assert approved["details"].items() >= {"tool": "pay", "agent": "refunds", "agent_version": "1"}.items()
    assert before <= datetime.fromisoformat(approved["at"]) <= after
