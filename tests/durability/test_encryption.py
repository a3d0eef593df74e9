"""No content is stored in the clear, and none opens anywhere but in its own row."""

import json
import secrets
import subprocess
from itertools import permutations
from pathlib import Path

import pytest
from django.db import connection

import agenthost
from agenthost.governance.erasure import erase_user
from sessions_app import codec
from sessions_app.models import Approval, AuditEntry, EndUser, EventBatch, Item, Memory, Session, Turn
from sessions_app.stores.deletion import user_data_models
from tests.behaviour import kinds
from tests.behaviour.conftest import ledger, model  # noqa: F401
from tests.behaviour.steps import decide
from tests.durability.looking import in_the_clear
from tests.governance.people import BY, PLACES, exported, leave_traces, owner_of
from tests.support.admin import operator, path_of, words
from tests.support.agents import gated, payer, recall
from tests.support.client import events, ok
from tests.support.database import change, content, encrypted_fields, everything_stored, raw_values, rows

MISMATCH = "hosted_session_identity_mismatch"
# The other columns of user data that could hold text. docs/identity.md says that these stay readable.
READABLE = {
    "Action": {
        "uid",
        "response_id",
        "agent",
        "agent_version",
        "server_label",
        "tool",
        "approval_id",
        "outcome",
    },
    "Approval": {"public_id", "status", "fingerprint", "tool", "decider", "decider_name"},
    "Checkpoint": {"bases", "codec"},
    "Delivery": {"public_id", "event", "object_id", "status", "result"},
    "Feedback": {"uid", "agent", "agent_version", "rating"},
    "FileChunk": {"file_id"},
    "FileUse": {"file_id"},
    "FormerMetadata": {"uid"},
    "Item": {"public_id", "source"},
    "Memory": {"agent", "uid", "key_digest", "folder"},
    "Session": {"agent", "kind", "key", "uid"},
    "SharedPrompt": {"digest"},
    "SpentKey": {"digest"},
    "StoredFile": {"public_id", "purpose"},
    "TurnSteps": {"prompt"},
    "UserUsage": {"agent"},
    "Turn": {
        *("response_id", "status", "call_id", "prompt", "open_approvals", "notes"),
        *(f"{name}_digest" for name in ("transcript", "hidden", "state", "instructions", "chat", "preamble")),
        *("retry_digest", "body_digest", "agent_version"),
    },
}


def flipped(value, at=-1):
    changed = bytearray(value)
    changed[at] ^= 1
    return bytes(changed)


def refusals_of(user_id):
    found = rows(AuditEntry, action="identity.refused", subject=owner_of(user_id).id)
    return [entry.details["code"] for entry in found]


def stored_bytes(request):
    """The tables, and the database's files with its log."""
    if connection.vendor == "sqlite":
        files = Path(connection.settings_dict["NAME"]).parent.glob("*.sqlite3*")
        # Closing a file would drop this process's locks on it.
        return b"".join([*raw_values(), *(read_in_a_child(file) for file in files)])
    cluster = request.getfixturevalue("postgres")
    newest = sorted((cluster.folder / "data/pg_wal").glob("0*"), key=lambda file: file.stat().st_mtime)[-2:]
    return b"".join([*raw_values(), *(file.read_bytes() for file in newest)])


def read_in_a_child(file):
    return subprocess.run(["cat", file], capture_output=True).stdout


@pytest.mark.sqlite_only
def test_each_column_that_could_hold_content_is_encrypted_or_known_to_be_readable():
    roomy = ("BinaryField", "CharField", "JSONField", "TextField")
    plain = {
        table.__name__: {field.name for field in table._meta.fields if field.get_internal_type() in roomy}
        - set(encrypted_fields(table))
        for table in user_data_models()
    }

    assert {name: fields for name, fields in plain.items() if fields} == READABLE


def test_nothing_that_a_user_or_an_agent_said_is_in_the_clear(api, request):
    who = f"u{secrets.token_hex(4)}"
    leave_traces(api, who)
    said = [f"{who}-{place}".encode() for place in PLACES if place != "call"]

    assert [one for one in said if one not in everything_stored()] == []
    assert in_the_clear(said, stored_bytes(request)) == []
    assert in_the_clear([who.encode()], stored_bytes(request)), "The search does not see what is readable."


def test_every_kind_of_agent_leaves_nothing_in_the_clear(alice, model, ledger, request):  # noqa: F811
    word, amount = secrets.token_hex(8), 10**12 + secrets.randbelow(10**12)
    for kind in kinds.KINDS:
        kinds.load(kind).register(kind, model.url, ledger.pay)
        asked = alice.say(f"pay {amount}", after=alice.say(f"{word} " * 2000, model=kind))
        assert alice.wait(alice.say(decide(asked), after=asked, background=True))["status"] == "completed"

    assert ledger.paid == [amount] * len(kinds.KINDS)
    assert in_the_clear([word.encode(), str(amount).encode()], stored_bytes(request)) == []


