"""Files under deletion, pruning, holds, export, erasure and restores, in the database and in a storage."""

import asyncio
import io
import json
import os
import threading
import zipfile
from datetime import timedelta

import pytest
from django.core.files.storage import FileSystemStorage

import agenthost
from agenthost.governance import erasure, holds, policy
from agenthost.governance.errors import Refused
from agenthost.governance.export import export_user
from agenthost.runtime import file_store
from sessions_app import clock
from sessions_app.models import FileChunk, Session, StorageObject, StoredFile
from sessions_app.stores import file_storage
from sessions_app.stores.files import CHUNK_BYTES
from tests.durability.ledger import tables
from tests.governance.people import BY, owner_of, tenant
from tests.support.client import ok, refusal
from tests.support.database import change, everything_stored, lose_lease, prune_now, rows
from tests.support.files import SlowUpload, download, listed, post_file, upload
from tests.support.servers import wait_until

LARGE = b"private " + os.urandom(CHUNK_BYTES) + b"private"
GONE = (404, "not_found")


class Flaky(FileSystemStorage):
    """Runs `before` first."""

    before = staticmethod(lambda: None)

    def _save(self, name, content):
        self.before()
        return super()._save(name, content)

    def path(self, name):
        if self.before is down:
            down()
        return super().path(name)


def down():
    raise ConnectionError


