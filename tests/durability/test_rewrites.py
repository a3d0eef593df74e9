"""Erasing from a SQLite file is cheap, and the file's log is moved only under the write lock."""

import shutil
import sqlite3
from pathlib import Path
from types import SimpleNamespace

import pytest
from django.db import OperationalError, connection

import agenthost
from agenthost.governance.erasure import erase_user
from agenthost.models import Erasure
from sessions_app import cursors, wal
from sessions_app.database_urls import WAL_BYTES
from sessions_app.models import Ballast
from tests.durability.test_storage import noise
from tests.governance.people import BY, command, leave_traces
from tests.governance.test_erasure import database_files
from tests.support.database import everything_stored, prune_now

pytestmark = pytest.mark.sqlite_only


@pytest.fixture
def rewrites(monkeypatch):
    found, run = [], cursors.fetch
    monkeypatch.setattr(
        cursors, "fetch", lambda *given, **how: found.extend({"VACUUM"} & {given[0]}) or run(*given, **how)
    )
    return found


def statuses():
    return [erasure.receipt()["status"] for erasure in Erasure.objects.order_by("id")]


def log_bytes():
    return Path(f"{connection.settings_dict['NAME']}-wal").stat().st_size


def test_erasures_from_a_large_file_share_a_later_rewrite(api, settings, rewrites):
    settings.AGENTHOST_REWRITE_AT_ONCE_BYTES = 1000
    carol, _, erin = (leave_traces(api, who) for who in ("carol", "dave", "erin"))

    erase_user(carol, **BY)
    assert '"status": "pending"' in command("erase", "--user", "dave", "--reason", "Asked", "--yes")
    assert (rewrites, b"carol" in everything_stored()) == ([], False)
    assert api.user("dave").say(model="hoarder")["status"] == "completed", "The id is free again."

    prune_now(scheduled=True)
    assert (len(rewrites), statuses()) == (1, ["completed"] * 2)
    assert b"carol" not in database_files() and b"dave-output" in everything_stored()

    erase_user(erin, **BY)
    prune_now(scheduled=True)
    assert (len(rewrites), statuses()[-1]) == (1, "pending"), "The schedule rewrites once an hour."
    prune_now()
    assert (len(rewrites), statuses()[-1]) == (2, "completed")


def test_a_rewrite_does_not_start_without_room(api, monkeypatch, rewrites, caplog):
    carol = leave_traces(api, "carol")
    with monkeypatch.context() as full:
        full.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2**20))
        erase_user(carol, **BY)

    assert (rewrites, statuses(), "MB free" in caplog.text) == ([], ["pending"], True)
    prune_now()
    assert statuses() == ["completed"]


def test_a_rewrite_that_fails_gives_its_space_back(api, monkeypatch):
    carol, run = leave_traces(api, "carol"), cursors.fetch

    def fail_at_the_end(statement, *given, **how):
        found = run(statement, *given, **how)
        if statement == "VACUUM":
            assert log_bytes()
            raise OperationalError("database or disk is full")
        return found

    monkeypatch.setattr(cursors, "fetch", fail_at_the_end)
    erase_user(carol, **BY)

    assert (statuses(), log_bytes() < 50_000) == (["pending"], True)


def test_the_log_stays_small_although_no_connection_checkpoints_by_itself(alice):
    agenthost.register("plain", lambda turn: noise(2**20, turn.text), default=True)
    for number in range(30):
        alice.say(str(number))

    assert cursors.fetch("PRAGMA wal_autocheckpoint") == [(0,)]
    assert log_bytes() < 1.5 * WAL_BYTES


def test_no_other_connection_can_write_during_a_checkpoint(monkeypatch):
    for _ in range(6):
        Ballast.objects.create(data="x" * 2**20)
    connect, attempts = sqlite3.connect, []

    def try_writing(statement):
        if "wal_checkpoint" in statement:
            try:
                connect(connection.settings_dict["NAME"], timeout=0).execute(
                    "BEGIN IMMEDIATE"
                ).connection.close()
            except sqlite3.OperationalError as error:
                attempts.append(str(error))

    def traced(*given, **options):
        (opened := connect(*given, **options)).set_trace_callback(try_writing)
        return opened

    monkeypatch.setattr(sqlite3, "connect", traced)
    wal.checkpoint_if_due()
    Ballast.objects.all().delete()

    assert attempts == ["database is locked"]
