"""Runs a statement on the driver's own connection, inside Django's transaction.

Django's cursors rewrite each statement for SQLite, and keep PostgreSQL from preparing it.
"""

from functools import cache, lru_cache
from typing import Any

import psycopg
from django.db import DEFAULT_DB_ALIAS, connections


def run(statement: str, *parameters: Any, binary: bool = False) -> list[tuple[Any, ...]]:
    """The statement's rows, if it has any. Parameters are written `%s`. As text, bytes double in size."""
    database = connections[DEFAULT_DB_ALIAS]
    if database.connection is None:
        database.ensure_connection()
    with database.wrap_database_errors:
        if not is_postgresql():
            return list(database.connection.execute(_with_question_marks(statement), parameters))
        cursor = psycopg.Cursor(database.connection).execute(statement, parameters, binary=binary)
        return cursor.fetchall() if cursor.rownumber is not None else []


def run_many(statement: str, parameters: list[tuple[Any, ...]]) -> None:
    """The statement, once for each set of parameters. Django's cursors would send bytes as text."""
    database = connections[DEFAULT_DB_ALIAS]
    with database.wrap_database_errors:
        if is_postgresql():
            psycopg.Cursor(database.connection).executemany(statement, parameters)
        else:
            database.connection.executemany(_with_question_marks(statement), parameters)


@cache
def is_postgresql() -> bool:
    return connections[DEFAULT_DB_ALIAS].vendor == "postgresql"


@lru_cache
def _with_question_marks(statement: str) -> str:
    return statement.replace("%s", "?")
