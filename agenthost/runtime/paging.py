"""Pages of items."""

from dataclasses import dataclass
from typing import Any

from django.db.models import QuerySet

from agenthost.protocol.errors import invalid
from agenthost.protocol.response import list_object
from agenthost.runtime import stored
from sessions_app.models import Item
from sessions_app.stores import turns


@dataclass(frozen=True, kw_only=True)
class Page:
    limit: int = 20
    ascending: bool = False
    after: str | None = None


def page_of(items: QuerySet[Item], page: Page) -> dict[str, Any]:
    """One page of `items`. Deleted ones are left out, and still work as a cursor."""
    if page.after:
        cursor = items.filter(public_id=page.after).values_list("id", flat=True).last()
        if cursor is None:
            raise invalid("after", "names no item in this list")
        items = items.filter(id__gt=cursor) if page.ascending else items.filter(id__lt=cursor)
    ordered = items.filter(deleted=False).order_by("id" if page.ascending else "-id")
    found = turns.bodies(ordered[: page.limit + 1])
    return list_object(stored.decode_items(found[: page.limit]), has_more=len(found) > page.limit)
