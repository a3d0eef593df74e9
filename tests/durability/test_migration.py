"""`migrate` encrypts what 1.0.0 stored, whatever happens to it meanwhile."""

import gzip
import json
import re
import sqlite3
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest
from django.db import connection

from sessions_app.routing import OWN_APPS
from tests.durability.looking import in_the_clear
from tests.governance.people import unzipped
from tests.release import backups
from tests.release.conftest import cluster  # noqa: F401
from tests.release.record import STORED, environment
from tests.support.processes import ROOT
from tests.support.servers import wait_until
from tests.transfer.sites import everything, query, refused, succeeded

pytestmark = pytest.mark.e2e
# Something from each kind of content in the stored release.
CONTENT = [
    b"input_text",
    b"output_text",
    b"response.queued",
    b'"count":',
    b"padding",
    b'"amount',
    b'["last"',
    b"completed_at",
]
# How 1.0.0 starts, loads a user, and records an operator's action.
OLD_STATEMENTS = [
    'SELECT "sessions_app_sealkey"."wrapped", "sessions_app_sealkey"."created_at" FROM sessions_app_sealkey',
    "SELECT a.id, a.tokens_day FROM sessions_app_enduser a",
    "INSERT INTO sessions_app_auditentry"
    " (id, at, action, actor, tenant, details, reason, reason_salt, reason_digest, mac)"
    " SELECT id + 1, at, action, actor, tenant, details, reason, reason_salt, reason_digest, mac"
    " FROM sessions_app_auditentry ORDER BY id DESC LIMIT 1",
]
# Dies in its Nth batch, after the rows are written and before they are committed.
KILLED = """
import os, sys, django
from importlib import import_module
from django.core.management import call_command
django.setup()
conversion = import_module("checkpoints_app.migrations.0004_encrypt_content")
conversion.BATCH_ROWS, update, left = 5, conversion.update, iter(range(int(sys.argv[1])))
conversion.update = lambda *given: (update(*given), next(left, None) is None and os._exit(9))
call_command("migrate")
"""
# Prints whether each migration is recorded in its own transaction, so that no kill can part the two.
WATCHED = """
import django
from importlib import import_module
from sessions_app.routing import OWN_APPS
from django.core.management import call_command
from django.db.migrations.recorder import MigrationRecorder as Recorder
django.setup()
record = Recorder.record_applied
def watched(self, app, name):
    if app in OWN_APPS:
        one = import_module(f"{app}.migrations.{name}").Migration
        print(app, name, self.connection.in_atomic_block or not one.atomic or bool(one.replaces))
    record(self, app, name)
Recorder.record_applied = watched
call_command("migrate", verbosity=0)
"""


@pytest.fixture
def old(deployment, cluster, tmp_path):  # noqa: F811
    """A host on 1.0.0's database."""
    stored = STORED / "1.0.0" / connection.vendor
    (tmp_path / "backup").write_bytes(gzip.decompress(stored.with_suffix(".gz").read_bytes()))
    deployment.url = backups.new_database(cluster, tmp_path)
    backups.restore(cluster, tmp_path / "backup", deployment.url)
    deployment.env |= environment(deployment.url, "unused", tmp_path / "ledger") | {
        "AGENTHOST_AGENTS": "agenthost.demo"
    }
    deployment.known = json.loads(stored.with_suffix(".json").read_text())
    return deployment


def on_disk(url, postgres):
    """The files of the database's tables. On SQLite, with its log."""
    if postgres is None:
        file = Path(url.removeprefix("sqlite:///"))
        return b"".join(one.read_bytes() for one in file.parent.glob(f"{file.name}*"))
    postgres.sql("CHECKPOINT")
    [(oid,)] = query(url, "SELECT oid FROM pg_database WHERE datname = current_database()")
    return b"".join(one.read_bytes() for one in (postgres.folder / f"data/base/{oid}").iterdir())


