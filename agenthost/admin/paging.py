"""Pages of a list that is too long to count."""

from functools import cached_property
from typing import Any

from django.core.paginator import Paginator
from django.db.models import QuerySet

PAGE_SIZE = 50
COUNT_CAP = 1000


class CappedPaginator(Paginator):  # type: ignore[type-arg]
    """Counts up to the cap, or up to the end of the current page, so that every row can be reached."""

    def __init__(self, rows: QuerySet[Any], current: int = 1) -> None:
        super().__init__(rows, PAGE_SIZE)
        self._rows, self._cap = rows, max(COUNT_CAP, current * PAGE_SIZE)

    @cached_property
    def count(self) -> int:
        return self._rows.order_by().values("pk")[: self._cap + 1].count()

    @property
    def total(self) -> str:
        return f"{self._cap:,}+" if self.count > self._cap else f"{self.count:,}"

    def validate_number(self, number: Any) -> int:
        return min(max(int(number), 1), self.num_pages)
