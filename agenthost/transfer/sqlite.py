"""Writes, reads and loads the backups of SQLite, which are database files."""

import os
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from agenthost.transfer import drafts, stopped, tables
from agenthost.transfer.contents import KEYS, Contents
from agenthost.transfer.errors import TransferError, explained
from agenthost.transfer.tables import Counts, Database
from sessions_app import unfinished

_ERASURES = "agenthost_erasure"


def side_files(file: Path) -> list[Path]:
    return [Path(f"{file}-{suffix}") for suffix in ("wal", "shm", "journal")]


def file_of(database: Database) -> Path:
    return Path(database.settings_dict["NAME"]).resolve()


def create(database: Database) -> None:
    """Make the file if there is none, since SQLite would let everyone read it."""
    if not (file := file_of(database)).exists():
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        file.touch(0o600)


def dump(database: Database, draft: Path) -> Counts:
    """Write the backup, and return the counts of the snapshot that it is from."""
    with closing(sqlite3.connect(draft, isolation_level=None)) as copy:
        with tables.transaction(database):
            counts = tables.count(database)
            database.connection.backup(copy)
        # The copy has inherited WAL mode, in which even reading it would make side files.
        copy.execute("PRAGMA journal_mode=DELETE")
        # Pages are copied as they are, and until an erasure ends they may hold bytes of deleted rows.
        erasing = f"SELECT 1 FROM {_ERASURES} WHERE finished_at IS NULL"
        if _ERASURES in counts and copy.execute(erasing).fetchall():
            copy.execute("VACUUM")
    return counts


def read(database: Database, file: Path) -> Contents:
    """Check every page of a backup, without changing it."""
    if any(side.exists() and side.stat().st_size for side in side_files(file.resolve())):
        raise TransferError(
            f"{file} has a log beside it, so it is a database in use or a copy of one. Make a backup of it "
            "with `agenthost backup`."
        )
    damaged = f"{file} is cut short or corrupt"
    address = f"{file.resolve().as_uri()}?mode=ro&immutable=1"
    with explained(damaged), closing(sqlite3.connect(address, uri=True)) as backup:
        # SQLite would read the missing end of a page as zeros.
        if file.stat().st_size % backup.execute("PRAGMA page_size").fetchone()[0]:
            raise TransferError(f"{damaged}: it ends within a page.")
        if backup.execute("PRAGMA integrity_check(1)").fetchall() != [("ok",)]:
            raise TransferError(f"{damaged}: it fails SQLite's integrity check.")
        counts = {
            name: backup.execute(f"SELECT count(*) FROM {tables.quote(name)}").fetchone()[0]
            for (name,) in backup.execute(tables.SQLITE_TABLES).fetchall()
        }
        if not {KEYS, tables.MIGRATIONS} <= counts.keys():
            return Contents(counts=counts, wrapped_keys=[], migrations=[])
        return Contents(
            counts=counts,
            wrapped_keys=[wrapped for (wrapped,) in backup.execute(f"SELECT wrapped FROM {KEYS}")],
            migrations=backup.execute(f"SELECT app, name FROM {tables.MIGRATIONS}").fetchall(),
        )


def load(database: Database, file: Path, contents: Contents) -> None:
    """Put the backup, with the mark of an unfinished restore, in the database's place."""
    live = file_of(database)
    with drafts.beside(live) as draft:
        shutil.copyfile(file, draft)
        tables.require_same(contents.counts, read(database, draft).counts, "The restore")
        with closing(sqlite3.connect(draft, isolation_level=None)) as copy:
            copy.execute(unfinished.statement("restore"))
        with suppress(PermissionError):  # Run as root, this must still leave the host its file.
            os.chown(draft, live.stat().st_uid, live.stat().st_gid)
        database.close()
        _empty_the_log(live)
        with stopped.locked(database, "The database"):
            # SQLite would apply an old log to the new file.
            for side in side_files(live):
                side.unlink(missing_ok=True)
            drafts.sync(live.parent)
            drafts.publish(draft, live)


def _empty_the_log(live: Path) -> None:
    """So that the old database is whole without its log, should a kill come before the swap."""
    try:
        with closing(sqlite3.connect(live)) as old:
            old.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise
