"""The filters of the admin's list of sessions."""

import re
from datetime import timedelta
from itertools import product

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from sessions_app import clock
from sessions_app.models import Approval, Session, Turn
from tests.quick.test_admin_lists import listed, log_in, people  # noqa: F401
from tests.support.admin import path_of, words
from tests.support.database import change

pytestmark = pytest.mark.django_db


def test_sessions_are_filtered_by_time_agent_person_and_status(people, log_in, listed, client):  # noqa: F811
    ann, bob, eve = people.ann.sessions, people.bob.sessions, people.eve.sessions
    then = clock.now() - timedelta(20)
    change(Session, {"agent": "other", "active_at": then}, id=ann.id)
    change(Session, {"deleted_at": clock.now()}, id=eve.id)
    change(Turn, {"status": "in_progress", "lease_expires_at": clock.now()}, session=bob)
    change(Approval, {"decided_at": clock.now()}, session=ann)
    log_in("viewer")

    assert listed("sessions", days=7) == listed("sessions", agent="helper") == [eve, bob]
    assert listed("sessions", to=(then + timedelta(2)).date()) == listed("sessions", agent="other") == [ann]
    assert listed("sessions", status="running") == listed("sessions", status="waiting") == [bob]
    assert listed("sessions", status="failed") == [eve, ann]
    assert listed("sessions", status="deleted") == [eve]
    assert listed("sessions", status="failed", tenant=ann.tenant_id, days=30, agent="other") == [ann]
    assert listed("sessions", status="failed", user=bob.end_user_id) == []
    assert listed("sessions", status="running", q="bob", days=7) == [bob]
    assert "Running or queued Waiting for a person" in words(client.get(path_of("sessions", q="bob")))
    log_in("viewer", "ours")
    assert (listed("sessions", status="failed"), listed("sessions", status="deleted")) == ([ann], [])


@pytest.mark.sqlite_only
@pytest.mark.parametrize("tenants", [(), ("ours",)])
def test_an_index_serves_each_filter_of_sessions(people, log_in, client, tenants):  # noqa: F811
    # SQLite keeps no statistics here, so it plans for a few rows as it does for millions.
    def plan(**query):
        with CaptureQueriesContext(connection) as captured:
            assert client.get(path_of("sessions", **query)).status_code == 200
        [sql] = [one["sql"] for one in captured if re.search('ORDER BY .*"active_at" DESC', one["sql"])]
        with connection.cursor() as cursor:
            return str(cursor.execute(f"EXPLAIN QUERY PLAN {sql}").fetchall())

    log_in("viewer", *tenants)
    for agent, days in product(({}, {"agent": "helper"}), ({}, {"days": 7})):
        found = plan(**agent, **days)
        # No index has both tenant and agent, since every turn would have to write it.
        leading = ["tenant_id=?"] * len(tenants) + ["agent=?"] * len(agent)
        wanted = [" AND ".join(filter(None, [first, days and "active_at>?"])) for first in leading or [""]]
        assert any(one in found for one in wanted), found
        assert "TEMP B-TREE" not in found
    for status, index in {
        "running": "turn_unfinished",
        "waiting": "approval_waiting",
        "failed": "turn_failed",
        "deleted": "session_deleted",
    }.items():
        found = plan(status=status, agent="helper", days=7)
        assert index in found
        assert "session_by_" not in found
    assert "session_by_user" in plan(user=people.ann.users.id, agent="helper", days=7)