@pytest.fixture
def objects(settings, tmp_path):
    """Large files go to a storage. Lists what that has."""
    backend = {"BACKEND": f"{__name__}.Flaky", "OPTIONS": {"location": tmp_path}}
    settings.STORAGES, settings.AGENTHOST_FILE_STORAGE = {**settings.STORAGES, "large": backend}, "large"
    return lambda: [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.fixture
def pause():
    """Registers an agent that makes a large file and a small one. At "wait", it then waits for this event."""
    go_on = threading.Event()

    @agenthost.agent("maker", default=True)
    async def run(turn):
        turn.state["seen"] = repr(turn.input)
        if turn.text != "nothing":
            yield agenthost.File("large.bin", LARGE)
            yield agenthost.File("small.txt", b"small")
        if turn.text == "fail":
            raise RuntimeError
        while turn.text == "wait" and not go_on.is_set():
            await asyncio.sleep(0.01)

    yield go_on
    go_on.set()


def is_empty(objects):
    return objects() == rows(StoredFile) == rows(FileChunk) == rows(StorageObject) == []


def ago(**delta):
    return clock.now() - timedelta(**delta)


def archive(owner):
    """The list of files in an export, each with its content."""
    zipped = zipfile.ZipFile(io.BytesIO(b"".join(export_user(owner, actor="test"))))
    records = map(json.loads, zipped.read("files.jsonl").splitlines())
    return [(record, zipped.read(record["path"])) for record in records]


def test_a_storage_gets_only_large_files_encrypted_and_under_names_that_say_nothing(alice, objects, settings):
    small, large = upload(alice), upload(alice, LARGE, "private.pdf")

    assert [chunk.file_id for chunk in rows(FileChunk)] == [small]
    assert len(objects()) == 2
    for path in objects():
        assert b"private" not in path.read_bytes()
        assert path.name not in large and "private" not in str(path.relative_to(path.parents[2]))
    settings.AGENTHOST_FILE_STORAGE = ""  # Each object remembers its own.
    assert download(alice, large).content == LARGE
    first, second = objects()
    first.write_bytes(second.read_bytes())
    assert archive(owner_of("alice"))[1][0]["unreadable"]
    ok(alice.http.delete(f"/files/{large}"))
    assert objects() == rows(StorageObject) == []


@pytest.mark.parametrize("what", ["response", "conversation", "retention", "session", "user", "tenant"])
def test_a_turns_files_go_with_it(alice, pause, objects, what):
    made = alice.say(conversation="c")
    alice.say("nothing", conversation="c")
    assert len(listed(alice)) == len(objects()) == 2

    if what == "retention":
        policy.change(tenant(), {"retention_days": 1}, actor="test")
        change(Session, {"active_at": ago(days=2)})
    {
        "response": lambda: ok(alice.http.delete(f"/responses/{made['id']}")),
        "conversation": lambda: ok(alice.http.delete("/conversations/c")),
        "retention": prune_now,
        "session": lambda: erasure.erase_session(owner_of("alice"), rows(Session)[0].id, **BY),
        "user": lambda: erasure.erase_user(owner_of("alice"), **BY),
        "tenant": lambda: erasure.erase_tenant(tenant(), **BY),
    }[what]()

    assert is_empty(objects)


def test_other_turns_files_and_uploads_stay(alice, pause):
    upload(alice)
    first = alice.say(conversation="c")
    before = listed(alice)
    second = alice.say(conversation="c")
    alice.say(conversation="other")

    ok(alice.http.delete(f"/responses/{second['id']}"))
    erasure.erase_session(owner_of("alice"), rows(Session, key="other")[0].id, **BY)
    prune_now()

    assert listed(alice) == before
    assert all(file_id in json.dumps(first) for file_id in before[:2])


def test_pruning_takes_the_files_of_a_turn_that_never_committed(alice, pause):
    assert alice.say("fail")["status"] == "failed"
    cited = listed(alice)
    with alice.http.stream("POST", "/responses", json={"input": "wait", "stream": True}):
        wait_until(lambda: len(listed(alice)) == 4)
        prune_now()
        assert len(listed(alice)) == 4
        lose_lease()

    prune_now()

    assert listed(alice) == cited
    assert [row.provisional for row in rows(StoredFile)] == [False, False]


def test_an_unstored_turns_files_expire_after_an_hour(alice, pause, objects):
    alice.say(store=False)
    prune_now()
    assert [file.expires_at - file.created_at for file in alice.sdk.files.list()] == [3600, 3600]

    change(StoredFile, {"expires_at": ago(seconds=1)})

    assert prune_now(dry_run=True).bytes_freed == prune_now().bytes_freed == len(LARGE) + 5
    assert is_empty(objects)


def test_retention_takes_an_idle_upload_unless_a_session_in_use_has_read_it(alice, pause):
    _, read, fresh = (upload(alice) for _ in range(3))
    parts = [{"type": "input_text", "text": "nothing"}, {"type": "input_file", "file_id": read}]
    alice.say([{"role": "user", "content": parts}])
    change(StoredFile, {"used_at": ago(days=2)}, public_id__lt=fresh)
    prune_now()
    assert len(listed(alice)) == 3

    policy.change(tenant(), {"retention_days": 1}, actor="test")
    prune_now()

    assert listed(alice) == [fresh, read]
    assert len(rows(StoredFile)) == 2


@pytest.mark.parametrize("how", ["deleted", "expired"])
def test_what_an_agent_copied_of_a_file_goes_with_it(alice, pause, how):
    file_id = upload(alice, b"abcdefghijklmnopqr")
    parts = [{"type": "input_text", "text": "nothing"}, {"type": "input_file", "file_id": file_id}]
    alice.say([{"role": "user", "content": parts}])
    assert b"YWJjZGVmZ2hpamtsbW5vcHFy" in everything_stored()

    if how == "deleted":
        ok(alice.http.delete(f"/files/{file_id}"))
    else:
        change(StoredFile, {"expires_at": ago(seconds=1)})
        prune_now()

    assert b"YWJjZGVmZ2hpamtsbW5vcHFy" not in everything_stored()


def test_a_hold_keeps_from_its_user_what_they_delete_or_what_expires(alice, pause, objects):
    deleted, expired, made = upload(alice, LARGE), upload(alice, b"expired"), alice.say()
    holds.place(owner := owner_of("alice"), **BY)

    ok(alice.http.delete(f"/files/{deleted}"))
    ok(alice.http.delete(f"/responses/{made['id']}"))
    change(StoredFile, {"expires_at": ago(seconds=1)}, public_id=expired)
    prune_now()

    assert listed(alice) == []
    assert refusal(download(alice, deleted)) == refusal(download(alice, expired)) == GONE
    assert [content for _, content in archive(owner)] == [LARGE, b"expired", LARGE, b"small"]
    holds.release(owner, **BY)
    assert is_empty(objects)


def test_an_exports_names_are_safe_on_any_system(alice):
    names = ["../../x", "CON", "a:b?.txt.", "é" * 250 + ".pdf", "same", "SAME"]
    for name in names:
        upload(alice, name.encode(), name)

    found = archive(owner_of("alice"))

    assert [content.decode() for _, content in found] == names
    endings = [record["path"].removeprefix(f"files/{record['id']}-") for record, _ in found]
    assert endings == ["x", "CON", "a%3Ab%3F.txt%2E", "é" * 98 + ".pdf", "same", "SAME"]


def test_a_restore_brings_back_no_deleted_file(api, alice, bob, pause, objects):
    kept, deleted, made = upload(alice, LARGE), upload(alice, LARGE), alice.say(conversation="c")
    alice.say("nothing", conversation="c")
    upload(bob, LARGE)
    backup = tables.back_up()
    ok(alice.http.delete(f"/files/{deleted}"))
    ok(alice.http.delete(f"/responses/{made['id']}"))
    erasure.erase_user(owner_of("bob"), **BY)

    tables.restore(api, backup)
    assert len(rows(StoredFile)) == 5
    tables.reconcile(api)

    assert (
        {row.public_id for row in rows(StoredFile)} == {row.file_id for row in rows(StorageObject)} == {kept}
    )
    assert download(alice, kept).content == LARGE


def test_pruning_takes_what_a_dead_process_left_of_an_upload(alice, objects, monkeypatch):
    async def nothing(*_):
        ended.set()

    ended = threading.Event()
    monkeypatch.setattr(file_store.Writer, "_discard", nothing)
    monkeypatch.setattr(file_storage, "confirm", lambda _: None)
    slow = SlowUpload(alice, 3 * CHUNK_BYTES)
    slow.send(bytes(2 * CHUNK_BYTES))
    wait_until(objects)
    slow.connection.close()
    assert ended.wait(30)
    prune_now()
    assert objects(), "Its writer may be alive."

    change(StoredFile, {"expires_at": ago(seconds=1)})
    change(StorageObject, {"saving_until": ago(seconds=1)})
    prune_now()

    assert is_empty(objects)


def test_an_erasure_is_not_finished_while_the_storage_has_a_part(alice, objects, monkeypatch):
    file_id = upload(alice, LARGE)
    with monkeypatch.context() as patch:
        patch.setattr(Flaky, "before", staticmethod(down))
        assert refusal(download(alice, file_id)) == (503, "storage_unavailable")
        assert refusal(post_file(alice, LARGE)) == (503, "storage_unavailable")
        with pytest.raises(Refused, match="storage of files"):
            archive(owner_of("alice"))
        receipt = erasure.erase_user(owner_of("alice"), **BY)
        assert (receipt.finished_at, prune_now().failures) == (None, 1)

    prune_now()

    receipt.refresh_from_db()
    assert receipt.finished_at
    assert is_empty(objects)


def test_a_slow_storage_holds_nobody_up_and_an_object_that_lands_after_an_erasure_goes(
    alice, bob, objects, monkeypatch
):
    entered, go_on = threading.Event(), threading.Event()
    monkeypatch.setattr(Flaky, "before", staticmethod(lambda: (entered.set(), go_on.wait(30))))
    slow = SlowUpload(alice, len(LARGE) + 20_000)
    slow.send(LARGE + bytes(20_000))
    assert entered.wait(30)

    upload(bob)
    assert erasure.erase_tenant(tenant(), **BY).finished_at is None
    go_on.set()

    assert slow.finish() == (409, "erasure_in_progress")
    assert is_empty(objects)
