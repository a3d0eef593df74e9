"""/v1/files, as its clients use it."""

import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import httpx
import openai
import pytest

from agenthost.governance import policy
from sessions_app import clock
from sessions_app.models import FileChunk, StoredFile
from sessions_app.stores.files import CHUNK_BYTES
from tests.governance.people import BY, owner_of
from tests.support import agents
from tests.support.browser import browser_page
from tests.support.client import ok, refusal
from tests.support.database import change, raw_values, rows
from tests.support.files import SlowUpload, download, listed, post_file, upload
from tests.support.servers import need, wait_until


@pytest.mark.parametrize("size", [0, CHUNK_BYTES, 2 * CHUNK_BYTES + 1])
def test_the_sdk_uploads_reads_and_deletes_a_file(alice, size):
    files, data = alice.sdk.files, os.urandom(size)

    made = files.create(file=("März.pdf", data), purpose="user_data")

    assert (made.filename, made.bytes, made.purpose, made.expires_at) == ("März.pdf", size, "user_data", None)
    assert files.retrieve(made.id) == files.wait_for_processing(made.id) == made
    assert files.content(made.id).content == data
    assert files.delete(made.id).deleted
    with pytest.raises(openai.NotFoundError):
        files.content(made.id)
    assert rows(StoredFile) == rows(FileChunk) == []


def test_pages_go_on_while_their_files_are_deleted(alice):
    files = alice.sdk.files
    ids = [upload(alice, purpose=purpose) for purpose in ("vision", "user_data") * 3]

    assert [file.id for file in files.list()] == ids[::-1]
    assert [file.id for file in files.list(limit=2, order="asc", purpose="vision")] == ids[::2]
    assert [files.delete(file.id).id for file in files.list(limit=2)] == ids[::-1]


def test_a_file_is_gone_once_it_has_expired(alice):
    after = {"anchor": "created_at", "seconds": 3600}
    made = alice.sdk.files.create(file=("a.txt", b"a"), purpose="vision", expires_after=after)
    assert made.expires_at == made.created_at + 3600

    change(StoredFile, {"expires_at": clock.now() - timedelta(seconds=1)})

    assert listed(alice) == []
    assert refusal(download(alice, made.id)) == (404, "not_found")


@pytest.mark.sqlite_only
def test_curl_may_send_the_purpose_last_and_use_the_root(alice, tmp_path):
    (file := tmp_path / 'a "b".csv').write_bytes(b"x," * CHUNK_BYTES)
    form = ["-F", f"file=@{file}", "-F", "purpose=assistants", "-H", "x-agent-user-id: alice"]

    subprocess.run([need("curl"), "-sf", "--noproxy", "*", *form, f"{alice.url}/files"], check=True)

    [found] = alice.get("/files")["data"]
    assert (found["filename"], found["media_type"], found["bytes"]) == (
        file.name,
        "text/csv",
        2 * CHUNK_BYTES,
    )


def part(name, value, more=""):
    return f'--b\r\nContent-Disposition: form-data; name="{name}"{more}\r\n\r\n{value}\r\n'


FILE, PURPOSE, END = part("file", "x", '; filename="a"'), part("purpose", "vision"), "--b--\r\n"
FORM = "multipart/form-data; boundary=b"


def test_a_bad_form_gets_an_error_that_names_the_cause_and_leaves_nothing(alice):
    cases = [
        ("application/json", "{}", 400, "body"),
        ("multipart/form-data", FILE + PURPOSE + END, 400, "body"),
        (FORM, "", 400, "body"),
        (FORM, PURPOSE + FILE, 400, "body"),
        (FORM, "--b\r\nno header\r\n\r\n" + END, 400, "body"),
        (FORM, PURPOSE + END, 400, "file"),
        (FORM, PURPOSE + part("file", "x") + END, 400, "file"),
        (FORM, PURPOSE + FILE + FILE + END, 400, "file"),
        (FORM, FILE + END, 400, "purpose"),
        (FORM, part("purpose", "assistants_output\0") + FILE + END, 400, "purpose"),
        (FORM, PURPOSE + FILE + part("expires_after[seconds]", 59) + END, 400, "expires_after[seconds]"),
        (
            FORM,
            PURPOSE + FILE + part("expires_after[anchor]", "created_at") + END,
            400,
            "expires_after[seconds]",
        ),
        (FORM, PURPOSE + FILE + part("expires_after", 3600) + END, 400, "expires_after"),
        (FORM, PURPOSE * 2000 + FILE + END, 413, "body"),
    ]
    for kind, body, *expected in cases:
        reply = alice.http.post("/files", content=body, headers={"content-type": kind})
        assert [reply.status_code, reply.json()["error"]["param"]] == expected, body[:200]

    assert rows(StoredFile) == []


