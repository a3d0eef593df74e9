"""Between model instances and written SQL. Values are converted as their fields would, in both directions."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import islice
from typing import Any, TypeVar

import msgspec
from django.db import models
from django.db.models.base import ModelState

from sessions_app.cursors import fetch, is_postgresql, send
from sessions_app.database import alias, current
from sessions_app.models import EndUser, UserData

Row = TypeVar("Row", bound=models.Model)
Prepare = Callable[[Any], Any]
_PLAIN_TYPES = {
    models.IntegerField: int,
    models.BooleanField: bool,
    models.CharField: str,
    models.TextField: str,
    models.BinaryField: bytes,
}


def prepared(model: type[models.Model], /, **values: Any) -> dict[str, Any]:
    """Each value as its column takes it, by the column's name. An unknown name raises KeyError."""
    result, preparers = {}, _preparers(model)
    for name, value in values.items():
        column, plain, prepare = preparers[name]
        result[column] = value if value is None or type(value) is plain else prepare(value)
    return result


def unsaved(model: type[Row]) -> Row:
    """`model()`, less the signals and descriptors, which take 2 to 3% of a turn's CPU."""
    row, (constant, computed) = model.__new__(model), _defaults(model)
    vars(row).update(constant, _state=ModelState())
    vars(row).update((field.attname, field.get_default()) for field in computed)
    return row


def insert(row: UserData | EndUser) -> None:
    """`row.save()` for a new row, without signals."""
    [(row.pk,)] = fetch(_insert_into(type(row), "RETURNING id"), *_values(row))
    row._state.adding, row._state.db = False, alias()


def insert_without_id(row: UserData) -> None:
    """As `insert`, but the row does not learn its id, so PostgreSQL needs no round trip for it."""
    send(_insert_into(type(row), ""), *_values(row))


def insert_if_new(row: UserData, returning: str = "", *parameters: Any) -> list[tuple[Any, ...]]:
    """Does nothing if a unique constraint has its like. The row does not learn its id."""
    if not returning:
        send(_insert_into(type(row), "ON CONFLICT DO NOTHING"), *_values(row))
        return []
    ending = f"ON CONFLICT DO NOTHING RETURNING {returning}"
    return fetch(_insert_into(type(row), ending), *_values(row), *parameters)


def _values(row: UserData | EndUser) -> list[Any]:
    own = vars(row)
    return [
        value if (value := own[name]) is None or type(value) is plain else prepare(value)
        for name, plain, prepare in _inserted(type(row))
    ]


def one_with(
    model: type[Row], link: str, where: str, *parameters: Any, lock: bool = False, also: str = ""
) -> Row | None:
    """One row of `model`, called `a` in `where`, with the row that `link` points at, called `b`."""
    linked = _field(model, link).related_model
    found = fetch(
        f"SELECT {_packed(model, 'a')}, {_packed(linked, 'b')}{also} FROM {model._meta.db_table} a"
        f" JOIN {linked._meta.db_table} b ON b.id = a.{link}_id WHERE {where}"
        + (" FOR NO KEY UPDATE OF a" if lock and is_postgresql() else ""),
        *parameters,
    )
    if not found:
        return None
    values = iter(found[0])
    row = instance(model, _unpacked(model, values))
    row._state.fields_cache[link] = instance(linked, _unpacked(linked, values))
    return row


@cache
def _packed(model: type[models.Model], alias: str) -> str:
    """Python's sqlite3 gives up the GIL for each column, so there one array holds all but the bytes."""
    if is_postgresql():
        return columns(model, alias)
    names, binary = columns(model, alias).split(", "), _binary_positions(model)
    array = ", ".join("NULL" if at in binary else name for at, name in enumerate(names))
    return ", ".join([f"json_array({array})", *(names[at] for at in binary)])


def _unpacked(model: type[models.Model], found: Iterator[Any]) -> Iterable[Any]:
    if is_postgresql():
        return islice(found, len(_attribute_names(model)))
    values: list[Any] = msgspec.json.decode(next(found))
    for at in _binary_positions(model):
        values[at] = next(found)
    return values


@cache
def _binary_positions(model: type[models.Model]) -> list[int]:
    return [at for at, field in enumerate(_fields(model)) if isinstance(field, models.BinaryField)]


def instance(model: type[Row], stored: Iterable[Any]) -> Row:
    """`model.from_db()`, less the signals and descriptors that make it cost more than the query."""
    database, values = _dialect(), list(stored)
    for index, column, convert in _converters(model):
        if values[index] is not None:
            values[index] = convert(values[index], column, database)
    row = model.__new__(model)
    vars(row).update(zip(_attribute_names(model), values, strict=True), _state=ModelState())
    row._state.adding, row._state.db = False, alias()
    return row


@cache
def columns(model: type[models.Model], alias: str) -> str:
    """JSON comes as text, which its field parses. In a binary result, psycopg would have parsed it first."""
    cast = "::text" if is_postgresql() else ""
    return ", ".join(
        f'{alias}."{field.column}"{cast if isinstance(field, models.JSONField) else ""}'
        for field in _fields(model)
    )


@cache
def _preparers(model: type[models.Model]) -> dict[str, tuple[str, type | None, Prepare]]:
    """By each of a field's names: its column, the type that needs no conversion, and the conversion."""
    return {
        name: (field.column, _plain_type(field), partial(field.get_db_prep_save, connection=_dialect()))
        for field in _fields(model)
        for name in (field.name, field.attname)
    }


@cache
def _inserted(model: type[models.Model]) -> list[tuple[str, type | None, Prepare]]:
    return [(name, *_preparers(model)[name][1:]) for name in _attribute_names(model)[1:]]


def _plain_type(field: Any) -> type | None:
    field = field.target_field if field.is_relation else field
    return next((plain for kind, plain in _PLAIN_TYPES.items() if isinstance(field, kind)), None)


@cache
def _dialect() -> Any:
    """For fields, which ask only for the database's kind. Finding this thread's connection is slow."""
    return current()


@cache
def _defaults(model: type[models.Model]) -> tuple[dict[str, Any], list[Any]]:
    """The defaults that never change, and the fields that compute theirs."""
    computed = [field for field in _fields(model) if field.has_default() and callable(field.default)]
    return {field.attname: field.get_default() for field in _fields(model) if field not in computed}, computed


@cache
def _insert_into(model: type[models.Model], ending: str) -> str:
    names = [f'"{field.column}"' for field in _fields(model)[1:]]
    marks = ", ".join(["%s"] * len(names))
    return f"INSERT INTO {model._meta.db_table} ({', '.join(names)}) VALUES ({marks}) {ending}"


@cache
def _converters(model: type[models.Model]) -> list[tuple[int, Any, Any]]:
    """What the ORM would apply to each column."""
    database = _dialect()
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
