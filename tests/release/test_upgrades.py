"""What any release stored must open, whole, and go on."""

import base64
import gzip
import io
import json
import zipfile
from datetime import UTC, datetime, timedelta

import openai
import pytest
from django.db import connection

from tests.behaviour.steps import decide, shown
from tests.release import backups
from tests.release.record import STORED, environment, lasting_environment
from tests.release.traffic import KINDS, LARGE_FILE, PLAIN_AGENTS, approval_id, operator, with_key
from tests.support import chat
from tests.support.client import answer, events, ok, refusal, text
from tests.support.files import download
from tests.support.reviews import USED, continued
from tests.support.servers import wait_until
from tests.support.webhooks import Receiver
from tests.transfer.sites import query

pytestmark = pytest.mark.e2e
RELEASES = sorted(path.name for path in STORED.iterdir())
SINCE_2 = [name for name in RELEASES if not name.startswith("1.")]


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


@pytest.fixture
def unpack(release, tmp_path):
    """Gives the path of one of the release's files, by its suffix."""

    def unpacked(suffix, path=tmp_path / "unpacked"):
        path.write_bytes(gzip.decompress((STORED / release / f"{connection.vendor}{suffix}").read_bytes()))
        return path

    return unpacked


@pytest.fixture
def database(cluster, tmp_path):
    return backups.new_database(cluster, tmp_path)


