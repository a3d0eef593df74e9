"""Moves agenthost's tables from another alias of a project into the one that AGENTHOST_DATABASE names."""

from typing import Any

from django.core.management import call_command
from django.db import connections, router
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.recorder import MigrationRecorder

from agenthost.transfer import copy, sqlite, stopped, tables, targets
from agenthost.transfer.errors import TransferError, explained
from agenthost.transfer.tables import Counts, Database
from sessions_app import fence, placing, unfinished
from sessions_app.database import alias, current
from sessions_app.routing import OWN_APPS, is_own, own_models


def move_from(name: str) -> Counts:
    if name == alias() or not placing.is_configured(name):
        raise TransferError(f"--from must be an alias in DATABASES, other than agenthost's own, {alias()!r}.")
    source, target, models = connections[name], current(), own_models()
    with explained(f"Cannot move agenthost's tables from {name!r}"):
        if placing.has_tables(source) or not _was_cut_off(target):
            _require_source(source)
            _prepare(target, source)
            digests = copy.write(models, source, target, "move")
            copy.verify(target, digests)
            # A host that started meanwhile has written what the copy lacks.
            target.close()
            stopped.require(source, f"The database {name!r}")
            copy.verify(source, digests)
            # Erasures would not reach what stayed, and it would keep the project's pg_dump from working.
            _drop_tables(source)
        if source.vendor == "sqlite":
            tables.run(source, "VACUUM")  # The file would keep the rows' bytes.
            source.close()
        unfinished.clear(target)
    return _counts(target)


def _require_source(source: Database) -> None:
    what = f"The database {source.alias!r}"
    if not placing.has_tables(source):
        raise TransferError(f"{what} has no tables of agenthost.")
    if mark := unfinished.find(source):
        raise TransferError(f"`agenthost {mark.command}` has not finished on {source.alias!r}. Run it again.")
    executor = MigrationExecutor(source)
    if executor.migration_plan([node for node in executor.loader.graph.leaf_nodes() if node[0] in OWN_APPS]):
        raise TransferError(
            f"{what} is from an earlier version. Run `migrate` with AGENTHOST_DATABASE set to "
            f"{source.alias!r}, as it was. Then set it to {alias()!r}, and run `move` again."
        )
    copy.require_this_version(source, what)


def _prepare(target: Database, source: Database) -> None:
    if placing.overlap(source, target):
        raise TransferError(f"The aliases {source.alias!r} and {alias()!r} share their tables.")
    target.close()  # It would count as a host, were it another schema of the same database.
    stopped.require(source, f"The database {source.alias!r}")
    if target.vendor == "sqlite":
        sqlite.create(target)
    if not placing.has_tables(target) and (recorder := MigrationRecorder(target)).has_table():
        # Django records a migration in every database, also where it makes no table.
        recorder.migration_qs.filter(app__in=OWN_APPS).delete()
    with tables.transaction(target):
        targets.require_empty(target, "move")
    router.routers.insert(0, only_own := _OnlyOwn())
    try:
        call_command("migrate", database=alias(), verbosity=0, interactive=False, moving=True)
    finally:
        router.routers.remove(only_own)


class _OnlyOwn:
    """The table that stays with the accounts is there already, if the move is to their database."""

    def allow_migrate(self, db: str, app_label: str, model: Any = None, **_: Any) -> bool | None:
        return False if app_label in OWN_APPS and model and not is_own(model) else None


def _was_cut_off(target: Database) -> bool:
    return bool((mark := unfinished.find(target)) and mark.command == "move")


def _counts(target: Database) -> Counts:
    own = {model._meta.db_table for model in own_models()}
    with tables.transaction(target):
        return {name: rows for name, rows in tables.count(target).items() if name in own}


def _drop_tables(source: Database) -> None:
    names = [tables.quote(model._meta.db_table) for model in own_models()]
    if source.vendor == "postgresql":
        # Without CASCADE, so that a view or a foreign key of the project's stops it.
        with tables.transaction(source, write=True):
            tables.run(source, f"DROP FUNCTION {', '.join(fence.FUNCTIONS)} CASCADE")
            tables.run(source, f"DROP TABLE {', '.join(names)}")
            tables.run(source, "DROP FUNCTION agenthost_unscoped()")
        return
    with source.constraint_checks_disabled(), tables.transaction(source, write=True):
        for name in names:
            tables.run(source, f"DROP TABLE {name}")
