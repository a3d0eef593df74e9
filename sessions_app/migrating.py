"""Lets one process at a time migrate a database. The others wait, and go on if it is killed."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import psycopg
from django.db import Error, connections
from django.db.migrations.operations.base import Operation

from sessions_app.database import alias, current
from sessions_app.file_lock import setting_up
from sessions_app.routing import OWN_APPS

logger = logging.getLogger("agenthost.migrate")
_LOCK = 0x61686D696772  # "ahmigr"
_is_held: ContextVar[bool] = ContextVar("agenthost_migrating", default=False)
# Found by its name, since behind a pooler its process id changes.
_NAME = "agenthost migrate"
_BLOCKERS = (
    "SELECT other.pid, coalesce(host(other.client_addr), 'an unknown address'),"
    " own.pid = ANY(pg_blocking_pids(other.pid)), clock_timestamp() - own.query_start > '2 s'"
    " FROM pg_stat_activity own JOIN pg_stat_activity other ON other.pid = ANY(pg_blocking_pids(own.pid))"
    f" WHERE own.datname = current_database() AND own.application_name = '{_NAME}'"
    " AND own.wait_event_type = 'Lock'"
)


@contextmanager
def migrating() -> Iterator[None]:
    database = current()
    with ExitStack() as stack:
        if _is_held.get():
            pass
        elif database.vendor == "postgresql":
            # In a transaction of a second connection, since a pooler does not keep a session's locks apart.
            second = stack.enter_context(closing(connections.create_connection(alias())))
            cursor = second.cursor()
            cursor.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
            cursor.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
            # A statement that waited would hold a snapshot, for which PostgreSQL keeps replaced rows.
            while not cursor.execute(f"SELECT pg_try_advisory_xact_lock({_LOCK})").fetchone()[0]:
                time.sleep(0.2)
            stack.enter_context(_watching(database, second.connection))
        elif database.vendor == "sqlite" and not database.is_in_memory_db():  # type: ignore[attr-defined]
            stack.enter_context(setting_up(database.settings_dict["NAME"]))
        stack.callback(_is_held.reset, _is_held.set(True))
        yield


def record_with_changes(plan: list[tuple[Any, bool]] | None = None, **_: Any) -> None:
    """Django records a migration only after its commit if it has put off some SQL, such as an index's.

    After a kill between the two, each later run would fail on the tables that are already there.
    """
    for migration, backwards in plan or ():
        if migration.app_label in OWN_APPS and not backwards:
            migration.operations = [*migration.operations, _RunDeferredSql()]


class _RunDeferredSql(Operation):
    def state_forwards(self, app_label: str, state: Any) -> None:
        pass

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        while schema_editor.deferred_sql:
            schema_editor.execute(schema_editor.deferred_sql.pop(0), None)


@contextmanager
def _watching(database: Any, second: psycopg.Connection) -> Iterator[None]:
    done = threading.Event()
    watcher = threading.Thread(target=_watch, args=[second, done], name="agenthost-migrate", daemon=True)
    [usual] = database.cursor().execute("SHOW application_name").fetchone()
    rename = "SELECT set_config('application_name', %s, false)"
    database.cursor().execute(rename, [_NAME])
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
        with suppress(Error):
            database.cursor().execute(rename, [usual])


def _watch(second: psycopg.Connection, done: threading.Event) -> None:
    """Say whose locks the migration waits for. In a deadlock, have the other statement give way.

    PostgreSQL would end the migration, and again on each run for as long as an old process keeps polling.
    """
    named = set()
    while not done.wait(0.1):
        # The savepoint keeps an error, such as for another role's process, from releasing the lock.
        with suppress(psycopg.Error), second.transaction():
            second.execute("SELECT pg_stat_clear_snapshot()")
            for pid, address, is_deadlock, is_long in second.execute(_BLOCKERS).fetchall():
                if is_deadlock:
                    second.execute("SELECT pg_cancel_backend(%s)", [pid])
                elif is_long and pid not in named:
                    named.add(pid)
                    logger.warning(
                        "Waiting for a lock of PostgreSQL's process %s, whose client is at %s.", pid, address
                    )
