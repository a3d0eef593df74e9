"""On PostgreSQL, statements whose outcome nothing waits for go with the next one."""

import pytest
from django.db import DataError, IntegrityError, connection

from agenthost import register
from sessions_app import clock, cursors, db, pipeline, scopes
from sessions_app.database import block, on_commit
from sessions_app.models import Tenant
from tests.neighbours.costs import stop_upkeep
from tests.support.database import new_key

pytestmark = pytest.mark.postgresql_only


def suspend(name):
    cursors.send("UPDATE sessions_app_tenant SET suspended = true WHERE name = %s", name)


def suspended():
    return set(Tenant.objects.filter(suspended=True).values_list("name", flat=True))


@pytest.fixture
def write(api):
    Tenant.objects.bulk_create(Tenant(name=name) for name in "ab")
    return db.write_blocking


def test_a_chained_turn_takes_eight_round_trips(api, monkeypatch):
    register("plain", lambda turn: str(len(turn.history)), default=True)
    caller, trips, read = api.user("alice", key=new_key()), [], pipeline.Pipeline._read
    first = caller.say()
    api.call(stop_upkeep())
    monkeypatch.setattr(pipeline.Pipeline, "_read", lambda self: trips.append(1) or read(self))
    counts = set()
    for _ in range(5):
        trips.clear()
        caller.say(after=first)
        counts.add(len(trips))
    assert min(counts) == 8  # A turn that stalls for a second reads the clock again.


def test_the_orm_sees_what_was_sent_before_it(write):
    assert write(lambda: suspend("a") or suspended()) == {"a"}


def test_what_waits_is_committed_before_the_hooks_run(write):
    seen = []
    write(
        lambda: suspend("a") or on_commit(lambda: seen.append(connection.connection.info.transaction_status))
    )
    assert (suspended(), [status.name for status in seen]) == ({"a"}, ["IDLE"])


def test_what_waits_when_a_job_raises_never_runs(write):
    for _ in range(10):  # On each thread.
        with pytest.raises(ZeroDivisionError):
            write(lambda: suspend("a") or 1 / 0)
        write(lambda: suspend("b"))
    assert suspended() == {"b"}


def test_what_waits_inside_a_savepoint_is_rolled_back_with_it(write):
    def work():
        suspend("a")
        with pytest.raises(ZeroDivisionError), block():
            suspend("b")
            raise ZeroDivisionError

    write(work)
    assert suspended() == {"a"}


def test_an_error_in_what_waits_fails_the_job_and_commits_nothing(write):
    ran = []

    def work():
        suspend("a")
        on_commit(lambda: ran.append(1))
        cursors.send("UPDATE sessions_app_tenant SET name = %s", "same")

    with pytest.raises(IntegrityError):
        write(work)
    assert (suspended(), ran) == (set(), [])


def test_a_statement_that_was_to_be_prepared_after_an_error_still_runs(write):
    def work(divisor):
        cursors.send("SELECT 1 / %s", divisor)
        return cursors.fetch("SELECT %s + 41", 1)

    for good_runs in range(4 * pipeline.PREPARE_AFTER + 2):
        assert [write(work, 1) for _ in range(good_runs)] == [[(42,)]] * good_runs
        with pytest.raises(DataError):
            write(work, 0)


def test_statements_are_prepared_and_their_number_is_bounded(write, monkeypatch):
    monkeypatch.setattr(pipeline, "MOST_SHAPES", 10)

    def work():
        counts = []
        for number in range(30):
            for _ in range(pipeline.PREPARE_AFTER + 2):
                assert cursors.fetch(f"SELECT {number}") == [(number,)]
            counts.append(connection.cursor().execute("SELECT FROM pg_prepared_statements").rowcount)
        return counts

    assert 1 < max(write(work)) <= 11


def test_large_values_pass_in_both_directions_at_once(write):
    value, got = bytes(range(256)) * 2**14, []

    def work():
        for _ in range(3):
            cursors.send("SELECT %s", value, then=got.extend)
        return cursors.fetch("SELECT %s, %s", value, "100% 'text'", binary=True)

    assert (write(work), got) == ([(value, "100% 'text'")], [(value,)] * 3)


def test_a_connection_that_the_server_ends_is_an_outage_and_is_replaced(write):
    with pytest.raises(db.DatabaseUnavailable):
        write(lambda: suspend("a") or cursors.send("SELECT pg_terminate_backend(pg_backend_pid())"))
    assert [write(suspended) for _ in range(10)] == [set()] * 10


def test_a_wait_after_the_clock_was_read_does_not_turn_time_back(write):
    def work():
        scopes.set_local("caller", "a/b")
        scopes.set_local("caller", "a/b", with_next=True)
        [(_, after_wait)] = cursors.fetch(f"SELECT pg_sleep(0.5), {clock.READING}")
        return after_wait - clock.now().timestamp()

    assert min(write(work) for _ in range(2)) < 0.25


def test_a_projects_execute_wrapper_sees_each_statement_and_its_cursor(write):
    seen = []

    def wrapper(execute, sql, params, many, context):
        execute(sql, params, many, context)
        seen.append((sql, context["cursor"].rowcount, context["cursor"].connection is connection.connection))

    def work():
        with connection.execute_wrapper(wrapper):
            return cursors.fetch("SELECT 1")

    assert (write(work), seen) == ([(1,)], [("SELECT 1", -1, True)])
