"""Whether the database has been migrated, and not past this release."""

from collections.abc import Iterable
from functools import cache

from django.core.exceptions import ImproperlyConfigured
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder

from sessions_app.database import connection, is_separate
from sessions_app.routing import OWN_APPS

_complete: set[bool] = set()


def missing_migrations(*, own: bool = False) -> int:
    """How many are not applied, of all apps or of our `own`. Reading them is slow, so it stops at none."""
    if own in _complete or False in _complete:
        return 0
    executor = MigrationExecutor(connection)
    only_own = own or is_separate()
    targets = [node for node in executor.loader.graph.leaf_nodes() if not only_own or node[0] in OWN_APPS]
    if not (missing := len(executor.migration_plan(targets))):
        _complete.add(own)
    return missing


def was_complete() -> bool:
    return False in _complete


def unknown_migration(applied: Iterable[tuple[str, str]]) -> str:
    """The name of one that only a later release has, or ""."""
    unknown = (f"{app}.{name}" for app, name in applied if app in OWN_APPS and (app, name) not in _known())
    return next(unknown, "")


def upgraded_problem() -> str:
    """Call it on a database that has been migrated. A process keeps asking, since it may be left running."""
    if name := unknown_migration(MigrationRecorder(connection).migration_qs.values_list("app", "name")):
        return (
            f"This database was upgraded to a later version of agenthost: it has the migration {name}. "
            "Stop this process, and run that version."
        )
    return ""


def refuse_if_upgraded() -> None:
    if MigrationRecorder(connection).has_table() and (problem := upgraded_problem()):
        raise ImproperlyConfigured(problem)


@cache
def _known() -> frozenset[tuple[str, str]]:
    return frozenset(MigrationLoader(None).disk_migrations)
