"""Migration operations that change a column in place. Migrations depend on what they write.

Django would copy the whole table on SQLite. That takes time and space, and forgets which ids have been used.
"""

from typing import Any

from django.db import migrations, models


def add(app: str, model: str, name: str, field: "models.Field[Any, Any]", initial: str) -> Any:
    """Add a column that is not null. `initial` is SQL."""

    def apply(_: Any, editor: Any) -> None:
        kind = field.db_type(editor.connection)
        editor.execute(f"ALTER TABLE {app}_{model} ADD COLUMN {name} {kind} NOT NULL DEFAULT {initial}")

    return migrations.SeparateDatabaseAndState(
        [migrations.RunPython(apply)], [migrations.AddField(model, name, field)]
    )


def add_encrypted(app: str, model: str, name: str, field: "models.Field[Any, Any]") -> Any:
    """Add an EncryptedField that starts empty."""

    def apply(_: Any, editor: Any) -> None:
        kind = "bytea DEFAULT ''" if editor.connection.vendor == "postgresql" else "BLOB DEFAULT X''"
        editor.execute(f"ALTER TABLE {app}_{model} ADD COLUMN encrypted_{name} {kind} NOT NULL")

    return migrations.SeparateDatabaseAndState(
        [migrations.RunPython(apply)], [migrations.AddField(model, name, field)]
    )


def encrypted(
    app: str, model: str, name: str, field: "models.Field[Any, Any]", *, was_text: bool = False
) -> Any:
    """Give a column the name of an EncryptedField. Its values still have to be converted."""

    def apply(_: Any, editor: Any) -> None:
        table, column = f"{app}_{model}", f"encrypted_{name}"
        editor.execute(f'ALTER TABLE {table} RENAME COLUMN "{name}" TO {column}')
        if editor.connection.vendor == "postgresql":
            # Setting the type also drops the column's statistics, which hold samples of its values.
            using = f" USING convert_to({column}, 'UTF8')" if was_text else ""
            editor.execute(f"ALTER TABLE {table} ALTER COLUMN {column} TYPE bytea{using}")

    return migrations.SeparateDatabaseAndState(
        [migrations.RunPython(apply)], [migrations.AlterField(model, name, field)]
    )


def in_python_only(model: str, name: str, field: "models.Field[Any, Any]") -> Any:
    """For a change that the database does not see, such as of a default."""
    return migrations.SeparateDatabaseAndState([], [migrations.AlterField(model, name, field)])
