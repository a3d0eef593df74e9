"""Writes a verified backup, while the host runs."""

from pathlib import Path

from agenthost.transfer import drafts, pg_tools, postgresql, sqlite, tables
from agenthost.transfer.contents import KEYS
from agenthost.transfer.errors import TransferError, explained
from agenthost.transfer.tables import Counts
from sessions_app import audit, unfinished
from sessions_app.conf import conf
from sessions_app.database import connection
from sessions_app.ledger import store as ledger


def back_up(out: Path, *, actor: str) -> Counts:
    path = out.resolve()
    if path in _files_of_the_host():
        raise TransferError(f"{out} is one of the host's own files. Choose another --out.")
    if path.exists() and not path.is_file():
        raise TransferError(f"{out} is not a regular file. Give --out the name of one.")
    with explained("Cannot read the database"):
        _require_source()
    kind = postgresql if connection.vendor == "postgresql" else sqlite
    with explained(f"Cannot write {out}"), drafts.beside(path) as draft:
        audit.record("backup", actor=actor)
        counts: Counts = kind.dump(connection, draft)
        tables.require_same(counts, kind.read(connection, draft).counts, "The backup")
        drafts.publish(draft, path)
    return counts


def _require_source() -> None:
    if KEYS not in tables.names(connection):
        raise TransferError("The database has no tables of agenthost. Check DATABASE_URL.")
    if mark := unfinished.find(connection):
        raise TransferError(f"`agenthost {mark.command}` has not finished on this database. Run it again.")
    if connection.vendor == "postgresql":
        pg_tools.require(connection, "pg_dump", "pg_restore")
        postgresql.require_direct(connection)


def _files_of_the_host() -> set[Path]:
    databases = [sqlite.file_of(connection)] if connection.vendor == "sqlite" else []
    folder = Path(conf().data_dir or (databases[0].parent if databases else ".agenthost"))
    databases += [folder / name for name in ("agenthost.sqlite3", ledger.FILE)]
    if (settings := ledger.configured()) and "sqlite" in settings["ENGINE"]:
        databases.append(Path(settings["NAME"]))
    found = {(folder / "secret").resolve()}
    for file in map(Path.resolve, databases):
        found |= {file, Path(f"{file}.lock"), *sqlite.side_files(file)}
    return found
