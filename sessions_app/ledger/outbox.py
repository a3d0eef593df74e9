"""Copies audit entries to the ledger after their commit, and notices a database that is behind it.

The ledger's newest entry is always in the audit chain, unless the database has gone back in time.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from sessions_app import keyring, unfinished
from sessions_app.database import connection
from sessions_app.ledger import store
from sessions_app.ledger.store import Entry, LedgerDown
from sessions_app.models import AuditEntry

BEHIND = "This database is older than its ledger, as after a restore. Run `agenthost reconcile`."
# The entry that says that a fact was replayed, and the actor of the entries that replaying it wrote.
REPLAY, REPLAYER = "ledger.replay", "ledger replay"
# Of any other entry, the ledger gets only the number and the MAC.
_REPLAYED = (
    "agent.",
    "approval.",
    "delete.",
    "erase.",
    "hold.",
    "key.revoke",
    "operator.delete",
    "operator.reset",
    "policy.",
    "price.",
    "role.",
    "user.",
    "webhook.add",
    "webhook.remove",
    REPLAY,
)
_BATCH = 500
Reader = Callable[[Callable[[], Any]], Any]


@dataclass(frozen=True)
class LedgerState:
    # Why the database may serve nothing.
    problem: str = ""
    is_down: bool = False
    # How many entries the ledger may lack.
    lag: int = 0


class Fact(NamedTuple):
    action: str
    at: datetime
    tenant: str
    subject: int | None
    details: dict[str, Any]
    # Those of the audit entry that first stated it. A replay keeps them, so that no fact is applied twice.
    number: int
    mac: str

    def as_details(self) -> dict[str, Any]:
        """For the audit entry of its replay."""
        return {
            "fact": self.action,
            "at": self.at.isoformat(),
            "of": self.details,
            "entry": [self.number, self.mac],
        }


# By database: what the ledger last said, for while it is down.
_last_seen: dict[str, Entry | None] = {}


def catch_up(read: Reader = lambda work: work()) -> LedgerState:
    """Append what the ledger lacks. `read` runs a query of the main database."""
    mark, database_id = read(lambda: (unfinished.find(connection), own_id()))
    if mark:
        return LedgerState(
            f"`agenthost {mark.command}` has not finished on this database. If it was cut off, run it again."
        )
    if store.configured() is None:
        return LedgerState()
    try:
        while True:
            last = _last_seen[database_id] = next(iter(store.newest(database_id, 1)), None)
            if (entries := read(partial(_following, last))) is None:
                return LedgerState(BEHIND)
            if entries:
                store.append(database_id, entries)
                _last_seen[database_id] = entries[-1]
            if len(entries) < _BATCH:
                return LedgerState()
    except LedgerDown:
        state: LedgerState = read(partial(_while_down, _last_seen.get(database_id)))
        return state


def own_id() -> str:
    return keyring.derived_id(keyring.load(), "database")


def lacking() -> tuple[list[Entry], Entry | None]:
    """The ledger's entries that the database lacks, oldest first, and the newest that both have."""
    found: list[Entry] = []
    database_id, before = own_id(), 2**62
    while page := store.newest(database_id, _BATCH, before):
        macs = dict(
            AuditEntry.objects.filter(id__in=[entry.number for entry in page]).values_list("id", "mac")
        )
        for entry in page:
            if macs.get(entry.number) == entry.mac:
                return found[::-1], entry
            found.append(entry)
        before = page[-1].position
    return found[::-1], None


def rejoin(last: Entry, shared: Entry | None) -> None:
    """Go on after the ledger's `last` entry, once all that followed `shared` has been replayed."""
    store.append(own_id(), _as_entries(shared.number if shared else 0, last.position))


def opened(entry: Entry) -> Fact:
    try:
        stored = bytes.fromhex(entry.facts)
    except ValueError:
        raise keyring.Tampered from None
    action, at, tenant, subject, details = json.loads(
        keyring.decrypt(("ledger", entry.number, entry.mac), stored)
    )
    origin = entry.number, entry.mac
    if action == REPLAY:
        action, at, details, origin = (details[key] for key in ("fact", "at", "of", "entry"))
    return Fact(action, datetime.fromisoformat(at), tenant, subject, details, *origin)


def unapplied(facts: list[Fact]) -> list[Fact]:
    """Those that this database has neither stated nor replayed."""
    replays = AuditEntry.objects.filter(action=REPLAY).values_list("details", flat=True)
    replayed = {details["entry"][1] for details in replays}
    return [fact for fact in facts if fact.mac not in replayed and not _is_in_chain(fact)]


def _following(last: Entry | None) -> list[Entry] | None:
    """The entries to append after `last`. None if the chain does not have that one."""
    if last is None:
        return _as_entries(0, 0)
    return _as_entries(last.number, last.position) if _is_in_chain(last) else None


def _is_in_chain(entry: Entry | Fact) -> bool:
    return AuditEntry.objects.filter(id=entry.number, mac=entry.mac).exists()


def _as_entries(after_number: int, after_position: int) -> list[Entry]:
    entries = AuditEntry.objects.defer("reason", "agent")
    rows = list(entries.filter(id__gt=after_number).order_by("id")[:_BATCH])
    keys = keyring.load() if rows else {}
    return [
        Entry(position, row.id, row.mac, _facts(keys, row))
        for position, row in enumerate(rows, after_position + 1)
    ]


def _facts(keys: keyring.Keys, row: AuditEntry) -> str:
    if not row.action.startswith(_REPLAYED) or row.actor == REPLAYER:
        return ""
    fact = json.dumps([row.action, row.at.isoformat(), row.tenant, row.subject, row.details])
    return keyring.encrypt(keys, ("ledger", row.id, row.mac), fact.encode()).hex()


def _while_down(last: Entry | None) -> LedgerState:
    head = AuditEntry.objects.order_by("-id").values_list("id", flat=True).first() or 0
    problem = BEHIND if last and not _is_in_chain(last) else ""
    return LedgerState(problem, is_down=True, lag=max(head - (last.number if last else 0), 0))
