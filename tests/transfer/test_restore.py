import gzip
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from django.core.management import CommandError, call_command
from django.db import connection

from tests.release import backups
from tests.release.record import STORED
from tests.support.client import decide, text
from tests.transfer.sites import (
    assert_goes_on,
    everything,
    query,
    refused,
    run_with,
    succeeded,
    table_names,
)

pytestmark = pytest.mark.e2e


def stored(vendor):
    return gzip.decompress((STORED / "1.0.0" / f"{vendor}.gz").read_bytes())


def test_a_restore_into_a_newly_migrated_database_resumes_sessions_and_pauses(site, origin):
    site.env["AGENTHOST_LEDGER_URL"] = f"sqlite:///{shutil.copy(origin.ledger, site.folder)}"
    succeeded(site.run("migrate"))
    query(site.env["DATABASE_URL"], "INSERT INTO sessions_app_ballast (data) VALUES ('x')")
    assert "Turns: 2." in succeeded(site.run("restore", origin.backup))

    assert_goes_on(site.serve(), origin)
    actions = query(site.env["DATABASE_URL"], "SELECT action FROM sessions_app_auditentry ORDER BY id")
    assert {("backup",), ("restore",)} <= set(actions)


def test_a_restore_undoes_no_approval_erasure_or_revocation(site, cluster, tmp_path):
    """With the ledger that each database has by default, or in the Compose file."""
    site.env["AGENTHOST_LEDGER_URL"] = backups.new_database(cluster, tmp_path) if cluster else ""
    succeeded(site.run("migrate"))
    key, old_key = (succeeded(site.run("keys", "create")).strip() for _ in range(2))
    server = site.serve()
    alice = server.user("alice", key=key)
    paused, his = alice.say("Refund 40", model="refunds"), server.user("bob", key=key).say()
    succeeded(site.run("backup", "--out", tmp_path / "backup"))
    assert "was paid" in text(alice.say(decide(paused), after=paused))
    succeeded(site.run("erase", "--user", "bob", "--reason", "Asked", "--yes"))
    succeeded(site.run("keys", "revoke", old_key))
    server.kill()

    down = {"AGENTHOST_LEDGER_URL": f"sqlite:///{tmp_path}/no/ledger"}
    assert "ledger does not answer" in refused(site.run("restore", tmp_path / "backup", "--replace", **down))
    assert "3 facts" in succeeded(site.run("restore", tmp_path / "backup", "--replace"))

    server = site.serve()
    again = {"model": "refunds", "previous_response_id": paused["id"]}
    assert server.user("alice", key=key).refusal(decide(paused), **again) == (400, "approval_already_used")
    assert server.user("bob", key=key).http.get(f"/responses/{his['id']}").status_code == 404
    assert server.user("alice", key=old_key).refusal()[0] == 401
    assert "lost in a restore" in succeeded(site.run("audit", "verify"))


@pytest.mark.postgresql_only
def test_no_dump_succeeds_without_the_users_rows(origin, cluster, tmp_path):
    for options in ([], ["--enable-row-security"], ["--enable-row-security", "--inserts"]):
        dump = [
            cluster.bin / "pg_dump",
            *options,
            f"--file={tmp_path}/dump",
            f"{origin.url}?options=-cwork_mem%3D4MB",
        ]
        done = subprocess.run(
            dump, env=os.environ | {"PGOPTIONS": "-c agenthost.across_users=on"}, capture_output=True
        )
        assert (done.returncode, b"row-level security" in done.stderr) == (1, True)

    # 1.0.0 could still make one.
    (tmp_path / "old").write_bytes(stored("postgresql"))
    backups.restore(cluster, tmp_path / "old", url := backups.new_database(cluster, tmp_path))
    cluster.sql("DELETE FROM agenthost_erasure", url.rpartition("/")[2])
    subprocess.run(
        [cluster.bin / "pg_dump", "--enable-row-security", "-Fc", f"--file={tmp_path}/empty", url], check=True
    )
    with pytest.raises(CommandError, match="lacks every user's rows"):
        call_command("restore", str(tmp_path / "empty"), "--replace")


def test_a_running_host_is_neither_replaced_nor_copied(origin):
    for process in origin.too_early:
        assert (process.popen.returncode, "The database is in use" in process.log) == (1, True), process.log


