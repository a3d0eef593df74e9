"""Hosted sites on databases of their own, and looking into those."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import psycopg

from tests.support.client import decide, text
from tests.support.processes import ROOT

HOSTED = {
    "AGENTHOST_MODE": "hosted",
    "AGENTHOST_SECRET_KEY": "0123456789abcdef" * 4,
    "AGENTHOST_AGENTS": "agenthost.demo",
    "AGENTHOST_LEDGER_URL": "none",
}


def succeeded(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def refused(done):
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stdout + done.stderr
    return done.stderr


def run_with(fault, site, *arguments):
    command = [sys.executable, "-m", "tests.transfer.faults", fault, *map(str, arguments)]
    return subprocess.run(command, env=site.env, cwd=ROOT, capture_output=True, text=True, timeout=100)


def query(url, statement, *parameters):
    """Run one statement, for every user."""
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as database, database:
            return database.execute(statement.replace("%s", "?"), parameters).fetchall()
    with psycopg.connect(url) as database:
        database.execute("SELECT set_config('agenthost.across_users', 'on', true)")
        cursor = database.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description else []


def table_names(url):
    listing = (
        "SELECT name FROM sqlite_master WHERE type = 'table'"
        if url.startswith("sqlite")
        else "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    )
    return sorted(name for (name,) in query(url, listing))


def everything(url):
    return {name: sorted(query(url, f"SELECT * FROM {name}"), key=repr) for name in table_names(url)}


def assert_goes_on(server, origin):
    alice = server.user("alice", key=origin.key)
    assert text(alice.say("again", after=origin.greeted)) == "Hello alice. Turn 2: again"
    assert text(alice.say(decide(origin.paused), after=origin.paused)) == "The refund of 40 was paid. "
    assert alice.sdk.files.content(origin.file_id).content == bytes(range(256))
