"""Rewrites the SQLite file, so that it keeps nothing of the rows that are gone.

`secure_delete` is not enough: it misses the copies that rows leave behind as they move between pages.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from django.db import OperationalError

from sessions_app import cursors
from sessions_app.database import connection

_SPARE_BYTES = 2**20


class CannotRewrite(Exception):
    """The message is meant for the operator."""


def used_bytes() -> int:
    pages = "(page_count - freelist_count) * page_size"
    [(size,)] = cursors.fetch(
        f"SELECT {pages} FROM pragma_page_count(), pragma_freelist_count(), pragma_page_size()"
    )
    return int(size)


def require_room() -> None:
    """SQLite makes one copy in its temporary folder, and another in the log beside the file."""
    folders = [Path(connection.settings_dict["NAME"]).parent, _temporary_folder()]
    shared = len({folder.stat().st_dev for folder in folders}) == 1
    needed = int(used_bytes() * (2.1 if shared else 1.05)) + _SPARE_BYTES
    for folder in folders:
        if (free := shutil.disk_usage(folder).free) < needed:
            raise CannotRewrite(
                f"Rewriting the database file needs {needed // 10**6 + 1} MB free on the disk of {folder}, "
                f"which has {free // 10**6} MB."
            )


def rewrite() -> None:
    """Every writer waits meanwhile."""
    require_room()
    try:
        cursors.fetch("VACUUM")
    except OperationalError as error:
        with suppress(OperationalError):
            _empty_log()  # Or what it had written would keep its space.
        raise CannotRewrite(f"The database file could not be rewritten: {error}.") from None
    if not _empty_log():
        raise CannotRewrite("A long read, such as a backup, kept the database's log from being emptied.")


def _empty_log() -> bool:
    """It waits for readers while it holds the write lock, so it tries briefly and several times."""
    [(patience,)] = cursors.fetch("PRAGMA busy_timeout")
    cursors.fetch("PRAGMA busy_timeout = 500")
    try:
        return any(not cursors.fetch("PRAGMA wal_checkpoint(TRUNCATE)")[0][0] for _ in range(4))
    finally:
        cursors.fetch(f"PRAGMA busy_timeout = {patience}")


def _temporary_folder() -> Path:
    """In SQLite's own order."""
    names = (os.environ.get("SQLITE_TMPDIR"), os.environ.get("TMPDIR"), "/var/tmp", "/usr/tmp", "/tmp")
    return Path(next((name for name in names if name and os.access(name, os.W_OK | os.X_OK)), "."))
