"""A database that is frozen, read-only, full, too old, or behind a pooler."""

import resource
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import psutil
import pytest
from django.db import OperationalError, connection, connections
from django.utils import timezone

from checkpoints_app.models import PruneRun
from sessions_app import db, outages
from sessions_app.models import Ballast, Turn
from tests.support import agents
from tests.support.client import decide, refusal, text
from tests.support.database import rows
from tests.support.servers import PgBouncer, wait_until

UNAVAILABLE = (503, "database_unavailable")


@pytest.fixture(autouse=True)
def no_earlier_outage(monkeypatch):
    monkeypatch.setattr(outages, "_logged_at", {})
    yield
    outages.was_full.clear()


def probe(server, path):
    return httpx.get(f"{server.url}/{path}", trust_env=False, verify=False, timeout=60)


def complaint(server):
    """What readiness says of the database, or None if the instance is ready."""
    reply = probe(server, "readiness")
    if reply.status_code == 200:
        return None
    assert reply.status_code == 503, reply.text
    return " ".join(reply.json()["checks"]["database"]["details"]) or reply.text


def recovers(server, user, earlier):
    wait_until(lambda: complaint(server) is None, what="readiness")
    reply = wait_until(
        lambda: (reply := user.post(previous_response_id=earlier["id"])).status_code != 503 and reply
    )
    assert reply.json()["status"] == "completed"


def together(work, count):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, range(count)))


@pytest.mark.e2e
@pytest.mark.postgresql_only
def test_a_frozen_postgresql_gives_503_and_needs_no_restart(deployment, postgres):
    server = deployment.serve(worker=True, AGENTHOST_DATABASE_SECONDS="3")
    alice = server.user("alice")
    first = alice.wait(alice.say(background=True))

    with postgres.frozen():
        # So many, in all and from one user, that waiting out each time-out in turn would outlast a client.
        replies = together(lambda n: server.user(f"user-{max(n, 40)}").post(), 160)
        assert set(map(refusal, replies)) == {UNAVAILABLE}
        assert "retry-after" in replies[0].headers
        assert together(lambda n: complaint(server) if n else probe(server, "metrics").status_code, 2) == [
            200,
            outages.SILENT,
        ]
        assert probe(server, "liveness").status_code == 200
        assert outages.SILENT in server.log

    recovers(server, alice, first)
    assert alice.wait(alice.say(background=True))["status"] == "completed"
    assert "is restarted" not in server.log
    # The refused turns did not run late, behind their callers' backs.
    assert len({turn.session_id for turn in rows(Turn)}) == 2


@contextmanager
def read_only_postgresql(request):
    postgres = request.getfixturevalue("postgres")

    def turn(state):
        postgres.sql(f"ALTER SYSTEM SET default_transaction_read_only = {state}")
        postgres.sql("SELECT pg_reload_conf()")
        wait_until(lambda: postgres.sql("SHOW default_transaction_read_only") == [(state,)])
        connection.close()

    turn("on")
    try:
        yield
    finally:
        turn("off")


@contextmanager
def read_only_sqlite(_):
    """By a pragma, since root may write to any file. SQLite gives the same error for both."""
    options = connection.settings_dict["OPTIONS"]
    usual = options["init_command"]

    def tell_the_writer(state):
        work = db.ahead(lambda: connection.cursor().execute(f"PRAGMA query_only={state}"), writing=True)
        return work.exception(60) is None

    options["init_command"] += "; PRAGMA query_only=ON"
    try:
        tell_the_writer("ON")
        yield
    finally:
        options["init_command"] = usual
        wait_until(lambda: tell_the_writer("OFF"))
        connection.close()


@pytest.mark.parametrize(
    "read_only",
    [
        pytest.param(read_only_postgresql, marks=pytest.mark.postgresql_only),
        pytest.param(read_only_sqlite, marks=pytest.mark.sqlite_only),
    ],
)
def test_a_read_only_database_is_named(api, alice, read_only, request, caplog):
    agents.recall()
    first = alice.say()
    with read_only(request):
        # Before any turn has failed, since an instance that is out of its load balancer gets none.
        assert wait_until(lambda: complaint(api)) == outages.READ_ONLY
        assert alice.refusal() == UNAVAILABLE
        assert outages.READ_ONLY in caplog.text
        assert alice.get(f"/responses/{first['id']}")["status"] == "completed"
    recovers(api, alice, first)


