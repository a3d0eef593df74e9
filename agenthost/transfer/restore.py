"""Puts a backup in the database's place."""

from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.db import Error

from agenthost.governance.reconciling import reconcile
from agenthost.transfer import contents, emptiness, pg_tools, postgresql, sharing, sqlite, stopped, tables
from agenthost.transfer.contents import Contents
from agenthost.transfer.errors import TransferError, explained
from agenthost.transfer.tables import Counts
from sessions_app.database import alias, connection
from sessions_app.file_lock import setting_up
from sessions_app.ledger import outbox
from sessions_app.ledger import store as ledger


def restore(file: Path, *, replace: bool, actor: str) -> tuple[Counts, list[str]]:
    """Returns the backup's counts, and what reconciling it with the ledger has to say."""
    with explained(f"Cannot restore {file}"):
        backup = _read(file)
        sharing.require_fit(file, backup, replace=replace)
        with _keeping_hosts_from_starting():
            stopped.require(connection, "The database")
            if not replace:
                _require_empty()
            _require_ledger(is_replacing=replace)
            (postgresql if connection.vendor == "postgresql" else sqlite).load(connection, file, backup)
    with explained("The backup is loaded, but the restore has to be run again"):
        call_command("migrate", database=alias(), verbosity=0, interactive=False)
        return backup.counts, reconcile(actor=actor)


def _require_ledger(*, is_replacing: bool) -> None:
    if ledger.configured() is None:
        return
    try:
        ledger.newest("", 1)
    except ledger.LedgerDown as error:
        raise TransferError(f"{error} If it is lost for good, name a new one.") from None
    if is_replacing:
        # It may have facts that the ledger lacks. It may also be corrupt, or another installation's.
        with suppress(Error, ImproperlyConfigured):
            outbox.catch_up()


def _read(file: Path) -> Contents:
    contents.require_kind(file, connection.display_name)
    if connection.vendor == "postgresql":
        pg_tools.require(connection, "pg_restore", "psql")
        backup = postgresql.read(connection, file)
    elif file.resolve() == sqlite.file_of(connection):
        raise TransferError(f"{file} is the database itself. Name a backup.")
    else:
        backup = sqlite.read(connection, file)
    contents.require_usable(file, backup)
    return backup


def _keeping_hosts_from_starting() -> AbstractContextManager[None]:
    """A host that opened a SQLite file just before the swap would go on writing to the old one."""
    if connection.vendor == "postgresql":
        return nullcontext()
    sqlite.create(connection)
    return setting_up(connection.settings_dict["NAME"])


def _require_empty() -> None:
    # Connecting would write a header, and other commands would then take the file for a database.
    if connection.vendor == "sqlite" and not sqlite.file_of(connection).stat().st_size:
        return
    unreadable = "Without --replace the database must be empty, and it cannot be read"
    with explained(unreadable), tables.transaction(connection):
        table = emptiness.table_in_use(connection, "restore")
    if table:
        raise TransferError(f"The database is not empty: see {table}. To discard all of it, add --replace.")