def test_a_form_may_name_a_charset_as_javas_clients_do(alice):
    headers = {"content-type": "multipart/form-data; charset=ISO-8859-1; boundary=b"}

    assert ok(alice.http.post("/files", content=FILE + PURPOSE + END, headers=headers))["bytes"] == 1


def test_a_name_is_only_a_name(alice):
    names = {
        "../../etc/passwd": "passwd",
        "C:\\Users\\a.txt": "a.txt",
        'say "hi"; x=y.txt': 'say "hi"; x=y.txt',
        "a\r\nSet-Cookie: a=b": "a__Set-Cookie: a=b",
        "photo\u202egnp.exe": "photo_gnp.exe",
        "日本語 100%.txt": "日本語 100%.txt",
        "..": "file",
        "a" * 999 + ".pdf": "a" * 238 + "…" + "a" * 12 + ".pdf",
    }
    for given, kept in names.items():
        made = ok(post_file(alice, name=given))
        headers = download(alice, made["id"]).headers
        assert made["filename"] == kept
        assert headers["content-disposition"].startswith("attachment; filename")
        assert "set-cookie" not in headers


@pytest.mark.e2e
@pytest.mark.sqlite_only
def test_a_browser_uploads_with_form_data_and_no_download_runs_as_a_page(api):
    script = "<script>localStorage.ran = 1</script>"
    pages = {
        "text/html": script,
        "image/svg+xml": f'<svg xmlns="http://www.w3.org/2000/svg">{script}</svg>',
        "application/xml": f'<html xmlns="http://www.w3.org/1999/xhtml">{script}</html>',
        "text/javascript": "localStorage.ran = 1",
        "image/png": script,
    }
    send = """async ([type, text]) => {
        const body = new FormData();
        body.append("file", new File([text], "ü.html", {type}));
        body.append("purpose", "user_data");
        const file = await (await fetch("/v1/files", {method: "POST", body})).json();
        const url = `/v1/files/${file.id}/content`;
        const blob = URL.createObjectURL(await (await fetch(url)).blob());
        const tag = Object.assign(document.createElement("script"), {src: url});
        await new Promise(done => { tag.onload = tag.onerror = done; document.body.append(tag); });
        return [url, (await (await fetch(blob)).blob()).type];
    }"""

    with browser_page(api.url) as page:
        page.goto("/liveness")
        for kind, text in pages.items():
            url, blob_type = page.evaluate(send, [kind, text])
            with page.expect_download() as saved:
                page.evaluate("url => { location = url; }", url)
            assert saved.value.suggested_filename.startswith("ü")
            assert blob_type == ("image/png" if kind == "image/png" else "application/octet-stream")
        assert page.evaluate("localStorage.ran") is None


