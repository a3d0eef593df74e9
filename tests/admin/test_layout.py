"""Every page fits a laptop and a phone, and the menu works by touch and by keyboard."""

from contextlib import suppress

import pytest
from playwright.sync_api import TimeoutError, expect

from agenthost.governance import holds, pruning
from checkpoints_app.models import Removal
from sessions_app.models import EndUser
from tests.support.admin import PATHS, busy_tenant, operator, path_of
from tests.support.browser import browser_page
from tests.support.database import rows

pytestmark = [pytest.mark.e2e, pytest.mark.sqlite_only]
LAPTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 844}
# What sticks out of the screen or its card, or hides part of its width. A field may scroll its own text.
CUT_OFF = """() => [...document.querySelectorAll("html, .ah-shell *")].filter((one) => {
  if (!one.checkVisibility() || one.closest("input, select, textarea, svg, .sr-only")) return false;
  const frame = one.parentElement?.closest(".ah-card") ?? document.documentElement;
  const [own, outer] = [one, frame].map((box) => box.getBoundingClientRect());
  const hides = one === frame || getComputedStyle(one).overflowX !== "visible";
  return own.right > outer.right + 1 || (hides && one.scrollWidth > one.clientWidth + 1);
}).map((one) => one.outerHTML.slice(0, 100))"""


def log_in(page, api, client):
    cookies = [
        {"name": name, "value": cookie.value, "url": api.url} for name, cookie in client.cookies.items()
    ]
    page.context.add_cookies(cookies)


def test_nothing_is_cut_off_on_any_page_even_with_long_names(api):
    world, client = busy_tenant(api, "tenant" * 9, "mark" * 22), operator("operator" * 10, "administrator")
    holds.place(rows(EndUser, id=world.user_id)[0].as_owner(), actor="test", reason="reason" * 30)
    run = pruning.prune()
    run.removed(world.tenant_id, Removal.Kind.FILES, 10**9, 10**12)
    run.save_removals()
    for name in ("session_reveal", "user_memory"):
        client.post(path_of(name, world.ids), {"reason": "reason" * 30})
    paths = [
        path_of(name, world.ids) for name in PATHS if name not in ("login", "logout", "user_file_content")
    ]
    paths += [
        path_of("usage", tenant=world.tenant_id),
        path_of("search", s="user"),
        path_of("index", tenant=world.tenant_id),
    ]

    with browser_page(api.url) as page:
        log_in(page, api, client)
        for path in paths:
            page.goto(path)
            expect(page.locator("main")).to_be_visible()
            for size in (LAPTOP, PHONE):
                page.set_viewport_size(size)
                with suppress(TimeoutError):  # A table or a chart takes a frame or two to follow.
                    page.wait_for_function(f"innerWidth === {size['width']} && !({CUT_OFF})().length")
                    continue
                pytest.fail(f"{path} at {size['width']} px: {page.evaluate(CUT_OFF)}")


def test_a_phones_menu_opens_closes_and_leads_on_by_touch_and_by_keyboard(api, admin):
    with browser_page(api.url, viewport=PHONE, has_touch=True, is_mobile=True) as page:
        log_in(page, api, admin)
        page.goto(path_of("users"))
        menu, opener = page.locator("#menu"), page.get_by_role("button", name="Menu", exact=True)
        closer = page.get_by_role("button", name="Close menu")

        for close in (closer.tap, lambda: page.touchscreen.tap(370, 400)):
            expect(menu).to_be_hidden()
            opener.tap()
            expect(closer).to_be_focused()
            close()
            expect(opener).to_be_focused()
        opener.tap()
        menu.get_by_role("link", name="Operators").tap()  # The last, which has to be scrolled to.
        expect(page.locator(".ah-header h1")).to_have_text("Operators")

        for key in ("Escape", "Enter"):
            expect(opener).to_be_visible()  # A key, unlike a tap, does not wait for the page's scripts.
            opener.press("Enter")
            expect(closer).to_be_focused()
            page.keyboard.press(key)
            expect(opener).to_be_focused()
            expect(opener).to_have_attribute("aria-expanded", "false")
        opener.press("Enter")
        expect(closer).to_be_focused()
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.locator(".ah-header h1")).to_have_text("Dashboard")

        opener.tap()
        expect(closer).to_be_focused()
        menu.locator("summary").press("Enter")
        menu.get_by_role("button", name="Dark").press("Enter")
        expect(page.locator("html.dark")).to_be_attached()
        menu.get_by_role("button", name="Log out").press("Enter")
        expect(page.get_by_role("button", name="Log in")).to_be_visible()
