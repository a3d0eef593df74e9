"""Reads a user's rows in bounded memory. It needs a `snapshot()`."""

from collections.abc import Iterator
from typing import Any, Generic, TypeVar

from django.db.models import BinaryField, Model, Q, QuerySet, Value
from django.db.models.functions import Length

from sessions_app.conf import conf

Row = TypeVar("Row", bound=Model)
Key = tuple[int, ...]
PAGE_ROWS = 200
# One item can be tens of megabytes, so a page is bounded by its size too.
PAGE_BYTES = 2**20


class Scan(Generic[Row]):
    """A table in the order of its `parents`, so that it can be merged with theirs in one pass."""

    def __init__(self, rows: QuerySet[Row], *parents: str) -> None:
        self._rows = _keyed_rows(rows, (*parents, "id"))
        self._next = next(self._rows, None)

    def under(self, *parent_ids: int) -> Iterator[Row]:
        """The rows of these parents. Ask in rising order."""
        while self._next and (found := self._next[0][:-1]) <= parent_ids:
            if found == parent_ids:
                yield self._next[1]
            self._next = next(self._rows, None)


def _keyed_rows(rows: QuerySet[Row], order: tuple[str, ...]) -> Iterator[tuple[Key, Row]]:
    for page in _pages(rows, order):
        found = rows.in_bulk([key[-1] for key in page])
        yield from ((key, found[key[-1]]) for key in page)


def _pages(rows: QuerySet[Row], order: tuple[str, ...]) -> Iterator[list[Key]]:
    blobs = [Length(field.name) for field in rows.model._meta.fields if isinstance(field, BinaryField)]
    rest = sizes = rows.order_by(*order).values_list(*order, sum(blobs, Value(0)))
    while True:
        index: list[Any] = list(rest[: conf().batch_size])
        page: list[Key] = []
        room = PAGE_BYTES
        for *key, size in index:
            if page and (size > room or len(page) == PAGE_ROWS):
                yield page
                page, room = [], PAGE_BYTES
            page.append(tuple(key))
            room -= size
        if not page:
            return
        yield page
        rest = sizes.filter(_after(order, page[-1]))


def _after(order: tuple[str, ...], key: Key) -> Q:
    later = Q(**{f"{order[0]}__gt": key[0]})
    return later | Q(_after(order[1:], key[1:]), **{order[0]: key[0]}) if order[1:] else later