@pytest.mark.postgresql_only
def test_a_full_postgresql_is_named(api, alice, postgres, caplog):
    agents.recall()
    first = alice.say()
    # Filling a real disk needs a mount. As on one, only what adds rows fails, and with this code.
    triggers = "".join(
        f"CREATE TRIGGER no_room BEFORE INSERT ON {model._meta.db_table} EXECUTE FUNCTION no_room();"
        for model in (Turn, Ballast)
    )
    postgres.sql(
        "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS "
        f"$$BEGIN RAISE disk_full USING MESSAGE = 'No space left on device'; END$$; {triggers}",
        "agenthost",
    )
    try:
        assert alice.refusal() == UNAVAILABLE
        assert [complaint(api), complaint(api)] == [outages.FULL] * 2
        assert f"{outages.FULL} It said: No space left on device" in caplog.text
    finally:
        postgres.sql("DROP FUNCTION no_room CASCADE", "agenthost")
    recovers(api, alice, first)
    assert not Ballast.objects.exists()


@pytest.mark.e2e
@pytest.mark.sqlite_only
def test_a_full_sqlite_is_named(deployment, tmp_path):
    server = deployment.serve(AGENTHOST_DATA_DIR=str(tmp_path / "data"))
    alice, process = server.user("alice"), psutil.Process(server.pid)
    first, usual = alice.say(), process.rlimit(resource.RLIMIT_FSIZE)

    # The kernel then refuses to let its files grow, with no need for a disk to fill.
    process.rlimit(resource.RLIMIT_FSIZE, (2**19, usual[1]))
    assert alice.refusal(secrets.token_hex(2**20)) == UNAVAILABLE
    assert [complaint(server), complaint(server)] == [outages.FULL] * 2
    assert outages.FULL in server.log

    process.rlimit(resource.RLIMIT_FSIZE, usual)
    recovers(server, alice, first)


@pytest.mark.sqlite_only
def test_an_old_sqlite_is_named(api, monkeypatch, caplog):
    agents.recall()
    wrapper = type(connections["default"])
    monkeypatch.setattr(wrapper, "get_database_version", lambda _: (3, 34, 1))
    assert "SQLite is 3.34.1, and must be 3.37 or later" in complaint(api)
    assert "SQLite is 3.34.1" in caplog.text
    # What a turn meets there, which must not be taken for a server that does not answer.
    assert "SQLite is 3.34.1" in str(outages.unavailable(OperationalError('near "RETURNING": syntax error')))
    monkeypatch.setattr(wrapper, "get_database_version", lambda _: (3, 37, 0))
    assert complaint(api) is None


@pytest.mark.e2e
@pytest.mark.postgresql_only
def test_pgbouncer_in_transaction_mode_needs_no_setting(deployment, postgres):
    started = timezone.now()
    with PgBouncer(postgres) as pooler:
        server = deployment.serve(worker=True, DATABASE_URL=pooler.url("agenthost"))

        def converse(n):
            user, last = server.user(f"user-{n}"), None
            for count in range(10):
                last = user.wait(user.say(after=last, background=count == 5))
                assert last["status"] == "completed"
            # Server connections pass from user to user, and a scope must not go with them.
            assert server.user("other").http.get(f"/responses/{last['id']}").status_code == 404
            paused = user.say("Refund 40", model="refunds")
            return text(user.say(decide(paused), after=paused))

        assert set(together(converse, 10)) == {"The refund of 40 was paid. "}
        assert complaint(server) is None
        wait_until(PruneRun.objects.filter(finished_at__gt=started).exists, what="pruning")
        assert "ERROR" not in server.log


@pytest.mark.e2e
@pytest.mark.postgresql_only
def test_a_process_has_as_many_connections_as_database_threads(deployment, postgres):
    server = deployment.serve(PGAPPNAME="counted")

    def count():
        return postgres.sql("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'counted'")[0][0]

    def use(n):
        user = server.user(f"user-{n}")
        user.get(f"/responses/{user.say()['id']}")
        user.stream("Refund 40", model="refunds")
        user.get("/conversations")
        probe(server, "readiness" if n % 2 else "metrics")
        return count()

    assert max(together(use, 24)) == 4
