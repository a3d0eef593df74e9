"""What any release stored must open, whole, and go on."""

import gzip
import json

import pytest
from django.db import connection

from tests.behaviour.steps import decide, shown
from tests.release import backups
from tests.release.record import KINDS, STORED, environment
from tests.support.client import answer, events, text


@pytest.mark.e2e
@pytest.mark.parametrize("release", sorted(path.name for path in STORED.iterdir()))
def test_a_stored_release_opens_and_resumes(release, deployment, cluster, model, ledger, tmp_path):
    stored, backup = STORED / release / connection.vendor, tmp_path / "backup"
    backup.write_bytes(gzip.decompress(stored.with_suffix(".gz").read_bytes()))
    known = json.loads(stored.with_suffix(".json").read_text())
    database, told = backups.new_database(cluster, tmp_path), known["responses"]
    backups.restore(cluster, backup, database)
    deployment.env |= environment(database, model.url, ledger.path)

    for command in (["migrate"], ["preflight"], ["audit", "verify", "--head", known["head"]]):
        done = deployment.run(*command)
        assert done.returncode == 0, done.stdout + done.stderr
    used = json.loads(deployment.run("usage", "--tenant", "acme", "--format", "json").stdout)
    assert {row["user"]: row["turns"] for row in used}["alice"] >= len(told)
    # The stored events are as old as the release.
    alice = deployment.serve(AGENTHOST_EVENT_SECONDS=str(10**9)).user("alice", key=known["key"])

    for response in told.values():
        assert alice.get(f"/responses/{response['id']}").items() >= response.items()
    replay = alice.http.get(f"/responses/{told['right']['id']}?stream=true").text.split("\n")
    assert list(events(replay))[-1]["response"]["output"] == told["right"]["output"]
    assert deployment.run("prune").returncode == 0
    assert json.loads(text(alice.say(after=told["left"]))) == {"heard": ["one", "left"], "count": 3}
    assert text(alice.say("d", model="remember", conversation="notes")) == "c a b c"
    for kind in KINDS:
        done = alice.say(decide(told[kind]), after=told[kind])
        assert shown(done) == {"heard": ["one", "pay 5"], "results": ["receipt 5"]}, kind
    assert ledger.paid == [5] * len(KINDS)
    assert text(alice.say(answer(told["workflow"], "true"), after=told["workflow"])) == "Pay 42."
    refused = deployment.run("erase", "--tenant", "acme", "--user", "held", "--reason", "Asked", "--yes")
    assert "legal hold" in refused.stderr
