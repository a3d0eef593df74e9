"""What operators see of files."""

import base64
import html
import re

import pytest

import agenthost
from sessions_app.models import FileChunk, Session
from tests.governance.people import owner_of
from tests.support.admin import MARKUP, audited, operator, path_of, words
from tests.support.database import change, rows
from tests.support.files import upload

pytestmark = pytest.mark.sqlite_only
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)


@pytest.fixture
def auditor():
    return operator("ann", "auditor")


def path(name, file_id=""):
    return path_of(name, {"user_id": owner_of("alice").id, "file_id": file_id})


def test_a_reveal_is_audited_and_opens_one_file_as_text(alice, auditor):
    page, other = upload(alice, MARKUP.encode(), f"private {MARKUP}", "text/html"), upload(alice)
    listing = words(auditor.get(path("user_files")))
    assert page in listing and "private" not in listing
    assert auditor.get(path("user_file_content", page)).status_code == 302

    shown = auditor.post(path("user_file", page), {"reason": "Ticket 1"}, follow=True)

    assert f"private {MARKUP} revealed {MARKUP}" in words(shown)
    assert "<img" not in shown.text
    assert [entry.reason for entry in audited("reveal")] == [b"Ticket 1"]
    assert "Revealed content of a file" in words(auditor.get(path("user")))
    sent = auditor.get(path("user_file_content", page))
    assert (sent.getvalue(), sent["content-type"]) == (MARKUP.encode(), "application/octet-stream")
    assert sent["content-disposition"].startswith("attachment")
    assert auditor.get(path("user_file_content", other)).status_code == 302
    change(FileChunk, {"body": b"\x01" + bytes(40)})
    assert "Altered in the database" in words(auditor.get(path("user_file", page)), 409)


def test_a_revealed_transcript_shows_the_files_that_it_cites_and_no_others(alice, auditor):
    @agenthost.agent("painter", default=True)
    async def run(turn):
        yield agenthost.File("chart.png", PNG)

    cited, other = upload(alice, b"<svg/>", "drawing.svg", "image/svg+xml"), upload(alice)
    alice.say([{"role": "user", "content": [{"type": "input_file", "file_id": cited}]}])
    ids = {"session_id": rows(Session)[0].id}
    assert "chart.png" not in auditor.get(path_of("session", ids)).text

    transcript = auditor.post(path_of("session_reveal", ids), {"reason": "Ticket 1"}, follow=True).text

    [image] = map(html.unescape, re.findall(r'<img src="([^"]*/files/[^"]*)"', transcript))
    [link] = map(html.unescape, re.findall(r'href="([^"]*)"><bdi>drawing.svg', transcript))
    assert auditor.get(image).getvalue() == PNG
    assert "<svg/>" in words(auditor.get(link))
    assert "Reveal file" in words(auditor.get(link.replace(cited, other)))
    assert operator("bea", "auditor").get(image).status_code == 302
