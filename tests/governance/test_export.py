import base64
import io
import json
import os
import tracemalloc
import zipfile

import pytest

import agenthost
from agenthost.governance import holds
from agenthost.governance.export import export_user
from checkpoints_app.models import Checkpoint
from sessions_app import audit, compression
from sessions_app.models import AuditEntry, EndUser, Session, StoredFile, Turn
from sessions_app.scopes import across_users
from sessions_app.stores import turns
from tests.governance.people import BY, actions, exported, leave_traces, owner_of, unzipped
from tests.support import agents
from tests.support.client import decide, ok
from tests.support.database import change, rows


def said(session):
    inputs = (
        item["item"] for turn in session["turns"] for item in turn["items"] if item["source"] == "client"
    )
    return [item["content"][0]["text"] for item in inputs]


def test_the_layout_follows_the_partition_address(api):
    carol = leave_traces(api, "carol")
    [chain] = rows(Session, kind="chain")

    members = exported(carol)

    folder = "a-hoarder/u-carol"
    assert list(members) == [
        "user.json",
        f"{folder}/c-{chain.key}.json",
        f"{folder}/c-talk.json",
        f"{folder}/memory.json",
        f"files/{rows(StoredFile)[0].public_id}-carol-file-name.txt",
        "files.jsonl",
        "actions.jsonl",
        "usage.jsonl",
        "spent-keys.json",
        "deliveries.jsonl",
        "audit.jsonl",
    ]
    talk = members[f"{folder}/c-talk.json"]
    assert (talk["address"], said(talk)) == (f"{folder}/c-talk", ["carol-input", "fail", "carol-posted"])
    assert [json.loads(line)["action"] for line in members["audit.jsonl"].splitlines()] == [
        "approval.approved",
        "approval.used",
        "export",
    ]


def test_an_export_has_no_operators_name_or_reason(api, operator):
    carol, ops = leave_traces(api, "carol"), operator()
    asked = api.user("carol").say("pay", model="hoarder")
    deny = f"/approvals/{decide(asked)[0]['approval_request_id']}/deny"
    ok(ops.post(deny, params={"reason": "private doubts", "reviewer": "private reviewer"}))
    holds.place(carol, actor="operator:private name", reason="private case")
    audit.record("ledger.replay", actor="command:private", subject=carol.id, of={"reviewer": "private"})

    members = unzipped(ops.get("/users/carol/export", params={"reason": "private ticket"}).content)

    assert "private" not in json.dumps(members)
    entries = [json.loads(line) for line in members["audit.jsonl"].splitlines()]
    assert {entry["actor"] for entry in entries} == {"end user", "system", "operator"}
    assert {"approval.denied", "hold.place", "export"} <= {entry["action"] for entry in entries}


def test_an_export_is_audited_before_a_byte_is_read(api):
    carol = leave_traces(api, "carol")

    export_user(carol, actor="operator:ann", reason="Her request")

    entry = AuditEntry.objects.get(action="export")
    assert (entry.actor, entry.subject, bytes(entry.reason)) == ("operator:ann", carol.id, b"Her request")


@pytest.mark.parametrize("user_id", ["auth0|1", "..x..", "<b>&'\"", "名" * 256, "a" * 256, None])
def test_any_user_id_unpacks_inside_its_folder(api, tmp_path, user_id):
    agents.recall()
    api.user(headers={"x-agent-user-id": user_id.encode()} if user_id else {}).say(
        "nul \0 and 🙂", conversation="c"
    )

    data = b"".join(export_user(owner_of(user_id or ""), actor="test"))
    zipfile.ZipFile(io.BytesIO(data)).extractall(tmp_path)

    [file] = tmp_path.glob("a-recall/u-*/c-c.json" if user_id else "a-recall/c-c.json")
    assert str(file.relative_to(tmp_path)) in unzipped(data)
    assert said(json.loads(file.read_bytes())) == ["nul \0 and 🙂"]
    assert unzipped(data)["user.json"]["user_id"] == user_id


