"""Copies a stopped host's database into an empty one of either kind."""

from contextlib import closing

from django.apps import apps
from django.db.models import Model

from agenthost.runtime.schema import missing_migrations
from agenthost.transfer import contents, rows, sequences, sqlite, stopped, tables, targets
from agenthost.transfer.errors import TransferError, explained
from agenthost.transfer.tables import Counts, Database
from sessions_app import unfinished
from sessions_app.database import connection

Digests = dict[type[Model], rows.Digest]


def copy_to(url: str) -> Counts:
    with closing(targets.named(url)) as target:
        with explained("Cannot read the database"):
            _require_source()
        with explained("Cannot use the target"):
            _require_target(target)
        targets.migrate(target, url)
        with explained("The copy failed"):
            digests = write(_models(), connection, target, "copy")
            verify(target, digests)
            # A host that started meanwhile has written what the copy lacks.
            target.close()
            stopped.require(connection, "The database")
            unfinished.clear(target)
    return {model._meta.db_table: digest.rows for model, digest in digests.items()}


def left_out() -> list[str]:
    """The source's tables that no installed app has, and that a copy therefore lacks."""
    copied = {tables.MIGRATIONS, *(model._meta.db_table for model in _models())}
    return [name for name in tables.names(connection) if name not in copied]


def _models() -> list[type[Model]]:
    every = apps.get_models(include_auto_created=True)
    return [model for model in every if model._meta.managed and not model._meta.proxy]


def _require_source() -> None:
    stopped.require(connection, "The database")
    if mark := unfinished.find(connection):
        raise TransferError(f"`agenthost {mark.command}` has not finished on this database. Run it again.")
    if missing_migrations():
        raise TransferError("The database is not migrated. Run `agenthost migrate` first.")
    require_this_version(connection, "The database")


def _require_target(target: Database) -> None:
    if targets.is_same(connection, target):
        raise TransferError("--to names the database that would be copied. Name another.")
    if target.vendor == "sqlite":
        sqlite.create(target)
    connection.close()  # It would count as a host, were the target another schema of the same database.
    stopped.require(target, "The target")
    with tables.transaction(target):
        targets.require_empty(target, "copy")


def require_this_version(database: Database, what: str) -> None:
    contents.require_known(tables.run(database, f"SELECT app, name FROM {tables.MIGRATIONS}"), what)


def write(models: list[type[Model]], source: Database, target: Database, command: str) -> Digests:
    """Foreign keys are checked at the commit, so the tables can come in any order."""
    digests = {}
    with tables.transaction(source), tables.transaction(target, write=True):
        targets.require_empty(target, command)
        require_this_version(target, "The target")
        _delete_rows(models, target)
        for model in models:
            with explained(f"Cannot copy {model._meta.db_table}"):
                digests[model] = rows.copy(model, source, target)
                sequences.carry(model, source, target)
        unfinished.clear(target)
        tables.run(target, unfinished.statement(command))
    return digests


def _delete_rows(models: list[type[Model]], target: Database) -> None:
    """Those of a copy that was cut off, and those that `migrate` made: above all, its own keys."""
    names = [tables.quote(model._meta.db_table) for model in models]
    if target.vendor == "postgresql":
        tables.run(target, f"TRUNCATE {', '.join(names)}")
    else:
        for name in names:
            tables.run(target, f"DELETE FROM {name}")


def verify(target: Database, digests: Digests) -> None:
    with tables.transaction(target):
        for model, expected in digests.items():
            name, found = model._meta.db_table, rows.digest(model, target)
            tables.require_same({name: expected.rows}, {name: found.rows}, "The copy")
            if found != expected:
                raise TransferError(f"The copy failed its check: {name} has other values than the source.")
