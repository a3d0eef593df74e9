"""Carries over the highest id that a table has ever given, so that an erased row's id is never reused."""

from django.db.models import Model

from agenthost.transfer.tables import Database, quote, run


def carry(model: type[Model], source: Database, target: Database) -> None:
    """Call it after the rows are in the target."""
    if (field := model._meta.auto_field) is None:
        return
    table, column = model._meta.db_table, str(field.column)
    [(present,)] = run(target, f"SELECT COALESCE(max({quote(column)}), 0) FROM {quote(table)}")
    highest = max(present, _last_given(source, table, column))
    if target.vendor == "postgresql":
        sequence = _sequence(target, table, column)
        run(target, "SELECT setval(%s, %s, %s)", sequence, max(highest, 1), highest > 0)
    else:
        run(target, "DELETE FROM sqlite_sequence WHERE name = %s", table)
        run(target, "INSERT INTO sqlite_sequence (name, seq) VALUES (%s, %s)", table, highest)


def _last_given(database: Database, table: str, column: str) -> int:
    if database.vendor == "postgresql":
        found = run(
            database, f"SELECT last_value - (NOT is_called)::int FROM {_sequence(database, table, column)}"
        )
    else:
        found = run(database, "SELECT seq FROM sqlite_sequence WHERE name = %s", table)
    return int(found[0][0]) if found else 0


def _sequence(database: Database, table: str, column: str) -> str:
    return str(run(database, "SELECT pg_get_serial_sequence(%s, %s)", quote(table), column)[0][0])