def test_sessions_whose_names_would_clash_each_get_a_file(alice):
    agents.recall()
    alice.say("chain")
    alice.say("named like it", conversation=rows(Session)[0].key)
    alice.say("deleted", conversation="c")
    holds.place(owner_of("alice"), **BY)
    ok(alice.http.delete("/conversations/c"))
    alice.say("lower", conversation="c")
    alice.say("upper", conversation="C")

    files = {name.lower(): said(body) for name, body in exported(owner_of("alice")).items() if "/c-" in name}

    assert list(files.values()) == [["chain"], ["named like it"], ["deleted"], ["lower"], ["upper"]]
    assert files["a-recall/u-alice/c-c.json"] == ["lower"]


def test_interleaved_sessions_come_out_whole_across_pages(alice, settings):
    agents.recall()
    for number in range(9):
        alice.say(str(number), conversation="abc"[number % 3])
    settings.AGENTHOST_BATCH_SIZE = 2

    members = exported(owner_of("alice"))

    assert ["".join(said(members[f"a-recall/u-alice/c-{key}.json"])) for key in "abc"] == [
        "036",
        "147",
        "258",
    ]


def test_every_checkpoint_can_be_rebuilt_from_the_export(alice):
    snapshots = [os.urandom(2000)]
    snapshots += [snapshots[0] + bytes([n]) for n in range(5)] + [b"text" * 500]

    @agenthost.agent("steps", default=True)
    async def steps(turn):
        for snapshot in snapshots:
            await turn.checkpoints.save_bytes("raw", snapshot)
        yield "done"

    alice.say(conversation="c")
    [turn] = exported(owner_of("alice"))["a-steps/u-alice/c-c.json"]["turns"]

    rebuilt = {}
    for saved in turn["checkpoints"]:
        data = saved["data"].encode() if saved["encoding"] == "utf-8" else base64.b64decode(saved["data"])
        difference = saved["encoding"] == "zstd-base64"
        rebuilt[saved["position"]] = (
            compression.decompress(data, rebuilt[saved["bases"][-1]]) if difference else data
        )
    assert list(rebuilt.values()) == snapshots
    assert [saved["encoding"] for saved in turn["checkpoints"]] == ["base64", *["zstd-base64"] * 5, "utf-8"]


def test_a_damaged_checkpoint_does_not_stop_an_export(api):
    carol = leave_traces(api, "carol")
    change(Checkpoint, {"payload": b"x" * 50})

    members = exported(carol)

    assert members["a-hoarder/u-carol/c-talk.json"]["turns"][0]["checkpoints"][0]["unreadable"]
    assert members["UNREADABLE.txt"].startswith("3 values") and actions()[-1] == "identity.refused"


def test_half_a_surrogate_pair_from_an_agent_is_exported(alice):
    @agenthost.agent("odd", default=True)
    async def odd(turn):
        turn.state["half"] = "\ud83d"
        await turn.memory.put("\ud83d", "\ud83d")
        yield "done"

    alice.say(conversation="c")
    members = exported(owner_of("alice"))

    assert members["a-odd/u-alice/c-c.json"]["turns"][0]["state"] == {"half": "\ud83d"}
    assert members["a-odd/u-alice/memory.json"][0]["key"] == "\ud83d"


def test_large_items_are_never_in_memory_together(alice):
    agents.recall()
    alice.say()
    [user], [turn] = rows(EndUser), rows(Turn)
    with across_users(write=True):
        bodies = [(f"n{number}", b'"%b"' % base64.b64encode(os.urandom(2**19))) for number in range(40)]
        turns.add_items(user.as_owner(), turn, "client", bodies)

    tracemalloc.start()
    try:
        size = sum(map(len, export_user(user.as_owner(), actor="test")))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert peak < 10 * 2**20 < 20 * 2**20 < size
