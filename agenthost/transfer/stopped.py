"""Checks that no host is using a database."""

import fcntl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from agenthost.transfer import tables
from agenthost.transfer.errors import TransferError
from agenthost.transfer.tables import Database

# A connection outlives its process for a moment.
PATIENCE_SECONDS = 1.5
_IN_USE = "{} is in use. Stop every agenthost process first."
_OTHERS = (
    "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    " AND usename IS NOT NULL AND application_name IN ('agenthost', current_setting('application_name'))"
)


def require(database: Database, what: str) -> None:
    """Call it outside a transaction."""
    if database.vendor == "sqlite":
        with locked(database, what):
            return
    if not _soon(lambda: not tables.run(database, _OTHERS)):
        raise TransferError(
            f"{_IN_USE.format(what)} A pooler's idle connections count too: have it close them."
        )


@contextmanager
def locked(database: Database, what: str) -> Iterator[None]:
    """Keep other processes out of a SQLite file, even a corrupt one. This one must not open it meanwhile."""
    database.close()
    with Path(database.settings_dict["NAME"]).open("r+b") as file:
        # In WAL mode, even an idle connection holds a shared lock on the file.
        if not _soon(lambda: _try_lock(file)):
            raise TransferError(_IN_USE.format(what))
        yield


def _try_lock(file: IO[bytes]) -> bool:
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def _soon(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True