def test_two_runs_at_once_after_a_killed_one_leave_nothing_in_the_clear(old, cluster):  # noqa: F811
    if cluster:  # Its statistics then hold samples of the content.
        query(old.url, "ANALYZE")
    counts = {
        name: len(found) for name, found in everything(old.url).items() if name.startswith(("sess", "check"))
    }
    assert in_the_clear(CONTENT, on_disk(old.url, cluster)) == CONTENT
    env = old.env | {"DJANGO_SETTINGS_MODULE": "agenthost.settings"}
    assert (
        subprocess.run(
            [sys.executable, "-c", KILLED, "11"], env=env, cwd=ROOT, capture_output=True
        ).returncode
        == 9
    )
    assert "agenthost migrate" in refused(old.run("keys", "list"))
    with pytest.raises((sqlite3.OperationalError, psycopg.errors.UndefinedColumn)):
        query(old.url, "UPDATE sessions_app_item SET body = body")  # As a process of 1.0.0 would.

    both = [old.start("migrate") for _ in range(2)]

    assert [process.popen.wait(100) for process in both] == [0, 0], [process.log for process in both]
    assert sorted(bool(re.search(r"Encrypted \d+ of \d+ items", one.log)) for one in both) == [False, True]
    assert in_the_clear(CONTENT, on_disk(old.url, cluster)) == []
    assert {name: len(found) for name, found in everything(old.url).items() if name in counts} == counts
    server = old.serve()
    for response in old.known["responses"].values():
        assert (
            server.user("alice", key=old.known["key"]).get(f"/responses/{response['id']}").items()
            >= response.items()
        )
    # The erased user had the highest id, and the audit log still names it.
    server.user("newcomer", key=old.known["key"]).say()
    assert query(old.url, "SELECT id FROM sessions_app_enduser WHERE user_id = 'newcomer'")[0][0] > 3


def test_the_first_migration_already_stops_the_old_release_and_says_why(old, cluster):  # noqa: F811
    for statement in OLD_STATEMENTS:
        query(old.url, statement)

    succeeded(old.run("migrate", "sessions_app", "0003_close_to_old_processes"))

    for statement in OLD_STATEMENTS:
        # SQLite cannot give a reason for a column that is gone.
        said = "no such column" if statement.startswith("SELECT") and not cluster else "was upgraded"
        with pytest.raises((sqlite3.Error, psycopg.Error), match=said):
            query(old.url, statement)


def test_each_migration_commits_with_its_record_and_the_old_release_cannot_prune_after_the_last(old):
    env = old.env | {"DJANGO_SETTINGS_MODULE": "agenthost.settings"}

    done = subprocess.run([sys.executable, "-c", WATCHED], env=env, cwd=ROOT, capture_output=True, text=True)

    own = [line for line in succeeded(done).splitlines() if line.startswith(OWN_APPS)]
    assert len(own) > 30
    assert [line for line in own if not line.endswith(" True")] == []
    with pytest.raises((sqlite3.Error, psycopg.Error), match="was upgraded"):
        query(old.url, "INSERT INTO checkpoints_app_prunerun DEFAULT VALUES")


@pytest.mark.postgresql_only
def test_migrate_names_the_lock_that_it_waits_for_and_outlasts_a_deadlock(old, cluster):  # noqa: F811
    # So that PostgreSQL does not choose a victim, however slow this machine is.
    cluster.sql(f"ALTER DATABASE {old.url.rpartition('/')[2]} SET deadlock_timeout = '10min'")
    with psycopg.connect(old.url) as left_running:
        left_running.execute("SELECT FROM sessions_app_auditentry")
        migrate = old.start("migrate", "sessions_app", "0003_close_to_old_processes")
        wait_until(lambda: f"process {left_running.info.backend_pid}, whose" in migrate.log, 120)

        with pytest.raises(psycopg.errors.QueryCanceled):
            left_running.execute("SELECT FROM sessions_app_enduser")

    assert migrate.popen.wait(100) == 0, migrate.log


def test_only_migrate_and_serve_convert_and_never_with_the_wrong_secret(old):
    before = everything(old.url)

    assert "AGENTHOST_SECRET_KEY" in refused(old.run("migrate", AGENTHOST_SECRET_KEY="another" * 9))
    for command in (["keys", "list"], ["prune"]):
        assert "agenthost migrate" in refused(old.run(*command))

    assert everything(old.url) == before


def test_a_value_that_was_altered_under_the_old_seal_does_not_become_authentic(old):
    remembered = old.known["responses"]["remember c"]
    [(row_id, payload)] = query(
        old.url,
        "SELECT c.id, payload FROM checkpoints_app_checkpoint c JOIN sessions_app_turn t ON t.id = turn_id"
        " WHERE response_id = %s",
        remembered["id"],
    )
    query(
        old.url,
        "UPDATE checkpoints_app_checkpoint SET payload = %s WHERE id = %s",
        payload[:10] + b"?" + payload[11:],
        row_id,
    )

    assert "1 values had been altered" in old.run("migrate").stderr

    succeeded(old.run("export", "--tenant", "acme", "--user", "alice", "--out", old.folder / "zip"))
    assert unzipped((old.folder / "zip").read_bytes())["UNREADABLE.txt"].startswith("1 values")
