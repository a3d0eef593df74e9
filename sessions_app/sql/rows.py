"""Between model instances and written SQL. Every value passes through its field, in both directions."""

from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import Any, TypeVar

from django.db import DEFAULT_DB_ALIAS, connections, models
from django.db.models.base import ModelState

from sessions_app.cursors import fetch, is_postgresql
from sessions_app.models import UserData

Row = TypeVar("Row", bound=models.Model)


def prepared(model: type[models.Model], /, **values: Any) -> dict[str, Any]:
    """Each value as its column takes it, by the column's name. An unknown name raises FieldDoesNotExist."""
    database = connections[DEFAULT_DB_ALIAS]
    return {
        (field := _field(model, name)).column: _prepared(field, value, database)
        for name, value in values.items()
    }


def insert(row: UserData) -> None:
    """`row.save()` for a new row, without signals."""
    database, fields = connections[DEFAULT_DB_ALIAS], _fields(type(row))[1:]
    values = [_prepared(field, getattr(row, field.attname), database) for field in fields]
    [(row.pk,)] = fetch(_insert_into(type(row)), *values)
    row._state.adding, row._state.db = False, DEFAULT_DB_ALIAS


def one_with(
    model: type[Row], link: str, where: str, *parameters: Any, lock: bool = False, also: str = ""
) -> Row | None:
    """One row of `model`, called `a` in `where`, with the row that `link` points at, called `b`."""
    linked = _field(model, link).related_model
    found = fetch(
        f"SELECT {columns(model, 'a')}, {columns(linked, 'b')}{also} FROM {model._meta.db_table} a"
        f" JOIN {linked._meta.db_table} b ON b.id = a.{link}_id WHERE {where}"
        + (" FOR NO KEY UPDATE OF a" if lock and is_postgresql() else ""),
        *parameters,
    )
    if not found:
        return None
    width = len(_fields(model))
    row = instance(model, found[0][:width])
    setattr(row, link, instance(linked, found[0][width : width + len(_fields(linked))]))
    return row


def instance(model: type[Row], stored: Iterable[Any]) -> Row:
    """`model.from_db()`, less the signals and descriptors that make it cost more than the query."""
    database, values = connections[DEFAULT_DB_ALIAS], list(stored)
    for index, column, convert in _converters(model):
        if values[index] is not None:
            values[index] = convert(values[index], column, database)
    row = model.__new__(model)
    vars(row).update(zip(_attribute_names(model), values, strict=True), _state=ModelState())
    row._state.adding, row._state.db = False, DEFAULT_DB_ALIAS
    return row


@cache
def columns(model: type[models.Model], alias: str) -> str:
    return ", ".join(f'{alias}."{field.column}"' for field in _fields(model))


def _prepared(field: Any, value: Any, database: Any) -> Any:
    # Most of a turn's values are None, a flag or empty, so the results for those are kept.
    if value is None or (type(value) in (bool, int, str, bytes) and not value) or value is True:
        return _prepared_constant(field, value)
    return field.get_db_prep_save(value, database)


@lru_cache(maxsize=None, typed=True)
def _prepared_constant(field: Any, value: Any) -> Any:
    return field.get_db_prep_save(value, connections[DEFAULT_DB_ALIAS])


@cache
def _insert_into(model: type[models.Model]) -> str:
    names = [f'"{field.column}"' for field in _fields(model)[1:]]
    marks = ", ".join(["%s"] * len(names))
    return f"INSERT INTO {model._meta.db_table} ({', '.join(names)}) VALUES ({marks}) RETURNING id"


@cache
def _converters(model: type[models.Model]) -> list[tuple[int, Any, Any]]:
    """What the ORM would apply to each column. They depend on the database's kind, not on the connection."""
    database = connections[DEFAULT_DB_ALIAS]
    return [
        (index, column, convert)
        for index, column in enumerate(field.get_col(model._meta.db_table) for field in _fields(model))
        for convert in database.ops.get_db_converters(column) + column.get_db_converters(database)
    ]


@cache
def _attribute_names(model: type[models.Model]) -> list[str]:
    return [field.attname for field in _fields(model)]


@cache
def _field(model: type[models.Model], name: str) -> Any:
    return model._meta.get_field(name)


def _fields(model: type[models.Model]) -> Sequence[Any]:
    """The primary key comes first."""
    return model._meta.concrete_fields
