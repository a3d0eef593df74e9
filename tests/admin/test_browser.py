import zipfile

import pytest
from playwright.sync_api import expect

from sessions_app.models import EndUser
from tests.support.admin import MARKUP, PASSWORD, SECRET, grant_of
from tests.support.browser import browser_page
from tests.support.database import everything_stored, rows


@pytest.mark.e2e
@pytest.mark.sqlite_only
def test_an_operator_finds_reveals_holds_exports_and_erases_a_person(api, ours):
    grant_of("sam", "administrator")
    with browser_page(api.url) as page:
        main, alerts = page.locator("main"), []
        page.on("dialog", lambda dialog: (alerts.append(dialog.message), dialog.dismiss()))

        def follow(name):
            page.get_by_role("link", name=name).first.click()

        def confirm(reason, word=None):
            page.get_by_label("Reason").fill(reason)
            if word:
                page.get_by_label("to confirm").fill(word)
            main.get_by_role("button").click()

        page.goto("/")
        page.get_by_role("link", name="Admin").click()
        page.get_by_label("Username").fill("sam")
        page.locator("[name=password]").fill(PASSWORD)
        page.get_by_role("button", name="Log in").click()
        page.wait_for_function("window.Chart && Object.keys(Chart.instances).length === 3")

        page.get_by_role("search").get_by_label("Search").press_sequentially("user")
        page.locator("#suggestions a").click()
        expect(page.locator("h1").first).to_have_text(f"user {MARKUP}")

        follow("ours-talk")
        expect(main).to_contain_text("metadata only")
        expect(main).not_to_contain_text(SECRET)
        follow("Reveal content")
        confirm("Ticket 1")
        expect(main).to_contain_text(f"{SECRET} message {MARKUP}")

        follow(f"user {MARKUP}")
        expect(main).to_contain_text("Ticket 1")
        follow("Place legal hold")
        confirm("Ticket 2")
        follow("Erase person")
        confirm("Ticket 3", "erase")
        expect(page.get_by_role("alert")).to_contain_text("legal hold")
        main.get_by_role("link", name="Back").click()
        follow("Release legal hold")
        confirm("Ticket 4")

        follow("Export")
        with page.expect_download() as download:
            confirm("Ticket 5")
        with zipfile.ZipFile(download.value.path()) as archive:
            assert any(SECRET.encode() in archive.read(name) for name in archive.namelist())

        main.get_by_role("link", name="Back").click()
        follow("Erase person")
        confirm("Ticket 6", "erase")
        expect(main).to_contain_text("Erasure of a user")

        page.get_by_role("link", name="Audit log").first.click()
        expect(main.locator("tr", has_text="operator:sam").locator("strong")).to_have_text(
            [
                "Finished an erasure",
                "Erased a person",
                "Exported a person",
                "Released a legal hold",
                "Was refused an erasure",
                "Placed a legal hold",
                "Revealed content",
                "Logged in",
            ]
        )
        follow("Verify")
        main.get_by_role("button").click()
        expect(main).to_contain_text("The chain is sound")
    assert alerts == []
    assert rows(EndUser) == []
    assert SECRET.encode() not in everything_stored()
