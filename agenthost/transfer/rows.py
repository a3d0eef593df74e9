"""Streams a model's rows between databases as they are stored, past its managers, defaults and codecs."""

import hashlib
import json
from collections.abc import Generator
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NamedTuple

import psycopg
from django.db.models import Field, Model

from agenthost.transfer.tables import Database, quote

Row = list[Any]
BATCH_ROWS, BATCH_BYTES = 1000, 4 * 2**20
# Both drivers give and take these as bytes or text. For JSON, that also keeps `null` apart from NULL.
_VERBATIM = ("BinaryField", "CharField", "JSONField", "TextField")


class Digest(NamedTuple):
    rows: int = 0
    # A sum of the rows' hashes, since the two databases sort text differently.
    total: int = 0


def copy(model: type[Model], source: Database, target: Database) -> Digest:
    """Insert the source's rows into the target, and return the digest of what was read."""
    fields, found = _fields(model), Digest()
    batch: list[Row] = []
    size = 0
    with closing(_read(model, source)) as rows:
        for row in rows:
            found = _add(found, fields, row)
            batch.append([_adapt(field, value, target) for field, value in zip(fields, row, strict=True)])
            size += sum(len(value) for value in row if isinstance(value, bytes | str))
            if len(batch) >= BATCH_ROWS or size >= BATCH_BYTES:
                _insert(model, target, batch)
                batch, size = [], 0
    _insert(model, target, batch)
    return found


def digest(model: type[Model], database: Database) -> Digest:
    fields, found = _fields(model), Digest()
    with closing(_read(model, database)) as rows:
        for row in rows:
            found = _add(found, fields, row)
    return found


def _fields(model: type[Model]) -> "list[Field[Any, Any]]":
    return [field for field in model._meta.local_concrete_fields if not field.generated]


def _columns(model: type[Model]) -> str:
    return ", ".join(quote(str(field.column)) for field in _fields(model))


def _read(model: type[Model], database: Database) -> Generator[Row, None, None]:
    """One row at a time, with the same Python values from either database."""
    table = model._meta.db_table
    columns = [field.get_col(table) for field in _fields(model)]
    converters = [(column, database.ops.get_db_converters(column)) for column in columns]
    statement = f"SELECT {_columns(model)} FROM {quote(table)}"
    stored: Any = (
        psycopg.Cursor(database.connection).stream(statement)
        if database.vendor == "postgresql"
        else database.connection.execute(statement)
    )
    with closing(stored):
        for values in stored:
            row = list(values)
            for index, (column, functions) in enumerate(converters):
                for convert in functions:
                    row[index] = convert(row[index], column, database)
            yield row


def _adapt(field: "Field[Any, Any]", value: Any, database: Database) -> Any:
    if value is None or field.get_internal_type() in _VERBATIM:
        return value
    return field.get_db_prep_value(value, database, prepared=True)


def _insert(model: type[Model], database: Database, batch: list[Row]) -> None:
    # Not COPY, which PostgreSQL refuses under row-level security.
    on_postgresql = database.vendor == "postgresql"
    places = ", ".join(["%s" if on_postgresql else "?"] * len(_fields(model)))
    statement = f"INSERT INTO {quote(model._meta.db_table)} ({_columns(model)}) VALUES ({places})"
    cursor: Any = psycopg.Cursor(database.connection) if on_postgresql else database.connection.cursor()
    with closing(cursor):
        cursor.executemany(statement, batch)


def _add(found: Digest, fields: "list[Field[Any, Any]]", row: Row) -> Digest:
    hashed = hashlib.sha256()
    for field, value in zip(fields, row, strict=True):
        data = value if isinstance(value, bytes) else _comparable(field, value).encode()
        hashed.update(f"{type(value).__name__} {len(data)} ".encode())
        hashed.update(data)
    return Digest(found.rows + 1, found.total + int.from_bytes(hashed.digest()))


def _comparable(field: "Field[Any, Any]", value: Any) -> str:
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat()
    if value is not None and field.get_internal_type() == "JSONField":
        # PostgreSQL reorders keys, and respells numbers.
        parsed = json.loads(value, parse_float=Decimal, parse_int=Decimal)
        return json.dumps(parsed, sort_keys=True, default=lambda number: [number.as_integer_ratio()])
    return str(value)