def test_neither_the_database_nor_a_temporary_file_gets_plaintext(alice, monkeypatch):
    for name in ("TemporaryFile", "NamedTemporaryFile", "mkstemp"):
        monkeypatch.setattr(tempfile, name, None)

    upload(alice, b"private content " * (CHUNK_BYTES // 5), "private name", "private/media-type")

    assert b"private" not in b"".join(raw_values())


@pytest.mark.parametrize("fault", ["swapped", "of another file", "cut short"])
def test_a_chunk_opens_only_in_its_own_file_and_position(alice, fault):
    mine, other = (upload(alice, os.urandom(2 * CHUNK_BYTES)) for _ in range(2))
    if fault == "cut short":
        change(StoredFile, {"size": CHUNK_BYTES}, public_id=mine)
    else:
        [moved] = (
            rows(FileChunk, file_id=mine, position=1)
            if fault == "swapped"
            else rows(FileChunk, file_id=other, position=0)
        )
        change(FileChunk, {"body": moved.body}, file_id=mine, position=0)

    assert refusal(download(alice, mine)) == (403, "hosted_session_identity_mismatch")


def test_a_download_that_fails_midway_does_not_look_whole(alice):
    file_id = upload(alice, os.urandom(2 * CHUNK_BYTES))
    change(FileChunk, {"body": b"\x01" + bytes(40)}, position=1)

    with pytest.raises(httpx.RemoteProtocolError):
        download(alice, file_id)


def test_a_file_that_is_too_large_is_refused_before_it_has_been_sent(alice, settings):
    assert SlowUpload(alice, 2**30).answer() == (413, "file_too_large")

    settings.AGENTHOST_MAX_FILE_BYTES = 100_000
    unannounced = SlowUpload(alice)
    unannounced.send(bytes(200_000))

    assert unannounced.answer() == (413, "file_too_large")
    assert refusal(post_file(alice, bytes(100_001))) == (413, "file_too_large")
    assert [upload(alice, bytes(100_000))] == [row.public_id for row in rows(StoredFile)]


@pytest.mark.parametrize(("setting", "limit"), [("MAX_USER_FILES", 3), ("MAX_USER_FILE_BYTES", 3_000_000)])
def test_parallel_uploads_cannot_pass_a_users_limit(alice, bob, settings, setting, limit):
    setattr(settings, f"AGENTHOST_{setting}", limit)

    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: post_file(alice, bytes(1_000_000)), range(8)))

    assert [refusal(one) for one in replies if not one.is_success] == [(413, "file_quota_exceeded")] * 5
    upload(bob)
    alice.sdk.files.delete(listed(alice)[0])
    upload(alice, bytes(1_000_000))


def test_half_an_upload_is_never_seen_holds_nobody_up_and_goes_when_its_client_does(alice):
    agents.recall()
    slow = SlowUpload(alice, 3 * CHUNK_BYTES)
    slow.send(bytes(2 * CHUNK_BYTES))
    [chunk] = wait_until(lambda: rows(FileChunk))

    assert listed(alice) == []
    assert refusal(download(alice, chunk.file_id)) == (404, "not_found")
    assert alice.say()["status"] == "completed"
    slow.connection.close()
    wait_until(lambda: not rows(StoredFile) and not rows(FileChunk))


def test_a_suspension_stops_every_route_and_an_upload_under_way(alice):
    file_id, slow = upload(alice), SlowUpload(alice, 0)
    wait_until(lambda: rows(StoredFile, complete=False))

    policy.suspend_user(owner_of("alice"), True, **BY)

    assert slow.finish() == (403, "user_suspended")
    replies = [post_file(alice), download(alice, file_id), alice.http.get("/files")]
    replies += [alice.http.request(method, f"/files/{file_id}") for method in ("GET", "DELETE")]
    assert {refusal(reply) for reply in replies} == {(403, "user_suspended")}


def test_transfers_count_as_requests_and_follow_cors(api, alice, settings):
    settings.AGENTHOST_CORS_ORIGINS = ("https://app.example",)
    page, stranger = (api.user("bob", headers={"origin": f"https://{at}.example"}) for at in ("app", "other"))

    headers = download(page, upload(page)).headers

    assert headers["access-control-allow-origin"] == "https://app.example"
    assert "content-disposition" in headers["access-control-expose-headers"]
    assert refusal(post_file(stranger)) == (403, "origin_not_allowed")
    settings.AGENTHOST_MAX_USER_REQUESTS, slow = 1, SlowUpload(alice, 0)
    wait_until(lambda: rows(StoredFile, complete=False))
    assert refusal(post_file(alice)) == (429, "rate_limit_exceeded")
    assert slow.finish()[0] == 200
