"""What each WebSocket remembers between turns, within a bound, and only until its user's data is deleted.

It is apart from the byte budget, where idle connections would keep running turns out. A client can do
without what is dropped here, by sending its whole chat again.
"""

import asyncio
import contextvars
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass

from agenthost.runtime.lease_keeper import surviving_errors
from agenthost.runtime.remembered import Remembered
from sessions_app import db
from sessions_app.conf import conf
from sessions_app.models import EndUser, Session
from sessions_app.scopes import across_users

USERS_PART = 1 / 4
# An erasure may happen in any process, so each has to look.
SWEEP_SECONDS = 2.0
_SWEPT_AT_ONCE = 250


@dataclass(frozen=True, kw_only=True, eq=False)
class WarmUp:
    """A message with `generate: false`, whose input waits for the turn that continues it."""

    response_id: str
    agent: str
    end_user_id: int
    # JSON, with its input and the response or conversation that it names.
    values: bytes
    previous_response_id: str | None

    @property
    def size(self) -> int:
        return len(self.values)


Entry = Remembered | WarmUp


class ConnectionMemory:
    """Used only on the event loop."""

    def __init__(self, user: Hashable) -> None:
        self.latest: Remembered | None = None
        self.warm_up: WarmUp | None = None
        self._user, self._size, self._is_closed = user, 0, False

    def keep(self, entry: Entry) -> None:
        if self._is_closed:
            return
        if isinstance(entry, Remembered):
            self._set(entry, None)
        else:
            self._set(self.latest, entry)
        if self._size > conf().websocket_memory_bytes * USERS_PART:
            self._set(None, None)  # At once, so that the user's other connections keep theirs.
        _make_room(self._user)
        _sweep_while_needed()

    def forget(self, response_id: str | None) -> None:
        if self.latest and self.latest.response_id == response_id:
            self._set(None, self.warm_up)
        if self.warm_up and self.warm_up.response_id == response_id:
            self._set(self.latest, None)

    def close(self) -> None:
        self._is_closed = True
        self._set(None, None)

    def _set(self, latest: Remembered | None, warm_up: WarmUp | None) -> None:
        self.latest, self.warm_up = latest, warm_up
        size = sum(entry.size for entry in (latest, warm_up) if entry)
        _bytes[self._user] += size - self._size
        self._size = size
        own = _holders.setdefault(self._user, {})
        if latest or warm_up:
            own[self] = own.pop(self, None)
        else:
            own.pop(self, None)
        if not own:
            del _holders[self._user], _bytes[self._user]


def held_bytes() -> int:
    return _bytes.total()


async def drop_deleted(memories: list[ConnectionMemory]) -> None:
    """Forget what belongs to an erased user, or to a session in which anything has been deleted."""
    entries = {entry: memory for memory in memories for entry in (memory.latest, memory.warm_up) if entry}
    for entry in await db.read(_deleted, list(entries)):
        entries[entry].forget(entry.response_id)


def _deleted(entries: list[Entry]) -> list[Entry]:
    session_ids = [entry.session_id for entry in entries if isinstance(entry, Remembered)]
    user_ids = [entry.end_user_id for entry in entries if isinstance(entry, WarmUp)]
    with across_users():
        found = Session.objects.filter(end_user__erasing=False, end_user__tenant__erasing=False)
        sessions = found.only("created_at", "deleted_at", "last_deletion_at").in_bulk(session_ids)
        users = EndUser.objects.filter(erasing=False, tenant__erasing=False).only("id").in_bulk(user_ids)

    def remains(entry: Entry) -> bool:
        if isinstance(entry, WarmUp):
            return entry.end_user_id in users
        return entry.session_id in sessions and entry.is_current(sessions[entry.session_id])

    return [entry for entry in entries if not remains(entry)]


def _make_room(user: Hashable) -> None:
    """The user who holds the most gives way, with the connection that has waited longest."""
    most = conf().websocket_memory_bytes
    while _bytes[user] > most * USERS_PART:
        next(iter(_holders[user]))._set(None, None)
    while _bytes.total() > most:
        next(iter(_holders[_bytes.most_common(1)[0][0]]))._set(None, None)


def _sweep_while_needed() -> None:
    global _sweeping
    if _sweeping is None or _sweeping.done():
        _sweeping = asyncio.create_task(_sweep(), context=contextvars.Context())


async def _sweep() -> None:
    while _holders:
        await asyncio.sleep(SWEEP_SECONDS)
        memories = [memory for own in _holders.values() for memory in own]
        for start in range(0, len(memories), _SWEPT_AT_ONCE):
            with surviving_errors():
                await drop_deleted(memories[start : start + _SWEPT_AT_ONCE])


# For each user, the connections that hold anything, with the latest last.
_holders: dict[Hashable, dict[ConnectionMemory, None]] = {}
_bytes: Counter[Hashable] = Counter()
_sweeping: asyncio.Task[None] | None = None
