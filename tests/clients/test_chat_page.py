"""examples/chat in real Chromium. The page and the host are on different origins."""

import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

import agenthost
from examples.chat.local import Site
from tests.governance.people import command
from tests.support.agents import gated, payer
from tests.support.browser import browser_page
from tests.support.processes import Process
from tests.support.servers import free_port, listening

pytestmark = [pytest.mark.e2e, pytest.mark.sqlite_only]
expect.set_options(timeout=30_000)
MARKUP = '<img src=x onerror="throw 1"><b>bold</b> &amp;'


@pytest.fixture
def site(api, settings):
    with Site(0, api.url) as site:
        for name, value in site.host_settings().items():
            setattr(settings, name, value.split(",") if name.endswith("ORIGINS") else value)
        yield site
        site.shutdown()


def click(page, name):
    page.get_by_role("button", name=name).first.click()


def say(page, text):
    page.get_by_label("Message").fill(text)
    click(page, "Send")


def test_one_command_gives_a_chat_with_approvals_and_a_history_for_each_user(deployment, tmp_path):
    port, host_port = free_port(), free_port()
    arguments = [sys.executable, "examples/chat/local.py", "--port", str(port), "--host-port", str(host_port)]
    local = Process(arguments, deployment.env, tmp_path / "local.log", port=host_port)
    deployment.processes.append(local)
    local.wait_until_live()
    with browser_page(f"http://127.0.0.1:{port}") as page:
        log, history = page.get_by_role("log"), page.get_by_label("History").get_by_role("button")
        page.goto("/")
        say(page, "Good morning")
        expect(log).to_contain_text("Hello alice. Turn 1: Good morning")
        page.get_by_label("Agent").select_option("refunds")
        say(page, "Refund 40")
        expect(history).to_have_text(["Refund 40refunds · waiting for you", "Good morningecho"])

        page.reload()
        click(page, "Approve")
        expect(log).to_contain_text("The refund of 40 was paid.")
        click(page, "Good morning")
        say(page, "Again")
        expect(log.locator(".assistant")).to_have_text(
            ["Hello alice. Turn 1: Good morning", "Hello alice. Turn 2: Again"]
        )

        page.get_by_label("Signed in as").fill("bob")
        page.keyboard.press("Tab")
        say(page, "Who am I?")
        expect(log.locator(".assistant")).to_have_text(["Hello bob. Turn 1: Who am I?"])
        expect(history).to_have_text(["Who am I?echo"])
    local.send(signal.SIGTERM)
    local.popen.wait(60)
    assert not listening(host_port)


def test_text_shows_as_it_streams_and_a_stopped_turn_can_be_sent_again(site):
    gate = gated()
    with browser_page(site.url) as page:
        page.goto("/")
        say(page, "Go")
        expect(page.locator(".assistant")).to_have_text("before")
        click(page, "Stop")
        assert gate.cancelled.wait(30)
        gate.open.set()
        expect(page.get_by_label("History")).to_contain_text("gated")
        click(page, "Try again")
        expect(page.get_by_role("log").locator("p")).to_have_text(["Go", "before after"])


def test_several_approvals_are_sent_together_even_after_the_token_has_expired(site, monkeypatch):
    seen, tokens = payer(), [site.token("alice", seconds=-60)]
    monkeypatch.setattr(site, "token", lambda user: tokens.pop() if tokens else Site.token(site, user))
    with browser_page(site.url) as page:
        page.goto("/")
        say(page, "5 7")
        click(page, "Deny")
        click(page, "Approve")
        expect(page.get_by_role("log")).to_contain_text("paid.")
    assert (seen.paid, len(seen.turns), tokens) == ([7], 2, [])


def test_a_reviewed_request_can_only_be_withdrawn_and_its_end_shows_by_itself(api, site):
    seen = payer(reviewed=["pay"])
    with browser_page(site.url) as page, ThreadPoolExecutor(1) as outside_playwright:
        log, waiting = page.get_by_role("log"), page.get_by_label("Waiting")
        page.goto("/")
        say(page, "5 7")
        expect(waiting.get_by_role("button")).to_have_text(["Withdraw all"] * 2)
        click(page, "Withdraw")
        expect(log).to_contain_text("denied. denied.")

        say(page, "8")
        expect(page.get_by_label("History")).to_contain_text("waiting for a reviewer")
        page.reload()
        expect(waiting.get_by_role("button")).to_have_text(["Withdraw"])
        asked = api.user(key=site.token("alice")).get("/conversations")["data"][0]["pending_approvals"][0]
        outside_playwright.submit(command, "approvals", "approve", asked["id"], "--reason", "Fine").result()
        expect(log).to_contain_text("paid.")

        say(page, "9 10")
        expect(waiting).to_contain_text("9")
        outside_playwright.submit(command, "policy", "set", "--approval-seconds", 1).result()
        expect(log.get_by_text("The request to run pay: expired.")).to_have_count(2)
        expect(waiting).to_be_empty()
    assert seen.paid == [8]


def test_markup_stays_text_in_every_kind_of_item(site):
    consented = []

    @agenthost.agent("mirror")
    async def mirror(turn):
        if not consented:
            consented.append(True)
            yield agenthost.ConsentRequest("https://login.example/?a='b'", MARKUP)
        elif turn.answers:
            yield f"Heard {turn.answers[0].output}"
        else:
            yield agenthost.Reasoning(MARKUP)
            yield agenthost.ToolCall(MARKUP, {"x": MARKUP}, MARKUP)
            yield agenthost.ToolCall(MARKUP, {}, error=MARKUP)
            yield MARKUP
            yield agenthost.ApprovalRequest(MARKUP, {"x": MARKUP})
            yield agenthost.Question(MARKUP)

    with browser_page(site.url) as page:
        page.goto("/")
        say(page, MARKUP)
        expect(page.get_by_role("link", name=MARKUP)).to_have_attribute(
            "href", "https://login.example/?a='b'"
        )
        expect(page.locator("img, b")).to_have_count(0)
        click(page, "Try again")
        page.get_by_label("Answer").fill(MARKUP)
        expect(page.locator("img, b")).to_have_count(0)
        click(page, "Answer")
        click(page, "Deny")
        for _ in ("as streamed", "as stored"):
            expect(page.locator(".user, .assistant")).to_have_text([MARKUP] * 3 + [f"Heard {MARKUP}"])
            expect(page.get_by_label("History")).to_contain_text(MARKUP)
            expect(page.locator("img, b")).to_have_count(0)
            page.reload()


def test_long_histories_are_read_to_their_end(api, site):
    @agenthost.agent("counter", default=True)
    async def counter(turn):
        for number in range(int(turn.text)):
            yield str(number)
            yield agenthost.MessageBreak()

    alice = api.user(key=site.token("alice"))
    for number, length in enumerate([150] + [1] * 20):
        alice.say(str(length), conversation=f"c{number}")
    with browser_page(site.url) as page:
        page.goto("/")
        click(page, "Older chats")
        click(page, "150")
        expect(page.locator(".assistant")).to_have_text([str(number) for number in range(150)])
        expect(page.locator(".assistant").last).to_be_in_viewport()
