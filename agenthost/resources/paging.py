"""Pages of items. Each reads about as many turns as it shows, however long the history is."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from agenthost.protocol.errors import invalid
from agenthost.protocol.ids import ITEM_ID
from agenthost.runtime import stored
from sessions_app import budget
from sessions_app.models import Item, Turn
from sessions_app.scopes import Owner
from sessions_app.sql import pages
from sessions_app.stores import turns

# A page ends early once it holds this much, and says that there is more.
PAGE_BYTES = 16 * 2**20
_ANY_ID = 2**62
_TURNS_AT_ONCE = 128


@dataclass(frozen=True, kw_only=True)
class Page:
    limit: int = 20
    ascending: bool = False
    after: str | None = None


class Listed(NamedTuple):
    rows: list[dict[str, Any]]
    has_more: bool


@dataclass(frozen=True)
class Branch:
    """The items that a child of `tip_id` inherits, and then the input of `own`."""

    owner: Owner
    session_id: int
    tip_id: int | None
    # Whether the branch is the conversation itself, whose turns an index lists.
    is_conversation: bool
    own: Turn | None = None

    def turn_ids(self, first: int, last: int, *, ascending: bool) -> Iterator[int]:
        own = [self.own.id] if self.own and first <= self.own.id <= last else []
        yield from () if ascending else own
        last = min(last, self.tip_id or 0)
        if self.is_conversation:
            yield from self._listed(first, last, ascending)
        else:
            lines = self._lines(first, last)
            for low, high, known in reversed(list(lines)) if ascending else lines:
                yield from [high] if known else self._listed(low, high, ascending)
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

    def _listed(self, first: int, last: int, ascending: bool) -> Iterator[int]:
        read = partial(pages.kept_turns, ascending=ascending, branches=not self.is_conversation)
        while first <= last and (found := read(self.owner, self.session_id, first, last, _TURNS_AT_ONCE)):
            yield from found
            if len(found) < _TURNS_AT_ONCE:
                return
            first, last = (found[-1] + 1, last) if ascending else (first, found[-1] - 1)

    def _lines(self, first: int, last: int) -> Iterator[tuple[int, int, bool]]:
        """Ranges of ids, newest first, in which the session has only this branch. True for one kept turn."""
        tip_id, limit = self.tip_id, _TURNS_AT_ONCE
        while tip_id and tip_id >= first and (found := pages.lines(self.owner, tip_id, limit)):
            for turn_id, next_id, kept, skips in found:
                low, high = max(next_id + 1 if skips and next_id else turn_id, first), min(turn_id, last)
                if low <= high and (skips or kept):
                    yield low, high, not skips
            tip_id, limit = found[-1][1], 4 * limit


def read_items(branch: Branch, page: Page) -> Listed:
    """Deleted items are left out, and still work as a cursor."""
    owner, ascending = branch.owner, page.ascending
    turn_range = item_range = (0, _ANY_ID)
    if page.after:
        if (cursor := branch.find(page.after)) is None:
            raise invalid("after", "names no item in this list")
        turn_range = (cursor.turn_id, _ANY_ID) if ascending else (0, cursor.turn_id)
        item_range = (cursor.id + 1, _ANY_ID) if ascending else (0, cursor.id - 1)
    if branch.own and (output := pages.first_output(owner, branch.own.id)):
        item_range = item_range[0], min(item_range[1], output - 1)

    turn_ids, batch = branch.turn_ids(*turn_range, ascending=ascending), 1
    found: list[tuple[int, int]] = []
    while len(found) <= page.limit and (some := list(islice(turn_ids, batch))):
        found += pages.item_sizes(owner, some, *item_range, page.limit + 1 - len(found), ascending=ascending)
        batch = min(4 * batch, 1024)

    ids, size = [], 0
    for item_id, its_size in found[: page.limit]:
        if size < PAGE_BYTES:
            ids.append(item_id)
            size += its_size
    budget.need(size)
    rows = pages.stored_items(owner, ids)
    read = zip(stored.decode_items(turns.opened(owner, rows)), rows, strict=True)
    items = [with_source(item, source) for item, (_, source, *_) in read]
    return Listed(items if ascending else items[::-1], len(found) > len(ids))


def with_source(item: dict[str, Any], source: str) -> dict[str, Any]:
    """The host's own items stay as their response had them. Input loses this key when it is parsed."""
    return item | {"source": source} if source == Item.Source.CLIENT else item
