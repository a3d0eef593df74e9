"""Marks a database that `restore`, `reconcile` or `copy` has yet to finish, so that it serves nothing.

The mark is a table with no model, since it also goes into backups that are not migrated yet.
"""

from typing import NamedTuple

from django.db.backends.base.base import BaseDatabaseWrapper

TABLE = "agenthost_unfinished"


class Mark(NamedTuple):
    command: str
    # The number of the newest audit entry from before the command.
    head: int


def statement(command: str) -> str:
    """SQL that leaves the mark, to be run in the transaction that writes the data."""
    return (
        f"CREATE TABLE IF NOT EXISTS {TABLE} AS SELECT CAST('{command}' AS text) AS command,"
        " COALESCE(max(id), 0) AS head FROM sessions_app_auditentry"
    )


def find(database: BaseDatabaseWrapper) -> Mark | None:
    exists = (
        f"SELECT 1 WHERE to_regclass('{TABLE}') IS NOT NULL"
        if database.vendor == "postgresql"
        else f"SELECT 1 FROM sqlite_master WHERE name = '{TABLE}'"
    )
    with database.cursor() as cursor:
        cursor.execute(exists)
        if not cursor.fetchall():
            return None
        cursor.execute(f"SELECT command, head FROM {TABLE}")
        return Mark(*cursor.fetchall()[0])


def clear(database: BaseDatabaseWrapper) -> None:
    with database.cursor() as cursor:
        cursor.execute(f"DROP TABLE IF EXISTS {TABLE}")