@pytest.fixture
def known(release, unpack, database, deployment, model, ledger, receiver, tmp_path):
    """What the release's clients were told. The deployment gets its ledger and storage, and no rows yet."""
    known = json.loads((STORED / release / f"{connection.vendor}.json").read_text())
    deployment.env |= environment(database, model.url, ledger.path)
    if release in SINCE_2:
        deployment.env |= lasting_environment(tmp_path / "storage", receiver.port)
        unpack(".ledger.gz", ledger.path.with_suffix(".sqlite3"))
        for name, data in known["storage"].items():
            (path := tmp_path / "storage" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(base64.b64decode(data))
    return known


def run(deployment, *command):
    done = deployment.run(*command)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("release", RELEASES)
def test_a_stored_release_opens_and_resumes(known, unpack, database, deployment, cluster, ledger):
    backups.restore(cluster, unpack(".gz"), database)
    told = known["responses"]

    for command in (["migrate"], ["preflight"], ["audit", "verify", "--head", known["head"]]):
        run(deployment, *command)
    used = json.loads(deployment.run("usage", "--tenant", "acme", "--format", "json").stdout)
    assert {row["user"]: row["turns"] for row in used}["alice"] >= len(told)
    # The stored events are as old as the release.
    alice = deployment.serve(AGENTHOST_EVENT_SECONDS=str(10**9)).user("alice", key=known["key"])

    for response in told.values():
        assert alice.get(f"/responses/{response['id']}").items() >= response.items()
    replay = alice.http.get(f"/responses/{told['right']['id']}?stream=true").text.split("\n")
    assert list(events(replay))[-1]["response"]["output"] == told["right"]["output"]
    run(deployment, "prune", "--accept-clock")  # The host has been off since the release.
    assert json.loads(text(alice.say(after=told["left"]))) == {"heard": ["one", "left"], "count": 3}
    assert text(alice.say("d", model="remember", conversation="notes")) == "c a b c"
    for kind in KINDS:
        done = alice.say(decide(told[kind]), after=told[kind])
        assert shown(done) == {"heard": ["one", "pay 5"], "results": ["receipt 5"]}, kind
    assert ledger.paid == [5] * len(KINDS)
    assert text(alice.say(answer(told["workflow"], "true"), after=told["workflow"])) == "Pay 42."
    refused = deployment.run("erase", "--tenant", "acme", "--user", "held", "--reason", "Asked", "--yes")
    assert "legal hold" in refused.stderr


@pytest.mark.parametrize("release", SINCE_2)
def test_what_came_with_version_2_opens_and_goes_on(
    known, unpack, database, deployment, cluster, ledger, receiver
):
    backups.restore(cluster, unpack(".gz"), database)
    deployment.env["AGENTHOST_AGENTS"] = PLAIN_AGENTS
    run(deployment, "migrate")
    # No setting keeps an Idempotency-Key for more than a day.
    now = datetime.now(UTC)
    today, tomorrow = (f"{day:%Y-%m-%d %H:%M:%S}" for day in (now, now + timedelta(days=1)))
    query(database, f"UPDATE sessions_app_turn SET finished_at = '{today}' WHERE body_digest IS NOT NULL")
    query(database, f"UPDATE sessions_app_spentkey SET until = '{tomorrow}'")
    run(deployment, "prune", "--accept-clock")
    assert "reviewer" in run(deployment, "roles", "list")

    # With no worker at first, so that nothing changes while it is read.
    server = deployment.serve()
    bob, ops = server.user("bob", key=known["key"]), operator(server, known["operator"])
    check_records(known, ops)
    check_content(known, server, bob)
    check_governance(known, server, ops)
    check_sessions_go_on(known, bob)
    deployment.worker()
    check_unfinished_work(known, bob, ops, receiver)
    assert sorted(ledger.paid) == [1, 3, 4]


def check_records(known, ops):
    for name in ("usage", "actions"):
        for now, then in zip(ops("GET", f"/{name}", user="bob")["data"], known[name], strict=True):
            assert now.items() >= then.items()
    assert float(known["usage"][0]["cost"]) > 0
    assert [price["agent"] for price in ops("GET", "/prices")["data"]] == ["helpdesk"]
    assert ops("GET", "/policy")["user_turns_per_minute"] == 1000
    for name in ("feedback", "tool_failures"):
        [row] = ops("GET", f"/{name}")["data"]
        assert (row["agent"], row["response_id"]) == ("helpdesk", known["look up"]["id"])
    for delivery in known["delivered"]:
        assert ops("GET", f"/deliveries/{delivery['id']}").items() >= delivery.items()
    denied = ops("GET", f"/approvals/{approval_id(known['denied'])}")
    assert (denied["status"], denied["reviewer"], denied["arguments"]) == ("denied", "rita", '{"amount": 2}')


def check_content(known, server, bob):
    [citation] = known["report"]["output"][-1]["content"][-1]["annotations"]
    files = [known["note"], known["large file"], citation["file_id"]]
    assert [download(bob, file).content for file in files] == [b"A note.", LARGE_FILE, b"total,40\n"]
    assert bob.get(f"/responses/{known['look up']['id']}/feedback").items() >= known["rating"].items()
    # Steps, and what only a hold keeps.
    kept = {
        "bob": ["small-model", "Be kind. " * 300, "No order 7."],
        "held": ["unstored words", "former topic"],
    }
    for user, phrases in kept.items():
        reply = server.user(key=known["operator"]).http.get(f"{server.url}/ops/v1/users/{user}/export")
        with zipfile.ZipFile(io.BytesIO(reply.content)) as export:
            assert "UNREADABLE.txt" not in export.namelist()
            content = b"".join(map(export.read, export.namelist())).decode()
        assert [phrase for phrase in phrases if phrase not in content] == []


def check_governance(known, server, ops):
    assert ops("GET", "/users/held")["holds"] == known["holds"]
    left = ops("DELETE", "/users/held/hold", hold=known["holds"][0]["id"], reason="Closed")
    assert (left["held"], left["holds"]) == (True, known["holds"][1:])
    for receipt in known["receipts"]:
        assert ops("GET", f"/erasures/{receipt['id']}").items() >= receipt.items()
    for name in ("suspended", "suspended and erased"):
        user = server.user(name, key=known["key"])
        assert user.refusal(model="helpdesk") == (403, "user_suspended")
        ops("DELETE", f"/users/{name}/suspension", reason="Resolved")
        assert user.say(model="helpdesk")["status"] == "completed"


def check_sessions_go_on(known, bob):
    """All but the keyed ones were stored under the agent's old name."""
    before = json.loads(text(known["report"]))
    assert json.loads(text(bob.say(model="helpdesk", conversation="desk"))) == before | {"count": 4}
    before = json.loads(known["chat"][-1]["content"])
    replayed = chat.reply_to(bob, [*known["chat"], chat.user("three")], model="helpdesk")
    assert json.loads(replayed["content"]) == before | {"count": 3}
    before = json.loads(text(known["look up"]))
    compacted = bob.say([*known["compacted"]["output"], chat.user("more")], model="helpdesk")
    assert json.loads(text(compacted)) == before | {"count": 3}
    assert ok(with_key(bob, "kept"))["id"] == known["keyed"]["id"]
    assert refusal(with_key(bob, "spent"))[0] == 400
    assert text(bob.say(decide(known["of version 1"]), after=known["of version 1"])) == "Version 1 paid."


def check_unfinished_work(known, bob, ops, receiver):
    assert bob.wait(known["queued"])["status"] == "completed"
    ops("POST", f"/approvals/{approval_id(known['in review'])}/approve", reviewer="rita", reason="Checked")
    for name in ("approved", "in review"):
        assert text(continued(bob, approval_id(known[name]))) == "Version 2 paid."

    def received():
        return {json.loads(request.body)["id"]: request for request in receiver.requests}

    pending = {delivery["id"] for delivery in known["pending"]}
    wait_until(lambda: pending <= set(received()), what="the pending deliveries")
    request = received()[pending.pop()]
    client = openai.OpenAI(api_key="unused", webhook_secret=known["webhook"]["secret"])
    client.webhooks.verify_signature(request.body, request.headers)


@pytest.mark.parametrize("release", SINCE_2)
def test_a_releases_backup_is_restored_and_its_ledger_replayed(known, unpack, deployment, ledger):
    deployment.env["AGENTHOST_AGENTS"] = PLAIN_AGENTS

    assert "Replayed the ledger" in run(deployment, "restore", unpack(".backup.gz"))

    server = deployment.serve()
    bob, ops = server.user("bob", key=known["key"]), operator(server, known["operator"])
    assert ops("GET", "/audit/verify")["intact"]
    assert download(bob, known["large file"]).content == LARGE_FILE
    assert bob.get(f"/responses/{known['queued']['id']}")["status"] == "failed"
    assert text(bob.say(decide(known["of version 1"]), after=known["of version 1"])) == "Version 1 paid."
    # These came after the backup.
    carol, asked = server.user("carol", key=known["key"]), known["used later"]
    assert carol.refusal(decide(asked), model="refunds", previous_response_id=asked["id"]) == USED
    assert "erased later" not in [user["id"] for user in ops("GET", "/users")["data"]]
    assert server.user("bob", key=known["revoked"]).refusal() == (401, "invalid_api_key")
    assert ledger.paid == [1]
