"""Migration operations that change a column in place. Migrations depend on what they write.

Django would copy the whole table on SQLite. That takes time and space, and forgets which ids have been used.
"""

from collections.abc import Callable
from typing import Any

from django.db import migrations, models, router
from django.db.migrations.exceptions import IrreversibleError
from django.db.migrations.operations.base import Operation


class _InPlace(Operation):
    """Tell Django of `change`, and make it with `apply(editor)`, which cannot be undone."""

    def __init__(self, change: Operation, apply: Callable[[Any], None] | None = None) -> None:
        self.change, self.apply = change, apply

    def state_forwards(self, app_label: str, state: Any) -> None:
        # Django would build every related model again for each column. Now it waits until one is needed.
        vars(state).pop("apps", None)
        self.change.state_forwards(app_label, state)

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        if self.apply and router.allow_migrate(schema_editor.connection.alias, app_label):
            self.apply(schema_editor)

    def database_backwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        if self.apply:
            raise IrreversibleError(f"This cannot be undone: {self.describe()}")

    def describe(self) -> str:
        return self.change.describe()


def add(app: str, model: str, name: str, field: "models.Field[Any, Any]", initial: str) -> Any:
    """Add a column that is not null. `initial` is SQL."""

    def apply(editor: Any) -> None:
        kind = field.db_type(editor.connection)
        editor.execute(f"ALTER TABLE {app}_{model} ADD COLUMN {name} {kind} NOT NULL DEFAULT {initial}")

    return _InPlace(migrations.AddField(model, name, field), apply)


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

    def apply(editor: Any) -> None:
        table, column = f"{app}_{model}", f"encrypted_{name}"
        editor.execute(f'ALTER TABLE {table} RENAME COLUMN "{name}" TO {column}')
        if editor.connection.vendor == "postgresql":
            # Setting the type also drops the column's statistics, which hold samples of its values.
            using = f" USING convert_to({column}, 'UTF8')" if was_text else ""
            editor.execute(f"ALTER TABLE {table} ALTER COLUMN {column} TYPE bytea{using}")

    return _InPlace(migrations.AlterField(model, name, field), apply)


def renamed(app: str, model: str, name: str, field: "models.Field[Any, Any]") -> Any:
    """Give a column the name in the field's `db_column`."""

    def apply(editor: Any) -> None:
        editor.execute(f"ALTER TABLE {app}_{model} RENAME COLUMN {name} TO {field.db_column}")

    return _InPlace(migrations.AlterField(model, name, field), apply)


def in_python_only(model: str, name: str, field: "models.Field[Any, Any]") -> Any:
    """For a change that the database does not see, such as of a default."""
    return _InPlace(migrations.AlterField(model, name, field))
