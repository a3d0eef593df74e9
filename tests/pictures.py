"""Remakes the manual's pictures from the demo's traffic: python -m tests.pictures [FOLDER]"""

import os
import re
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect

from tests.support.browser import browser_page
from tests.support.processes import ROOT, Deployment

AGENTS = """
import agenthost
import agenthost.management.samples


@agenthost.agent("refund-desk", reviewed=["pay"])
async def desk(turn):
    yield agenthost.ApprovalRequest("pay", {"amount": 40, "because": turn.text})
"""
# A traceback would show where this checkout is.
HIDE_FOLDER = """(folder) => document.querySelectorAll("pre").forEach((block) => {
  block.textContent = block.textContent.replaceAll(folder, "");
})"""


@contextmanager
def demo_host():
    """A server with its worker, on a database of its own, whatever this shell's settings are."""
    for name in list(os.environ):
        if name.startswith(("AGENTHOST_", "FOUNDRY_")) or name in ("DATABASE_URL", "CELERY_BROKER_URL"):
            del os.environ[name]
    with tempfile.TemporaryDirectory() as folder, Deployment(folder, AGENTHOST_DATA_DIR=folder) as deployment:
        done = deployment.run("demo")
        assert done.returncode == 0, done.stderr
        agents = Path(folder, "shop_agents.py")
        agents.write_text(AGENTS)
        yield deployment.serve(agents, worker=True)


def admin_pictures(page, server):
    """Yields each picture's name once the page shows it."""

    def reveal():
        page.get_by_label("Reason").fill("Ticket 4711")
        page.get_by_label("Reason").press("Enter")
        expect(page.get_by_text("revealed", exact=True).first).to_be_visible()

    page.goto("/admin/")
    page.get_by_label("Username").fill("admin")
    page.locator("[name=password]").fill(re.search(r"Password: (\S+)", server.log)[1])
    page.get_by_role("button", name="Log in").click()
    expect(page.locator(".ah-header h1")).to_have_text("Dashboard")
    for _ in range(60):  # Until the worker has started, and has pruned.
        if page.get_by_text("Every check passes").count():
            break
        page.wait_for_timeout(1000)
        page.reload()
    yield "dashboard"

    page.get_by_role("link", name="Rated down").click()
    expect(page.locator(".ah-header h1")).to_have_text("Feedback")
    yield "feedback"

    page.locator("tbody a").first.click()
    reveal()
    page.evaluate(HIDE_FOLDER, f"{ROOT}/")
    yield "steps"

    page.goto("/admin/sessions/?agent=refunds")
    page.locator("tbody a").first.click()
    page.get_by_role("link", name="Reveal content").first.click()
    reveal()
    page.evaluate("scrollTo(0, 0)")
    yield "session"

    asked = server.user("alice").say("The parcel never came.", model="refund-desk")
    page.goto(f"/admin/approvals/{asked['output'][-1]['id']}/")
    page.get_by_label("Reason").fill("The courier has lost it")
    yield "approval"


def chat_pictures(page):
    def say(text, reply):
        page.get_by_label("Message").fill(text)
        page.get_by_role("button", name="Send").click()
        expect(page.get_by_role("log")).to_contain_text(reply)
        expect(page.get_by_role("button", name="Stop")).to_be_hidden()

    page.goto("/chat")
    page.get_by_label("Signed in as").fill("alice")
    page.get_by_label("Signed in as").press("Enter")
    page.get_by_label("Agent").select_option("support")
    say("Where is my kettle?", "has shipped")
    page.get_by_role("button", name="New chat").click()
    page.get_by_label("Agent").select_option("refunds")
    say("The kettle arrived dented. Please refund 40.", "needs your approval")
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("log")).to_contain_text("was paid")
    expect(page.get_by_role("button", name="Stop")).to_be_hidden()
    say("Refund the 12 for delivery too.", "refund of 12")
    yield "chat"


def main(folder):
    with demo_host() as server, browser_page(server.url) as page:
        for pictures in (admin_pictures(page, server), chat_pictures(page)):
            for name in pictures:
                page.mouse.move(0, 0)
                page.wait_for_load_state()
                page.wait_for_timeout(500)  # For the charts and the tables to take their size.
                page.screenshot(path=folder / f"{name}.png")
                print(folder / f"{name}.png")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else ROOT / "docs/images")
