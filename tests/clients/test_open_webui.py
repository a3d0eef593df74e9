"""Open WebUI in real Chromium, as two users, with the manual's settings."""

import re

import httpx
import pytest
from playwright.sync_api import expect

from tests.clients.programs import heavy, program
from tests.clients.shop import documented, open_shop, variables
from tests.support.browser import browser_page
from tests.support.client import ok

pytestmark = [pytest.mark.e2e, pytest.mark.sqlite_only, heavy, pytest.mark.timeout(600)]
OFFLINE = {"OFFLINE_MODE": "true", "ANONYMIZED_TELEMETRY": "false", "ENABLE_OLLAMA_API": "false"}
PASSWORD = "only-for-these-tests"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    settings = variables(documented("The host's environment"))
    with open_shop(tmp_path_factory.mktemp("shop"), **settings) as opened:
        yield opened


@pytest.fixture(scope="module", params=["with titles", "without titles"])
def site(shop, tmp_path_factory, request):
    """Its URL, and its ids of two ordinary users."""
    with program("open-webui", tmp_path_factory.mktemp("open-webui")) as webui:
        webui.env |= OFFLINE | {"DATA_DIR": str(webui.home)}
        webui.env |= variables(shop.settings("Open WebUI's environment"))
        if request.param == "without titles":
            webui.env |= variables(documented("Also in Open WebUI's environment"))
        with webui.serving("serve", health="/health") as url:
            yield url, add_users(url, "alice", "bob")


def add_users(url, *names):
    def account(name):
        return {"name": name, "email": f"{name}@example.com", "password": PASSWORD, "role": "user"}

    with httpx.Client(base_url=f"{url}/api/v1/auths", trust_env=False, timeout=60) as http:
        http.headers["authorization"] = f"Bearer {ok(http.post('/signup', json=account('admin')))['token']}"
        return [ok(http.post("/add", json=account(name)))["id"] for name in names]


class Window:
    def __init__(self, page, url, name, user_id):
        self.page, self.url, self.user_id = page, url, user_id
        self.replies = page.locator("#response-content-container")
        page.goto(f"{url}/auth")
        page.locator("#email").fill(f"{name}@example.com")
        page.locator("#password").fill(PASSWORD)
        page.keyboard.press("Enter")
        page.locator("#chat-input").wait_for()

    def new_chat(self, agent):
        self.page.goto(f"{self.url}/?model={agent}")
        expect(self.page.get_by_role("button", name=f"Selected model: {agent}")).to_be_visible()

    def say(self, text):
        before = self.replies.count()
        self.page.locator("#chat-input").fill(text)
        self.page.keyboard.press("Enter")
        # A reply gets this button when it has ended.
        expect(self.page.get_by_role("button", name="Regenerate")).to_have_count(before + 1)
        return self.replies.last

    def regenerate(self):
        self.page.get_by_role("button", name="Regenerate").last.click()
        self.page.get_by_text("Try Again").click()
        expect(self.page.get_by_text(re.compile(r"^\s*2\s*/\s*2\s*$"))).to_be_visible()
        return self.replies.last


@pytest.fixture
def windows(site):
    url, (alice, bob) = site
    # Each host name has cookies and storage of its own.
    with browser_page() as page:
        other = url.replace("127.0.0.1", "localhost")
        yield Window(page, url, "alice", alice), Window(page.context.new_page(), other, "bob", bob)


@pytest.mark.parametrize("agent", ["echo", "wordy"])
def test_two_users_who_say_the_same_each_keep_their_own_state(windows, agent):
    for window in windows:
        window.new_chat(agent)
    for number, text in enumerate(["one", "two", "three"], 1):
        for window in windows:
            greeting = f"Hello {window.user_id}. " if agent == "echo" else ""
            expect(window.say(text)).to_contain_text(f"{greeting}Turn {number}: {text}")


def test_each_user_decides_their_own_refund_and_it_is_paid_once(windows, shop):
    alice, bob = windows
    for window in windows:
        window.new_chat("till")
        expect(window.say("Refund 40")).to_contain_text("pay_refund")
    expect(alice.say("approve")).to_contain_text("The refund of 40 was paid.")
    assert (shop.effects(alice.user_id), shop.effects(bob.user_id)) == (["pay_refund"], [])
    expect(alice.regenerate()).to_contain_text("The refund of 40 was paid.")
    expect(bob.say("deny")).to_contain_text("The refund of 40 was denied.")
    expect(bob.say("Refund 7")).to_contain_text("pay_refund")
    expect(bob.say("Approve")).to_contain_text("The refund of 7 was paid.")
    assert shop.effects(alice.user_id) == shop.effects(bob.user_id) == ["pay_refund"]
