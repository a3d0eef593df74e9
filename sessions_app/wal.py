"""Moves SQLite's write-ahead log into the database file.

Up to 3.51.2, SQLite can lose commits if a checkpoint starts just as another connection starts the log anew
(the "WAL-reset bug" in its manual), and `serve` has two processes that write. So automatic checkpoints are
off, and these run under the write lock, without which no connection can start the log anew.
"""

import sqlite3
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

from sessions_app.database import connection
from sessions_app.database_urls import SQLITE_PRAGMAS, WAL_BYTES


def checkpoint_if_due() -> None:
    """Call it between transactions. The log's file shrinks to WAL_BYTES when it starts anew."""
    ours = connection.settings_dict["OPTIONS"].get("init_command") == SQLITE_PRAGMAS
    if not ours or connection.in_atomic_block:
        return
    file = connection.settings_dict["NAME"]
    # If the disk is full or the lock is taken, a later call does it.
    with suppress(OSError, sqlite3.OperationalError):
        if _log_of(file).stat().st_size > WAL_BYTES:
            with (
                closing(sqlite3.connect(file, timeout=0.05)) as locking,
                closing(sqlite3.connect(file, timeout=0)) as other,
            ):
                locking.execute("BEGIN IMMEDIATE")
                other.execute("PRAGMA wal_checkpoint(PASSIVE)")


@cache
def _log_of(file: str) -> Path:
    return Path(f"{file}-wal")
