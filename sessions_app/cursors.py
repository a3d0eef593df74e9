"""Runs written SQL through Django's cursor wrapper, so that its errors, logging and instrumentation apply."""

from functools import cache, lru_cache
from typing import Any

import psycopg
from django.db import DEFAULT_DB_ALIAS, connection, connections
from django.db.backends.sqlite3.base import SQLiteCursorWrapper


def fetch(statement: str, *parameters: Any) -> list[tuple[Any, ...]]:
    """The statement's rows, if it has any."""
    database = connections[DEFAULT_DB_ALIAS]
    if database.connection is None:
        database.ensure_connection()
    # Django's own inner cursors keep PostgreSQL from preparing a statement, and rewrite it anew for SQLite.
    inner: Any = (psycopg.Cursor if is_postgresql() else _SqliteCursor)(database.connection)
    cursor = (database.make_debug_cursor if database.queries_logged else database.make_cursor)(inner)
    cursor.execute(statement, parameters or None)
    return (
        cursor.fetchall() if (inner.rownumber is not None if is_postgresql() else inner.description) else []
    )


@cache
def is_postgresql() -> bool:
    return connection.vendor == "postgresql"


class _SqliteCursor(SQLiteCursorWrapper):
    @staticmethod
    @lru_cache
    def convert_query(query: str, param_names: None = None) -> str:
        return query.replace("%s", "?")