def test_the_first_releases_database_is_backed_up_unmigrated_and_restored_migrated(site, cluster, tmp_path):
    site.env["AGENTHOST_SECRET_KEY"], url = "only-for-the-stored-releases", site.env["DATABASE_URL"]
    (old := tmp_path / "old").write_bytes(stored(connection.vendor))
    backups.restore(cluster, old, url)
    migrations = query(url, "SELECT count(*) FROM django_migrations")
    assert "Users: 2." in succeeded(site.run("backup", "--out", tmp_path / "backup"))
    assert query(url, "SELECT count(*) FROM django_migrations") == migrations

    assert "--replace" in refused(site.run("restore", old))
    succeeded(site.run("restore", old, "--replace"))
    assert query(url, "SELECT count(*) FROM django_migrations") > migrations
    head = json.loads((STORED / "1.0.0" / f"{connection.vendor}.json").read_text())["head"]
    succeeded(site.run("audit", "verify", "--head", head))


def test_a_bad_file_is_refused_with_its_cause(cluster, tmp_path):
    whole, file = stored(connection.vendor), tmp_path / "file"
    foreign = backups.new_database(cluster, tmp_path)
    query(foreign, "CREATE TABLE recipes (id int)")
    backups.back_up(cluster, foreign, tmp_path / "foreign")
    spot = len(whole) - 6000 if cluster else 8192
    cases = [
        (b"", "is not a backup"),
        (gzip.compress(whole), "unpack it first"),
        (stored("sqlite" if cluster else "postgresql"), "agenthost copy"),
        (whole[: len(whole) // 2], "cut short"),
        (whole[:-40], "cut short"),
        (whole[:spot] + b"\xff" * 500 + whole[spot + 500 :], "corrupt"),
        ((tmp_path / "foreign").read_bytes(), "not a backup of agenthost"),
        (whole, "AGENTHOST_SECRET_KEY is not the secret"),
    ]
    with pytest.raises(CommandError, match="There is no file"):
        call_command("restore", str(file), "--replace")
    for data, cause in cases:
        file.write_bytes(data)
        with pytest.raises(CommandError, match=cause):
            call_command("restore", str(file), "--replace")


def test_a_backup_from_a_later_version_is_refused(origin, cluster, tmp_path):
    backups.restore(cluster, origin.backup, url := backups.new_database(cluster, tmp_path))
    query(url, "UPDATE django_migrations SET name = '9999_later' WHERE name = '0002_row_security'")
    backups.back_up(cluster, url, tmp_path / "later")
    with pytest.raises(CommandError, match="from a later version"):
        call_command("restore", str(tmp_path / "later"), "--replace")


def test_a_restore_that_is_cut_off_changes_nothing_or_can_be_run_again(site, origin, cluster):
    url, command = site.env["DATABASE_URL"], ["restore", origin.backup, "--replace"]
    query(url, "CREATE TABLE precious AS SELECT 1 AS id")
    before = everything(url)
    kill = "kill within the script" if cluster else "kill before the rename"
    assert run_with(kill, site, *command).returncode == -9
    assert everything(url) == before
    if cluster:
        assert "sessions_app_item does not have" in refused(run_with("lose rows", site, *command))
        assert everything(url) == before

    assert run_with("kill before the finish", site, *command).returncode == -9
    assert query(url, "SELECT command FROM agenthost_unfinished") == [("restore",)]
    succeeded(site.run("restore", origin.backup))
    assert not {"agenthost_unfinished", "precious"} & set(table_names(url))
    assert not list(site.folder.glob(".*.draft"))


@pytest.mark.postgresql_only
def test_nothing_is_committed_when_pg_restore_fails_after_its_last_line(site, origin, cluster, tmp_path):
    (fake := tmp_path / "pg_restore").write_text(
        f'#!/bin/sh\n{cluster.bin}/pg_restore "$@"\ncase "$*" in *--no-owner*) kill -9 $$;; esac\n'
    )
    fake.chmod(0o700)
    done = site.run("restore", origin.backup, PATH=f"{tmp_path}:{site.env['PATH']}")
    assert "pg_restore ended with -9" in refused(done)
    assert table_names(site.env["DATABASE_URL"]) == []


@pytest.mark.sqlite_only
def test_a_corrupt_file_is_replaced_along_with_its_log(site, origin):
    live = Path(site.env["DATABASE_URL"].removeprefix("sqlite:///"))
    sides = [Path(f"{live}-wal"), Path(f"{live}-shm")]
    live.write_bytes(b"rubbish" * 2000)
    assert "--replace" in refused(site.run("restore", origin.backup))
    for side in sides:
        side.write_bytes(b"rubbish" * 2000)

    succeeded(site.run("restore", origin.backup, "--replace"))
    assert not any(side.exists() and b"rubbish" in side.read_bytes() for side in sides)
    assert live.stat().st_mode & 0o777 == 0o600
    assert query(site.env["DATABASE_URL"], "SELECT count(*) FROM sessions_app_turn") == [(2,)]
