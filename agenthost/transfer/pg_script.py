"""Reads the SQL script that pg_restore makes of a backup."""

import re
from collections.abc import Iterator
from typing import IO, NamedTuple

from agenthost.transfer.contents import KEYS, Contents
from agenthost.transfer.tables import MIGRATIONS

_PIECE_BYTES = 2**20
_NAME = r'(?:"(?:[^"]|"")+"|[^\s".,()]+)'
_COPY = re.compile(rf"COPY ({_NAME})\.({_NAME}) (.*)FROM stdin;\n")


class Table(NamedTuple):
    schema: str
    name: str
    columns: tuple[str, ...]


def pieces(script: IO[bytes]) -> Iterator[tuple[Table | None, bytes]]:
    """Each line, or part of a long one, with the table if it is a row. A table starts with an empty piece."""
    table, at_start = None, True
    while piece := script.readline(_PIECE_BYTES):
        if at_start and piece == b"\\.\n":
            table = None
        yield table, piece
        if at_start and not table and (match := _COPY.fullmatch(piece.decode(errors="replace"))):
            columns = tuple(map(_unquote, re.findall(_NAME, match[3])))
            table = Table(_unquote(match[1]), _unquote(match[2]), columns)
            yield table, b""
        at_start = piece.endswith(b"\n")


def contents(script: IO[bytes]) -> Contents:
    """What the schema that has agenthost's tables holds."""
    counts: dict[Table, int] = {}
    kept: dict[tuple[str, str], list[dict[str, str]]] = {}
    for table, piece in pieces(script):
        if table:
            counts[table] = counts.get(table, 0) + piece.endswith(b"\n")
            if piece and table.name in (KEYS, MIGRATIONS):
                values = piece.decode(errors="replace").rstrip("\n").split("\t")
                kept.setdefault(table[:2], []).append(dict(zip(table.columns, values, strict=False)))
    schema = next((table.schema for table in counts if table.name == KEYS), "")
    return Contents(
        counts={table.name: rows for table, rows in counts.items() if table.schema == schema},
        wrapped_keys=[bytes.fromhex(row["wrapped"].lstrip("\\x")) for row in kept.get((schema, KEYS), [])],
        migrations=[(row["app"], row["name"]) for row in kept.get((schema, MIGRATIONS), [])],
        schema=schema,
    )


def _unquote(name: str) -> str:
    return name[1:-1].replace('""', '"') if name.startswith('"') else name
