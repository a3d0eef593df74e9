import os
import secrets
import sqlite3
import subprocess
from contextlib import closing
from io import StringIO
from pathlib import Path

import pytest
from django.core.management import CommandError, call_command
from django.db import connection

from agenthost.models import Erasure
from agenthost.transfer import drafts, pg_tools, postgresql, sqlite, tables, targets
from sessions_app.models import AuditEntry, EndUser, Tenant
from sessions_app.scopes import across_users
from tests.support.servers import PgBouncer
from tests.transfer.sites import query, refused, run_with, succeeded


def back_up(out):
    call_command("backup", "--out", str(out), stdout=StringIO())


@pytest.mark.e2e
def test_a_backup_of_a_running_host_is_private_counted_and_audited(origin):
    assert "Users: 1. Sessions: 2. Turns: 2." in origin.said
    assert origin.backup.stat().st_mode & 0o777 == 0o600
    assert [path.name for path in origin.backup.parent.glob("*backup*")] == ["backup"]
    assert ("backup",) in query(origin.url, "SELECT action FROM sessions_app_auditentry")


@pytest.mark.e2e
def test_a_killed_backup_keeps_the_last_one_and_the_next_clears_its_draft(deployment, tmp_path):
    (out := tmp_path / "nightly").write_text("last night's")
    assert run_with("kill before the rename", deployment, "backup", "--out", out).returncode == -9
    assert (out.read_text(), len(list(tmp_path.iterdir()))) == ("last night's", 2)

    back_up(out)
    assert (out.stat().st_size > 1000, list(tmp_path.iterdir())) == (True, [out])


def test_a_backup_never_overwrites_the_hosts_own_files(tmp_path, settings):
    settings.AGENTHOST_LEDGER_URL = f"sqlite:///{tmp_path}/elsewhere"
    folder = Path(os.environ["AGENTHOST_DATA_DIR"])
    (tmp_path / "link").symlink_to(folder / "secret")
    names = ("agenthost.sqlite3", "agenthost.sqlite3-wal", "secret", "ledger.sqlite3", "ledger.sqlite3-wal")
    for out in (*(folder / name for name in names), tmp_path / "link", tmp_path / "elsewhere"):
        with pytest.raises(CommandError, match="the host's own files"):
            back_up(out)
    for out, cause in ((tmp_path, "not a regular file"), (tmp_path / "no" / "folder", "No such file")):
        with pytest.raises(CommandError, match=cause):
            back_up(out)
    with drafts.beside(tmp_path / "busy"), pytest.raises(CommandError, match="Another command"):
        back_up(tmp_path / "busy")
    assert not AuditEntry.objects.exists()


def test_a_backup_that_lacks_rows_is_not_kept(tmp_path, monkeypatch):
    with across_users(write=True):
        EndUser.objects.create(tenant=Tenant.objects.get(), user_id="alice")
    connecting, dump = pg_tools.connecting, sqlite.dump

    def lossy_dump(database, draft):
        counts = dump(database, draft)
        query(f"sqlite:///{draft}", "DELETE FROM sessions_app_enduser")
        return counts

    monkeypatch.setattr(sqlite, "dump", lossy_dump)
    monkeypatch.setattr(pg_tools, "connecting", lambda db, _: connecting(db, "-c agenthost.end_user=0"))
    with pytest.raises(CommandError, match="sessions_app_enduser has 0 rows, and should have 1"):
        back_up(tmp_path / "backup")
    assert not any(tmp_path.iterdir())


def test_what_is_written_during_a_backup_does_not_fail_its_check(tmp_path, monkeypatch):
    count = tables.count
    url = os.environ.get("DATABASE_URL") or f"sqlite:///{connection.settings_dict['NAME']}"

    def count_and_write(database):
        counts = count(database)
        query(url, "DELETE FROM sessions_app_tenant")
        return counts

    monkeypatch.setattr(tables, "count", count_and_write)
    back_up(tmp_path / "backup")
    kind = postgresql if connection.vendor == "postgresql" else sqlite
    assert kind.read(connection, tmp_path / "backup").counts["sessions_app_tenant"] == 1
    assert not Tenant.objects.exists()


@pytest.mark.sqlite_only
def test_a_backup_during_an_erasure_holds_no_deleted_bytes(tmp_path):
    word = secrets.token_hex(16)
    Erasure.objects.create(public_id="erasure", scope="user", audit_entry=1)
    with closing(sqlite3.connect(connection.settings_dict["NAME"], isolation_level=None)) as database:
        database.execute("PRAGMA secure_delete=OFF")
        database.execute("INSERT INTO sessions_app_ballast (data) VALUES (?)", [word * 5000])
        database.execute("DELETE FROM sessions_app_ballast")

    back_up(tmp_path / "backup")
    assert word.encode() not in (tmp_path / "backup").read_bytes()


@pytest.mark.postgresql_only
def test_a_missing_or_old_program_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(CommandError, match=r"pg_dump is not on PATH.*postgresql-client-"):
        back_up(tmp_path / "backup")
    (tmp_path / "pg_dump").write_text("#!/bin/sh\necho 'pg_dump (PostgreSQL) 9.6.24'\n")
    (tmp_path / "pg_dump").chmod(0o700)
    with pytest.raises(CommandError, match="pg_dump is version 9, and older than the server"):
        back_up(tmp_path / "backup")


@pytest.mark.postgresql_only
def test_a_password_reaches_the_programs_but_not_their_command_lines():
    database = targets.named("postgresql://app:hunter2@127.0.0.1/db?sslmode=require&options=-cwork_mem%3D9MB")
    arguments = " ".join(pg_tools.connecting(database, "-c a.b=c"))
    assert "hunter2" not in arguments
    assert "sslmode=require" in arguments and "options='-cwork_mem=9MB -c a.b=c'" in arguments
    with pg_tools.output_of(database, ["printenv", "PGPASSWORD"], "") as output:
        assert output.read() == b"hunter2\n"


@pytest.mark.e2e
@pytest.mark.postgresql_only
def test_only_the_schema_that_the_url_names_is_backed_up_and_replaced(site, cluster, tmp_path):
    plain, backup = site.env["DATABASE_URL"], tmp_path / "backup"
    query(plain, "CREATE SCHEMA agents; CREATE TABLE public.neighbour AS SELECT 1 AS id")
    site.env["DATABASE_URL"] = url = f"{plain}?sslmode=disable&options=-csearch_path%3Dagents"
    succeeded(site.run("migrate"))
    query(url, "CREATE FUNCTION one() RETURNS int LANGUAGE sql AS 'SELECT 1'")
    succeeded(site.run("backup", "--out", backup))
    assert b"neighbour" not in subprocess.check_output([cluster.bin / "pg_restore", "--list", backup])

    assert "in the schema agents" in refused(site.run("restore", backup, "--replace", DATABASE_URL=plain))
    succeeded(site.run("restore", backup, "--replace"))
    assert query(url, "SELECT id, one() FROM public.neighbour") == [(1, 1)]


@pytest.mark.postgresql_only
def test_a_backup_through_a_pooler_is_refused_with_the_cure(cluster):
    with PgBouncer(cluster) as pooler, pytest.raises(CommandError, match="names PostgreSQL itself"):
        postgresql.require_direct(targets.named(pooler.url("agenthost")))
