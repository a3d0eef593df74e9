"""A process of this release does nothing on a database that a later one has migrated."""

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.db import connection
from django.db.migrations.recorder import MigrationRecorder

from tests.support.agents import recall
from tests.support.servers import wait_until

SAID = "upgraded to a later version of agenthost: it has the migration sessions_app.9999_later"


@pytest.fixture
def upgrade():
    recorder = MigrationRecorder(connection)
    yield lambda: recorder.record_applied("sessions_app", "9999_later")
    recorder.record_unapplied("sessions_app", "9999_later")


@pytest.mark.parametrize("command", [["migrate"], ["prune"], ["keys", "list"]])
def test_a_command_refuses_it(upgrade, command):
    upgrade()

    with pytest.raises(ImproperlyConfigured, match=SAID):
        call_command(*command, skip_checks=False)


def test_a_process_that_was_left_running_stops_serving(alice, upgrade):
    recall()
    alice.say()

    upgrade()

    wait_until(lambda: SAID in alice.post().text)
    assert alice.refusal() == (503, "not_ready")
    ready = alice.http.get(f"{alice.url}/readiness")
    assert ready.status_code == 503
    assert SAID in ready.json()["checks"]["migrations"]["details"][0]
