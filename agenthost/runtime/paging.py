"""Pages of items. Each reads about as many turns as it shows, however long the history is."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from agenthost.protocol.errors import invalid
from agenthost.protocol.ids import ITEM_ID
from agenthost.protocol.response import list_object
from agenthost.runtime import stored
from sessions_app import budget, sql
from sessions_app.models import Item, Turn
from sessions_app.scopes import Owner

# A page ends early once it holds this much, and says that there is more.
PAGE_BYTES = 16 * 2**20
_ANY_ID = 2**62


@dataclass(frozen=True, kw_only=True)
class Page:
    limit: int = 20
    ascending: bool = False
    after: str | None = None


@dataclass(frozen=True)
class Branch:
    """The items that a child of `tip_id` inherits, and then the input of `own`."""

    owner: Owner
    tip_id: int | None
    # Set if the branch is that conversation itself, whose turns an index lists.
    conversation_id: int | None = None
    own: Turn | None = None

    def turn_ids(self, first: int, last: int, *, ascending: bool) -> Iterator[int]:
        own = [self.own.id] if self.own and first <= self.own.id <= last else []
        yield from () if ascending else own
        last = min(last, self.tip_id or 0)
        if self.conversation_id:
            while found := sql.conversation_turns(
                self.owner, self.conversation_id, first, last, 128, ascending=ascending
            ):
                yield from found
                first, last = (found[-1] + 1, last) if ascending else (first, found[-1] - 1)
        else:
            newest_first = (turn_id for turn_id in self._ancestors(first) if turn_id <= last)
            yield from sorted(newest_first) if ascending else newest_first
        yield from own if ascending else ()

    def find(self, public_id: str) -> Item | None:
        """The newest item under this id, also a deleted one, without its body."""
        if not ITEM_ID.fullmatch(public_id):
            return None
        copies = Item.objects.of(self.owner).filter(public_id=public_id).defer("body")
        for row in sorted(copies, key=lambda row: -row.id):
            is_output = self.own and row.turn_id == self.own.id and row.source == Item.Source.AGENT
            if not is_output and next(self.turn_ids(row.turn_id, row.turn_id, ascending=False), None):
                return row
        return None

    def _ancestors(self, oldest: int) -> Iterator[int]:
        tip_id, limit = self.tip_id, 128
        while tip_id and tip_id >= oldest and (found := sql.ancestors(self.owner, tip_id, limit)):
            yield from (turn_id for turn_id, _, kept in found if kept and turn_id >= oldest)
            tip_id, limit = found[-1][1], 4 * limit


def page_of(branch: Branch, page: Page) -> dict[str, Any]:
    """Deleted items are left out, and still work as a cursor."""
    owner, ascending = branch.owner, page.ascending
    turn_range = item_range = (0, _ANY_ID)
    if page.after:
        if (cursor := branch.find(page.after)) is None:
            raise invalid("after", "names no item in this list")
        turn_range = (cursor.turn_id, _ANY_ID) if ascending else (0, cursor.turn_id)
        item_range = (cursor.id + 1, _ANY_ID) if ascending else (0, cursor.id - 1)
    if branch.own and (output := sql.first_output(owner, branch.own.id)):
        item_range = item_range[0], min(item_range[1], output - 1)

    turn_ids, batch = branch.turn_ids(*turn_range, ascending=ascending), 1
    found: list[tuple[int, int]] = []
    while len(found) <= page.limit and (some := list(islice(turn_ids, batch))):
        found += sql.item_sizes(owner, some, *item_range, page.limit + 1 - len(found), ascending=ascending)
        batch = min(4 * batch, 1024)

    ids, size = [], 0
    for item_id, its_size in found[: page.limit]:
        if size < PAGE_BYTES:
            ids.append(item_id)
            size += its_size
    budget.need(size)
    bodies = sql.item_bodies(owner, ids)
    return list_object(
        stored.decode_items(bodies if ascending else bodies[::-1]), has_more=len(found) > len(ids)
    )
