"""The long histories that this process has lately read, so that a turn reads only what has been added.

Nothing here is trusted: a turn uses an entry only if the rows that it has just read still match. The sweep
only frees the memory of what has been deleted, erased or lost in a restore, which any process may have done.
"""

import asyncio
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from agenthost.runtime.item_index import ItemIndex
from agenthost.runtime.lease_keeper import surviving_errors
from sessions_app import db
from sessions_app.conf import conf
from sessions_app.models import Turn
from sessions_app.scopes import across_users

USERS_PART = 1 / 4
SWEEP_SECONDS = 2.0
IDLE_SECONDS = 600
_SWEPT_AT_ONCE = 250
# What Python and the index add to each item.
_ITEM_BYTES = 250


class Tip(NamedTuple):
    """The last turn of a history. A restore gives its id again, and may have it end in another way."""

    id: int
    response_id: str
    status: str
    lease: int | None
    end_user_id: int
    session_id: int
    last_deletion_at: datetime | None

    @classmethod
    def of(cls, turn: Turn) -> "Tip":
        about = (turn.end_user_id, turn.session_id, turn.session.last_deletion_at)
        return cls(turn.id, turn.response_id, turn.status, turn.lease, *about)


@dataclass(frozen=True, eq=False)
class Entry:
    tip: Tip
    index: ItemIndex
    # Of the history, which is the start of `index`.
    count: int
    size: int
    used_at: float = field(default_factory=time.monotonic)

    @property
    def memory(self) -> int:
        return self.size + self.count * _ITEM_BYTES


def find(tip: Tip) -> Entry | None:
    """An entry of the same session, from after its last deletion. It may be of another branch."""
    entry = _entries.get(tip.session_id)
    is_own = entry and entry.tip.end_user_id == tip.end_user_id
    return entry if entry and is_own and entry.tip.last_deletion_at == tip.last_deletion_at else None


def extended(entry: Entry, tip: Tip, bodies: list[bytes]) -> Entry:
    """`entry`, with the items of the turns that lead from it to `tip`."""
    with _lock:
        # Another branch may have gone on from it meanwhile.
        is_whole = len(entry.index.bodies) == entry.count
        index = entry.index if is_whole else ItemIndex(entry.index.bodies[: entry.count])
        index.extend(bodies)
        return Entry(tip, index, len(index.bodies), index.size)


def keep(entry: Entry) -> None:
    """In place of its session's. Those that have gone unused for longest give way, first the user's own."""
    user, most = entry.tip.end_user_id, conf().history_cache_bytes
    with _lock:
        _drop(entry.tip.session_id)
        if entry.memory > most * USERS_PART:
            return
        while _bytes[user] + entry.memory > most * USERS_PART:
            _drop(next(key for key, one in _entries.items() if one.tip.end_user_id == user))
        _entries[entry.tip.session_id] = entry
        _bytes[user] += entry.memory
        while held_bytes() > most:
            _drop(next(iter(_entries)))


def held_bytes() -> int:
    with _lock:
        return _bytes.total()


def clear() -> None:
    with _lock:
        _entries.clear()
        _bytes.clear()


async def keep_sweeping() -> None:
    try:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            with surviving_errors():
                await sweep()
    finally:
        clear()


async def sweep() -> None:
    with _lock:
        entries = list(_entries.values())
    for start in range(0, len(entries), _SWEPT_AT_ONCE):
        some, remaining = entries[start : start + _SWEPT_AT_ONCE], set()
        with suppress(db.DatabaseUnavailable):  # What cannot be checked goes too.
            remaining = await db.read(_remaining, [entry.tip.id for entry in some])
        with _lock:
            for entry in some:
                is_idle = time.monotonic() - entry.used_at > IDLE_SECONDS
                if (is_idle or entry.tip not in remaining) and _entries.get(entry.tip.session_id) is entry:
                    _drop(entry.tip.session_id)


def _remaining(turn_ids: list[int]) -> set[Tip]:
    with across_users():
        rows = Turn.objects.filter(
            id__in=turn_ids, session__deleted_at=None, end_user__erasing=False, tenant__erasing=False
        )
        return set(map(Tip._make, rows.values_list(*Tip._fields[:-1], "session__last_deletion_at")))


def _drop(session_id: int) -> None:
    if entry := _entries.pop(session_id, None):
        user = entry.tip.end_user_id
        _bytes[user] -= entry.memory
        if not _bytes[user]:
            del _bytes[user]


_lock = threading.RLock()
# By session, with the latest last.
_entries: dict[int, Entry] = {}
_bytes: Counter[int] = Counter()
