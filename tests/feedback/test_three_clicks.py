import pytest
from playwright.sync_api import expect

from sessions_app.models import Tenant
from tests.actions.record import agent_framework, serve
from tests.feedback.rating import rate
from tests.support.admin import PASSWORD, audited, grant_of
from tests.support.browser import browser_page
from tests.support.client import text
from tests.support.model_replies import Call
from tests.support.model_server import ModelServer

APOLOGY, COMMENT = "Sorry, I could not find it.", "My order does exist!"


def find_order(number: int) -> str:
    """Find an order."""
    raise Tenant.DoesNotExist(f"No order has the number {number}.")


@pytest.mark.e2e
@pytest.mark.sqlite_only
def test_from_a_thumbs_down_an_operator_reaches_the_tools_traceback_in_three_clicks(api, alice):
    with ModelServer() as model:
        serve(agent_framework(model.url, find_order))
        model.queue(Call("find_order", {"number": 1042}), APOLOGY)
        response = rate(alice, alice.say("Where is my order?"), comment=COMMENT)
    assert (response["status"], text(response)) == ("completed", APOLOGY)
    grant_of("sam", "auditor")

    with browser_page(api.url) as page:
        main = page.locator("main")
        page.goto("/admin/")
        page.get_by_label("Username").fill("sam")
        page.locator("[name=password]").fill(PASSWORD)
        page.keyboard.press("Enter")

        main.get_by_role("link", name="Rated down").click()
        main.get_by_role("row", name="find_order").get_by_role("link", name=response["id"][-8:]).click()
        expect(main.locator("[name=reason]")).to_be_focused()
        for hidden in (COMMENT, "No order has"):
            expect(main).not_to_contain_text(hidden)
        page.keyboard.type("Rated down")
        main.get_by_role("button", name="Reveal").click()

        traceback = main.locator("pre", has_text="DoesNotExist: No order has the number 1042.")
        expect(traceback).to_be_visible()
        expect(traceback).to_contain_text("in find_order")
        expect(main.get_by_text(COMMENT)).to_be_visible()
    assert [entry.actor for entry in audited("reveal")] == ["operator:sam"]
