"""Runs written SQL through Django's cursor wrapper, so that its errors, logging and instrumentation apply."""

from functools import cache, lru_cache
from typing import Any

import psycopg
from django.db.backends.sqlite3.base import SQLiteCursorWrapper

from sessions_app.database import connection, current


def fetch(statement: str, *parameters: Any, binary: bool = False) -> list[tuple[Any, ...]]:
    """The statement's rows, if it has any. Without `binary`, PostgreSQL's bytes double in size."""
    database: Any = current()
    if database.connection is None:
        database.ensure_connection()
    # Django's own inner cursors keep PostgreSQL from preparing a statement, and rewrite it each time for
    # SQLite. With them, a turn on PostgreSQL takes about 15% more CPU.
    inner: Any = (psycopg.Cursor if is_postgresql() else _SqliteCursor)(database.connection)
    if binary and is_postgresql():
        inner.format = psycopg.pq.Format.BINARY
    wrap = database.make_debug_cursor if database.queries_logged else database.make_cursor
    wrap(inner).execute(statement, parameters or None)
    with database.wrap_database_errors:
        return [] if is_postgresql() and inner.rownumber is None else list(inner.fetchall())


@cache
def is_postgresql() -> bool:
    return connection.vendor == "postgresql"


class _SqliteCursor(SQLiteCursorWrapper):
    @staticmethod
    @lru_cache
    def convert_query(query: str, param_names: None = None) -> str:
        return query.replace("%s", "?")
