"""The items that a turn inherits from its branch."""

from collections.abc import Collection, Iterable, Iterator

from agenthost.protocol.errors import ApiError
from agenthost.protocol.items import Item
from agenthost.runtime import history_cache, stored
from agenthost.runtime.history_cache import Entry, Tip
from agenthost.runtime.item_index import ItemIndex
from sessions_app import budget
from sessions_app.conf import conf
from sessions_app.models import Turn
from sessions_app.scopes import Owner, enter
from sessions_app.stores import turns

# Reading 20 MB takes 0.1 s, for which an admission would hold SQLite's one write lock.
READ_AT_ONCE_BYTES = 2**20
# A shorter history is read whole for each turn, in little more time than its last turn would take.
CACHED_FROM_BYTES = 32 * 2**10
_EMPTY = ItemIndex()


class History:
    """Made and read in transactions. A large one is read only when its items are needed, or by `read`."""

    __slots__ = ("_count", "_index", "_owner", "_tip", "_unused", "size")

    def __init__(
        self, owner: Owner, tip: Turn | None, *, admitted: bool = False, bodies: list[bytes] | None = None
    ) -> None:
        """`bodies` is a history that is only in memory, and has no tip."""
        self._owner, self._tip = owner, Tip.of(tip) if tip else None
        self.size = turns.history_bytes(owner, tip) if bodies is None else sum(map(len, bodies))
        if not admitted and self.size > (most := conf().max_history_bytes):
            message = f"The history is over the limit of {most} bytes. Delete items, or start anew."
            raise ApiError(400, "context_length_exceeded", message, param="input")
        # All of it, even if it is cached: the agent may decode it at any moment, and cannot wait for room.
        budget.need(self.size)
        self._index: ItemIndex | None = None
        # `_unused` counts the bytes that came from the cache, less those that have been decoded.
        self._count = self._unused = 0
        if self._tip is None:
            self._index, self._count = ItemIndex(bodies) if bodies else _EMPTY, len(bodies or ())
        else:
            self._load(most=READ_AT_ONCE_BYTES)

    @property
    def is_read(self) -> bool:
        return self._index is not None

    def read(self) -> None:
        """In a transaction of its own."""
        enter(self._owner)
        self._indexed()

    def __iter__(self) -> Iterator[bytes]:
        bodies = self._indexed().bodies[: self._count]
        self._unused = 0
        return iter(bodies)

    def newest(self, count: int) -> list[Item]:
        self._indexed()
        return self._decoded(range(max(self._count - count, 0), self._count))

    def asking(self, asked_ids: Iterable[str | None], *, before_newest: int = 0) -> list[Item]:
        """The calls and pauses that await a result or decision under these ids, oldest first."""
        asking = self._indexed().asking
        found = {at for one in asked_ids if one for at in asking.get(one, ())}
        return self._decoded(at for at in sorted(found) if at < self._count - before_newest)

    def naming_files(self) -> list[Item]:
        return self._decoded(at for at in self._indexed().naming_files if at < self._count)

    def ids_among(self, item_ids: Collection[str]) -> set[str]:
        is_costly = not self.is_read and len(item_ids) == 1  # The usual turn does not read it under the lock.
        if is_costly and not turns.referenced_items(self._owner, list(item_ids)).exists():
            return set()
        positions = self._indexed().first_with_id
        return {one for one in item_ids if positions.get(one, self._count) < self._count}

    def give_back_unused(self) -> None:
        """What was neither read nor decoded has cost nothing, and must not delay the user's next turn."""
        budget.give_back(max(self._unused, 0))
        self._unused = 0

    def _decoded(self, positions: Iterable[int]) -> list[Item]:
        every = self._indexed().bodies
        bodies = [every[at] for at in positions]
        self._unused -= sum(map(len, bodies))
        return stored.decode_items(bodies)

    def _indexed(self) -> ItemIndex:
        if self._index is None:
            self._load(most=self.size)
        assert self._index is not None
        return self._index

    def _load(self, *, most: int) -> None:
        """Does nothing if it would have to read more than `most` bytes."""
        assert self._tip is not None
        entry = self._from_cache(self._tip, most)
        if entry is None and self.size <= most:
            index = ItemIndex(turns.history(self._owner, self._tip.id))
            entry = Entry(self._tip, index, len(index.bodies), index.size)
        if entry:
            self._index, self._count = entry.index, entry.count
            # The sizes differ if something was deleted between the admission and a late read.
            if CACHED_FROM_BYTES <= self.size == entry.size:
                history_cache.keep(entry)

    def _from_cache(self, tip: Tip, most: int) -> Entry | None:
        entry = history_cache.find(tip)
        if entry is None or not 0 <= self.size - entry.size <= most:
            return None
        added = [] if entry.tip == tip else turns.history_since(self._owner, tip.id, entry.tip[:4])
        if added is None or entry.size + sum(map(len, added)) != self.size:
            return None
        self._unused = entry.size
        return history_cache.extended(entry, tip, added)
