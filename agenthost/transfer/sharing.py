"""Keeps a restore in a mounting project from replacing, dropping or adding the project's own tables."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from django.db import DatabaseError

from agenthost.server.startup import is_standalone
from agenthost.transfer import sqlite, tables
from agenthost.transfer.contents import Contents
from agenthost.transfer.errors import TransferError
from sessions_app import unfinished
from sessions_app.database import alias, connection, is_separate
from sessions_app.routing import OWN_APPS, own_models


def projects_tables(names: Iterable[str]) -> list[str]:
    if is_standalone():
        return []
    own = {model._meta.db_table for model in own_models()} | {tables.MIGRATIONS, unfinished.TABLE}
    # By prefix too, since an earlier version may have had other tables.
    return [name for name in names if name not in own and not name.startswith(OWN_APPS)]


def require_fit(file: Path, backup: Contents, *, replace: bool) -> None:
    if is_standalone():
        return
    in_backup = projects_tables(backup.counts)
    if is_separate() and in_backup:
        raise TransferError(
            f"{file} also has other tables than agenthost's, such as {in_backup[0]}. Restore it without "
            "AGENTHOST_DATABASE into an empty database, and then use `manage.py move`."
        )
    if not is_separate() and not in_backup:
        raise TransferError(f"{file} is of a database that was agenthost's alone. Set AGENTHOST_DATABASE.")
    if replace and (not is_separate() or projects_tables(_tables_here())):
        raise TransferError(
            f"--replace would also discard the project's own tables in the database {alias()!r}. Restore "
            "into an empty database, or with the project's own tools and then `manage.py reconcile`."
        )


def _tables_here() -> list[str]:
    if connection.vendor == "postgresql":
        return tables.names(connection)
    with suppress(DatabaseError):  # A corrupt file may be replaced.
        return tables.names(connection) if sqlite.file_of(connection).exists() else []
    return []
