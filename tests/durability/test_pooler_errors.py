"""Behind PgBouncer, a transaction that PostgreSQL has ended gets the pooler's error as well."""

import select
from contextlib import closing

import psycopg
import pytest
from django.db import Error, connection

from sessions_app import outages
from tests.support.servers import PgBouncer, Postgres, wait_until


@pytest.mark.postgresql_only
def test_a_commit_after_a_freeze_counts_as_an_outage():
    with Postgres() as postgres, PgBouncer(postgres) as pooler:
        postgres.create_database("frozen")
        with closing(psycopg.connect(pooler.url("frozen"))) as raw:
            raw.execute("SET LOCAL idle_in_transaction_session_timeout = 500")
            wait_until(lambda: is_hung_up(raw))

            with pytest.raises(Error) as raised, connection.wrap_database_errors:
                raw.commit()

    assert outages.is_outage(raised.value), repr(raised.value)


def is_hung_up(raw):
    waiting = select.poll()
    waiting.register(raw.fileno(), select.POLLRDHUP)
    return waiting.poll(0)
