"""Migration operations that make 1.0.0 fail, and say why. That release does not look for later migrations.

Migrations depend on what this writes. None of it runs for a statement of this release.
"""

from typing import Any

from django.db import migrations, models

MESSAGE = "This database was upgraded to agenthost 2.0. Stop this process of 1.0.0."
FUNCTIONS = ("agenthost_upgraded()", "created_at(sessions_app_sealkey)", "tokens_day(sessions_app_enduser)")


def explain_missing_columns() -> migrations.RunPython:
    """PostgreSQL reads `table.name` as the call `name(table)` where there is no such column."""

    def apply(_: Any, editor: Any) -> None:
        for function in FUNCTIONS if editor.connection.vendor == "postgresql" else ():
            # At its start, 1.0.0 prints an OperationalError in one line. Later it takes one for an outage.
            error = "object_not_in_prerequisite_state" if "sealkey" in function else "insufficient_privilege"
            editor.execute(
                f"CREATE OR REPLACE FUNCTION {function} RETURNS text LANGUAGE plpgsql"
                f" AS $$ BEGIN RAISE {error} USING MESSAGE = '{MESSAGE}'; END $$"
            )

    return migrations.RunPython(apply)


def add_required(app: str, model: str, name: str, field: "models.CharField[Any, Any]") -> Any:
    """Add a text column that starts empty. A row that is inserted without it is refused."""

    def apply(_: Any, editor: Any) -> None:
        table = f"{app}_{model}"
        add = f"ALTER TABLE {table} ADD COLUMN {name} {field.db_type(editor.connection)}"
        if editor.connection.vendor == "postgresql":
            editor.execute(f"{add} NOT NULL DEFAULT ''")
            editor.execute(f"ALTER TABLE {table} ALTER COLUMN {name} SET DEFAULT agenthost_upgraded()")
        else:
            editor.execute(add)
            editor.execute(f"UPDATE {table} SET {name} = ''")
            editor.execute(
                f"CREATE TRIGGER {table}_upgraded BEFORE INSERT ON {table} WHEN NEW.{name} IS NULL"
                f" BEGIN SELECT RAISE(ABORT, '{MESSAGE}'); END"
            )

    return migrations.SeparateDatabaseAndState(
        [migrations.RunPython(apply)], [migrations.AddField(model, name, field)]
    )
