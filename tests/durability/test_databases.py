"""A database that is replaced, or has other defaults than the host needs."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection, transaction

from agenthost.governance import audit_log
from sessions_app import cursors, keyring
from sessions_app.scopes import across_users
from tests.release import backups
from tests.support.client import decide, text
from tests.support.database import empty_database, everything_stored


@pytest.mark.e2e
def test_a_running_instance_follows_a_database_that_is_made_anew(deployment):
    alice = deployment.serve().user("alice")
    alice.say("before")

    empty_database()
    paused = alice.say("Refund 40", model="refunds")
    alice.say(decide(paused), after=paused)

    keyring.check_secret()
    assert b"The refund of 40 was paid" in everything_stored()
    assert (audit_log.verify().problem, audit_log.verify().entries) == ("", 1)


@pytest.mark.e2e
@pytest.mark.postgresql_only
def test_approvals_succeed_at_once_although_the_default_isolation_is_stricter(deployment, postgres, tmp_path):
    deployment.env["DATABASE_URL"] = url = backups.new_database(postgres, tmp_path)
    postgres.sql(
        f"ALTER DATABASE {url.rpartition('/')[2]} SET default_transaction_isolation = 'serializable'"
    )
    deployment.run("migrate").check_returncode()
    server = deployment.serve()

    def refund(number):
        caller = server.user(f"user-{number}")
        paused = caller.say("Refund 40", model="refunds")
        return text(caller.say(decide(paused), after=paused))

    with ThreadPoolExecutor(32) as pool:
        assert set(pool.map(refund, range(32))) == {"The refund of 40 was paid. "}


@pytest.mark.postgresql_only
def test_a_projects_own_level_is_left_to_it_and_commits_are_flushed():
    def settings():
        return cursors.fetch(
            "SELECT current_setting('transaction_isolation'), current_setting('synchronous_commit')"
        )

    connection.ensure_connection()
    connection.connection.isolation_level = None
    cursors.fetch("SET default_transaction_isolation = 'repeatable read'")
    cursors.fetch("SET synchronous_commit = off")
    try:
        with across_users():
            assert settings() == [("read committed", "on")]
        with transaction.atomic():
            assert settings() == [("repeatable read", "off")]
    finally:
        connection.close()
