"""Whether the database has been migrated."""

from django.db.migrations.executor import MigrationExecutor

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
