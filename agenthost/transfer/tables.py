"""Looks into a database of either kind by its catalogue, so that it need not be migrated."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper

from agenthost.transfer.errors import TransferError

Database = BaseDatabaseWrapper
Counts = Mapping[str, int]

MIGRATIONS = "django_migrations"
SQLITE_TABLES = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
# Every user's rows, for as long as it takes, whatever limits the role has.
UNLIMITED = (
    "SELECT set_config('agenthost.across_users', 'on', true), set_config('statement_timeout', '0', true),"
    " set_config('idle_in_transaction_session_timeout', '0', true)"
)
_POSTGRESQL_TABLES = (
    "SELECT relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace"
    " WHERE relkind = 'r' AND nspname = current_schema()"
    " AND NOT EXISTS (SELECT FROM pg_depend WHERE objid = c.oid AND deptype = 'e')"
)


def run(database: Database, statement: str, *parameters: Any) -> list[tuple[Any, ...]]:
    with database.cursor() as cursor:
        cursor.execute(statement, parameters or None)
        return list(cursor.fetchall()) if cursor.description else []


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


@contextmanager
def transaction(database: Database, *, write: bool = False) -> Iterator[None]:
    """One snapshot of every user's rows. Django's `atomic` would take SQLite's write lock even to read."""
    try:
        if database.vendor == "postgresql":
            run(database, "BEGIN" if write else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            run(database, UNLIMITED)
        else:
            run(database, "BEGIN IMMEDIATE" if write else "BEGIN")
        yield
        run(database, "COMMIT")
    except BaseException:
        database.close()  # This rolls back, even where the connection no longer answers.
        raise


def names(database: Database) -> list[str]:
    """On PostgreSQL, only those in the first schema of the search path, where `migrate` puts them."""
    listing = _POSTGRESQL_TABLES if database.vendor == "postgresql" else SQLITE_TABLES
    return sorted(name for (name,) in run(database, listing))


def count(database: Database) -> Counts:
    """Call it inside `transaction`."""
    return {name: run(database, f"SELECT count(*) FROM {quote(name)}")[0][0] for name in names(database)}


def require_same(expected: Counts, found: Counts, what: str) -> None:
    for name in sorted({*expected, *found}):
        if expected.get(name) != found.get(name):
            raise TransferError(
                f"{what} failed its check: {name} has {found.get(name, 'no')} rows, and should have "
                f"{expected.get(name, 'none')}."
            )


def summary(counts: Counts) -> str:
    shown = {
        "Tables": len(counts),
        "Rows": sum(counts.values()),
        "Users": counts.get("sessions_app_enduser", 0),
        "Sessions": counts.get("sessions_app_session", 0),
        "Turns": counts.get("sessions_app_turn", 0),
    }
    return " ".join(f"{name}: {number:,}." for name, number in shown.items())
