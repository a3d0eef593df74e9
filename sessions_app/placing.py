"""Notices when AGENTHOST_DATABASE does not name the database that has agenthost's tables."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.migrations.recorder import MigrationRecorder

from sessions_app.database import DEFAULT, alias, current, is_separate
from sessions_app.models import SealKey

# It passes over any alias but the default.
ENCRYPTION = ("checkpoints_app", "0004_encrypt_content")
_SCHEMAS = "SELECT pg_postmaster_start_time(), current_database(), current_schemas(false)::text[]"


def problem(aliases: Collection[str]) -> str | None:
    """What `migrate` on these would make worse, with its cure."""
    if is_separate() and is_configured(DEFAULT) and {DEFAULT, alias()} & {*aliases}:
        if alias() in aliases and overlap(connections[DEFAULT], current()):
            return (
                f"The aliases {DEFAULT!r} and {alias()!r} share their tables, so each would take the "
                f"other's migrations for its own. Give {alias()!r} a database of its own."
            )
        if has_tables(connections[DEFAULT]):
            return (
                f"AGENTHOST_DATABASE is {alias()!r}, but agenthost's tables are in the default database. To "
                f"take them along, stop the host and run `manage.py move --from {DEFAULT}`."
            )
    if alias() not in aliases:
        return None
    applied = MigrationRecorder(current()).applied_migrations()
    if ("sessions_app", "0001_initial") in applied and not has_tables(current()):
        return (
            f"The database {alias()!r} was migrated while AGENTHOST_DATABASE named another, so it lacks "
            "agenthost's tables. Set that again, or bring them here with `manage.py move --from ALIAS`."
        )
    if is_separate() and ENCRYPTION not in applied and has_keys():
        return (
            f"The database {alias()!r} has data of agenthost 1.0.0, which can be upgraded only in a "
            "project's default database. Migrate it there first."
        )
    return None


def is_configured(name: str) -> bool:
    """A project may leave its default alias empty."""
    return name in connections.settings and not connections.settings[name]["ENGINE"].endswith(".dummy")


def has_tables(database: BaseDatabaseWrapper) -> bool:
    return SealKey._meta.db_table in database.introspection.table_names()


def has_keys() -> bool:
    return has_tables(current()) and SealKey.objects.exists()


def overlap(one: BaseDatabaseWrapper, other: BaseDatabaseWrapper) -> bool:
    """Whether either sees the tables that the other makes."""
    if one.vendor != other.vendor:
        return False
    if one.vendor == "sqlite":
        return Path(one.settings_dict["NAME"]).resolve() == Path(other.settings_dict["NAME"]).resolve()
    (*first, ones), (*second, others) = _schemas(one), _schemas(other)
    return first == second and bool({*ones[:1]} & {*others} or {*others[:1]} & {*ones})


def _schemas(database: BaseDatabaseWrapper) -> Any:
    with database.cursor() as cursor:
        cursor.execute(_SCHEMAS)
        return cursor.fetchone()