def test_every_encrypted_value_opens_only_in_its_own_row_and_column(api):
    gate = gated()
    owners = {owner.id: owner for owner in (leave_traces(api, "carol"), leave_traces(api, "dave"))}
    api.user("carol").say(model="gated", background=True)  # Only a running turn has a handover.
    api.user("carol").say("pay", model="hoarder")  # And only an open approval its asker.
    assert gate.entered.acquire(timeout=30)
    values = [
        (owners[row.end_user_id], row, field)
        for table in user_data_models()
        for row in rows(table)
        for field in encrypted_fields(table)
        if getattr(row, field)
    ]

    every_field = {(table, field) for table in user_data_models() for field in encrypted_fields(table)}
    assert {(type(row), field) for _, row, field in values} == every_field, "Fill the new field."
    for owner, row, field in values:
        codec.read(owner, row, field)
    for (owner, row, field), (_, other, its_field) in permutations(values, 2):
        with pytest.raises(codec.Tampered):
            codec.decode(owner, row.place(field), getattr(other, its_field))


@pytest.mark.parametrize("harm", ["altered", "moved", "emptied", "plain", "source", "key"])
def test_an_edited_message_is_served_nowhere_and_is_audited(alice, bob, harm):
    turns = recall()
    first = alice.say("one", conversation="c")
    bob.say("his")
    said, _, his, _ = rows(Item)
    plain = json.dumps(json.loads(content(said, "body")) | {"role": "developer"}).encode()
    if harm == "key":
        change(EndUser, {"data_key": owner_of("bob").data_key}, user_id="alice")
    elif harm == "source":
        change(Item, {"source": "host"}, id=said.id)
    else:
        body = {"altered": flipped(said.body), "moved": his.body, "emptied": b"", "plain": plain}[harm]
        change(Item, {"body": body}, id=said.id)
    turns.clear()

    assert alice.refusal(conversation="c") == (403, MISMATCH)
    assert alice.refusal([{"type": "item_reference", "id": said.public_id}]) == (403, MISMATCH)
    for path in (
        f"/responses/{first['id']}/input_items",
        "/conversations/c/items",
        f"/conversations/c/items/{said.public_id}",
    ):
        assert alice.http.get(path).status_code == 403
    assert (turns, refusals_of("alice")) == ([], [MISMATCH])
    assert bob.say()["status"] == "completed"


@pytest.mark.parametrize(
    ("table", "field", "path"),
    [
        (Turn, "request", "/responses/{id}"),
        (Turn, "ending", "/responses/{id}"),
        (Session, "metadata", "/conversations/c"),
    ],
)
@pytest.mark.parametrize("harm", [flipped, lambda _: b""], ids=["altered", "emptied"])
def test_other_altered_content_is_refused_too(alice, table, field, path, harm):
    recall()
    response = alice.say(conversation="c")
    ok(alice.http.post("/conversations/c", json={"metadata": {"a": "b"}}))
    change(table, {field: harm(getattr(rows(table)[0], field))})

    assert alice.http.get(path.format(**response)).status_code == 403
    assert refusals_of("alice") == [MISMATCH]


@pytest.mark.parametrize(("table", "field"), [(Turn, "state"), (Approval, "ref"), (Approval, "item")])
def test_a_pause_with_an_emptied_value_runs_nothing(alice, table, field):
    seen = payer()
    asked = alice.say("pay 5", model="payer")
    change(table, {field: b""})

    assert alice.refusal(decide(asked), model="payer", previous_response_id=asked["id"]) == (403, MISMATCH)
    assert seen.paid == []


def test_a_user_whose_key_was_altered_can_be_erased_while_a_turn_runs(alice):
    gate = gated()
    alice.say(model="gated", background=True)
    assert gate.entered.acquire(timeout=30)
    change(EndUser, {"data_key": flipped(owner_of("alice").data_key)})

    assert erase_user(owner_of("alice"), **BY).finished_at
    assert rows(Turn) == []


def test_an_altered_stream_ends_with_an_error(alice):
    recall()
    response = alice.wait(alice.say(background=True))
    last = rows(EventBatch)[-1]
    change(EventBatch, {"events": flipped(last.events)}, id=last.id)

    replay = alice.http.get(f"/responses/{response['id']}?stream=true").text.split("\n")

    assert [event["code"] for event in events(replay)] == [MISMATCH] == refusals_of("alice")


def test_a_memory_given_to_another_agent_is_audited_although_the_agent_swallows_the_error(alice):
    async def run(turn):
        try:
            yield str(await turn.memory.items())
        except Exception:
            yield "refused"
        await turn.memory.put("key", "kept")

    for name in ("one", "other"):
        agenthost.register(name, run)
    alice.say(model="one")
    change(Memory, {"agent": "other"})

    assert "kept" not in json.dumps(alice.say(model="other"))
    assert refusals_of("alice") == [MISMATCH]


def test_altered_content_breaks_no_page_or_export_and_can_be_erased(api):
    gate, carol = gated(), leave_traces(api, "carol")
    api.user("carol").say("pay", model="hoarder")
    api.user("carol").say(model="gated", background=True)
    assert gate.entered.acquire(timeout=30)
    for table in user_data_models():
        change(table, dict.fromkeys(encrypted_fields(table), b"\x01" + bytes(40)))
    admin = operator("root", "administrator")

    pages = [path_of("approvals"), path_of("failures"), path_of("user", {"user_id": carol.id})]
    for session in rows(Session, agent="hoarder"):
        assert admin.post(path_of("session_reveal", {"session_id": session.id}), BY).status_code == 302
        pages.append(path_of("session", {"session_id": session.id}))
    assert [page for page in pages if "Altered in the database" not in words(admin.get(page))] == []
    assert refusals_of("carol") == [MISMATCH]
    assert "UNREADABLE.txt" in exported(carol)
    assert erase_user(carol, **BY).finished_at
    assert rows(Turn) == rows(Approval) == []
