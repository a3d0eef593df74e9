"""Whether a database may be written over without being asked twice."""

from django.apps import apps

from agenthost.transfer import tables
from agenthost.transfer.contents import KEYS
from agenthost.transfer.tables import Database
from sessions_app import unfinished
from sessions_app.models import DEFAULT_TENANT
from sessions_app.routing import OWN_APPS, own_models

# What `migrate` fills, and what a host writes before anyone has used it.
_DISPOSABLE = {
    tables.MIGRATIONS,
    KEYS,
    "auth_permission",
    "django_content_type",
    "checkpoints_app_prunerun",
    "sessions_app_ballast",
    "sessions_app_clockmark",
    "sessions_app_heartbeat",
}
_TENANTS = "sessions_app_tenant"


def table_in_use(database: Database, command: str, *, only_own: bool = False) -> str | None:
    """A table that makes the database not empty. What a cut-off run of `command` left does not count.

    Call it inside `tables.transaction`.
    """
    if (mark := unfinished.find(database)) and mark.command == command:
        return None
    installed = {model._meta.db_table for model in apps.get_models(include_auto_created=True)}
    own = {model._meta.db_table for model in own_models()}
    for name in tables.names(database):
        if name in _DISPOSABLE or (only_own and name not in own):
            continue
        # By prefix too, since a partly migrated database may have a table that a later migration drops.
        if name not in installed and not name.startswith(OWN_APPS):
            return name
        which = f"WHERE name <> '{DEFAULT_TENANT}'" if name == _TENANTS else ""
        if tables.run(database, f"SELECT 1 FROM {tables.quote(name)} {which} LIMIT 1"):
            return name
    return None
