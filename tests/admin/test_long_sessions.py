"""Finding one's way in a session of many pages."""

import html
import re

import pytest
from playwright.sync_api import expect

import agenthost
from agenthost.admin import outline
from sessions_app.models import Session, Turn
from tests.admin.test_sessions import opened
from tests.support.admin import PASSWORD, grant_of, path_of, words
from tests.support.browser import browser_page
from tests.support.database import rows

pytestmark = pytest.mark.sqlite_only
# The page scrolls in the frame after a turn has taken the focus.
HAS_OPENED = "() => !document.querySelector('[autofocus]:not(:focus)')"


@pytest.fixture(autouse=True)
def short_pages(monkeypatch):
    monkeypatch.setattr(outline, "TURNS_PER_PAGE", 4)

    @agenthost.agent("echo", default=True)
    async def run(turn):
        if turn.text == "fail":
            raise RuntimeError
        yield turn.text


def numbers(page):
    return [int(number) for number in re.findall(r"<strong>Turn (\d+)</strong>", page.text)]


def href(page, text):
    return html.unescape(re.search(rf'href="([^"]*)"[^<]*?>{text}</a>', page.text)[1])


def scrolled_to(page):
    [turn_id] = re.findall(r'id="turn-(\d+)" tabindex="-1" autofocus', page.text)
    return rows(Turn, id=turn_id)[0].response_id


def go_on(alice, after, count):
    for _ in range(count):
        after = alice.say(after=after)
    return after


def test_a_session_opens_at_the_newest_turn_of_its_current_branch_which_is_also_last(alice, admin):
    root = alice.say()
    second = alice.say(after=root)
    go_on(alice, root, 3)
    newest = go_on(alice, second, 5)

    page, first = opened(admin, reveal=False), opened(admin, reveal=False, page=1)

    assert (numbers(page), scrolled_to(page)) == ([9, 10], newest["id"])
    assert scrolled_to(admin.get(href(first, "Last"))) == newest["id"]
    assert numbers(first) == [1, 3, 4, 5]
    assert words(first).count("other branch") == 3
    assert "Branch 1 goes on, from turn 1 Turn 2" in words(opened(admin, reveal=False, page=2))
    assert first.text.index(">Next<") < first.text.index("<article") < first.text.rindex(">Next<")


@pytest.mark.parametrize("part", [4, 200])
def test_a_conversation_opens_at_its_head_or_a_later_try_and_not_at_a_newer_fork(
    alice, admin, monkeypatch, part
):
    monkeypatch.setattr(outline, "PART_TURNS", part)
    root, *_, head = (alice.say(conversation="c") for _ in range(3))
    go_on(alice, root, 3)
    assert scrolled_to(opened(admin, reveal=False)) == head["id"]
    failed = alice.say("fail", conversation="c")
    assert scrolled_to(opened(admin, reveal=False)) == failed["id"]
    read = [number for page in (1, 2) for number in numbers(opened(admin, reveal=False, page=page))]
    assert sorted(read) == list(range(1, 8))


@pytest.mark.parametrize("link", ["Reveal content", r"\d+.bytes hidden"])
def test_a_reveal_and_its_back_button_return_to_the_same_turn(alice, admin, link):
    go_on(alice, None, 9)
    turn = rows(Turn)[4]
    form = href(opened(admin, reveal=False, turn=turn.id), link)
    assert scrolled_to(admin.get(href(admin.get(form), "Back"))) == turn.response_id
    page = admin.post(form, {"reason": "Checking."}, follow=True)
    assert ("revealed" in words(page), scrolled_to(page)) == (True, turn.response_id)


@pytest.mark.e2e
def test_a_reader_keeps_their_place_and_can_unfold_a_long_text_at_any_width(api, alice):
    after = None
    for number in range(8):
        after = alice.say("\n".join(f"line {line} of {number} {'w' * 90}" for line in range(60)), after=after)
    grant_of("sam", "auditor")
    path = path_of("session", {"session_id": rows(Session)[0].id})
    with browser_page(api.url, viewport={"width": 1280, "height": 400}) as page:

        def turn(number):
            return page.get_by_text(f"Turn {number}", exact=True)

        page.goto(path)
        page.get_by_label("Username").fill("sam")
        page.locator("[name=password]").fill(PASSWORD)
        page.get_by_role("button", name="Log in").click()
        expect(turn(8)).to_be_in_viewport()
        page.get_by_role("link", name="First").first.click()
        expect(turn(1)).to_be_visible()
        page.wait_for_function(HAS_OPENED)
        page.evaluate("new Promise(requestAnimationFrame)")
        turn(3).evaluate("heading => heading.closest('article').scrollIntoView()")
        page.get_by_role("link", name="Reveal content").click()
        page.get_by_label("Reason").fill("Ticket 1")
        page.get_by_role("button", name="Reveal").click()
        expect(page.get_by_text("revealed", exact=True)).to_be_visible()
        expect(turn(3)).to_be_in_viewport()

        text = page.get_by_text("line 59 of 2").first
        assert text.bounding_box()["height"] < 200
        page.locator("article", has=turn(3)).get_by_text("Show more").first.click()
        expect(text).to_have_css("max-height", "none")
        for width in (1280, 390):
            page.set_viewport_size({"width": width, "height": 700})
            page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")
