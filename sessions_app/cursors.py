"""Runs written SQL on Django's default connection."""

import os
from functools import cache
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connection, connections

PURE = os.environ.get("PURE")


def fetch(statement: str, *parameters: Any) -> list[tuple[Any, ...]]:
    """The statement's rows, if it has any."""
    database = connections[DEFAULT_DB_ALIAS]
    with database.cursor() as cursor:
        if not PURE and is_postgresql():
            import psycopg

            cursor.cursor = psycopg.Cursor(database.connection)
        cursor.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description else []


@cache
def is_postgresql() -> bool:
    return connection.vendor == "postgresql"
