"""Appending to the audit chain. Each entry's MAC covers the entry and the MAC before it."""

import hashlib
import json
import re
import secrets
from datetime import UTC, timedelta
from typing import Any

from django.db.models import Q

from sessions_app import clock, cursors, keyring
from sessions_app.database import connection, on_commit
from sessions_app.ledger import outbox
from sessions_app.models import AuditEntry
from sessions_app.scopes import atomic, on_shared_thread, transaction_settings
from sessions_app.sql import rows

SYSTEM = "system"
END_USER = "end user"
GAP = "audit.gap"
PLACE = ("audit",)
_MAC = re.compile("[0-9a-f]{72}")
_CHAIN_LOCK = 0x61686175646974  # "ahaudit"
# Only `demo` sets this, since its entries cannot be moved into the past once they are signed.
backdating = timedelta()


def record(
    action: str, *, actor: str, tenant: str = "", subject: int | None = None, reason: str = "", **details: Any
) -> AuditEntry:
    """Append an entry in the caller's transaction. `details` must hold no content and no user id.

    This locks the chain until the commit, so call it after taking every other lock. The entry then goes to
    the ledger. A job of `db.write` leaves that to its caller, or to the process's next round.
    """
    entry = AuditEntry(action=action, actor=actor[:200], tenant=tenant, subject=subject, details=details)
    entry.agent = _agent_in(details)
    if reason:
        entry.reason, entry.reason_salt = reason.encode(errors="replace"), secrets.token_bytes(16)
        entry.reason_digest = reason_digest(entry)
    with atomic():
        _append(entry, *_head())
    return entry


def record_gap(last: int, *, actor: str) -> None:
    """Sign that the entries after the newest, up to number `last`, were lost. No number is used twice."""
    with atomic():
        number, mac = _head()
        if number < last:
            _append(
                AuditEntry(action=GAP, actor=actor, details={"first": number + 1, "last": last}), last, mac
            )


def follows(keys: keyring.Keys, entry: AuditEntry, previous_mac: str) -> bool:
    """Whether this entry is as it was written, after the entry with that MAC."""
    if not _MAC.fullmatch(entry.mac):
        return False
    return keyring.verify(keys, PLACE, chained_bytes(entry, previous_mac), bytes.fromhex(entry.mac))


def erase_reasons(which: Q, *, but: int) -> None:
    """The one change that entries allow. Without its salt, a digest cannot confirm a guess."""
    AuditEntry._base_manager.filter(which).exclude(reason=b"").exclude(id=but).update(
        reason=b"", reason_salt=b""
    )


def lock_chain() -> None:
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute(f"SELECT pg_advisory_xact_lock(%s), {transaction_settings()}", [_CHAIN_LOCK])


def reason_digest(entry: AuditEntry) -> str:
    return hashlib.sha256(bytes(entry.reason_salt) + bytes(entry.reason)).hexdigest()


def chained_bytes(entry: AuditEntry, previous_mac: str) -> bytes:
    at = entry.at.astimezone(UTC).isoformat()
    fields = [entry.id, at, entry.action, entry.actor, entry.tenant, entry.subject, entry.details]
    return json.dumps([previous_mac, *fields, entry.reason_digest], sort_keys=True).encode()


def _agent_in(details: dict[str, Any]) -> str:
    """The one agent that an entry is about: by its name, its new name, or a change of its suspension."""
    before, after = details.get("changes", {}).get("suspended_agents", ((), ()))
    changed = {*before} ^ {*after}
    name = details.get("agent") or details.get("new") or (changed.pop() if len(changed) == 1 else "")
    return str(name)[:64]


def _head() -> tuple[int, str]:
    lock_chain()
    return AuditEntry.objects.order_by("-id").values_list("id", "mac").first() or (0, "")


def _append(entry: AuditEntry, previous: int, previous_mac: str) -> None:
    entry.id, entry.at = previous + 1, clock.now() - backdating
    entry.mac = keyring.signature(keyring.load(), PLACE, chained_bytes(entry, previous_mac)).hex()
    _insert(entry)
    if not on_shared_thread.get():
        on_commit(outbox.catch_up, robust=True)


def _insert(entry: AuditEntry) -> None:
    names = [field.name for field in AuditEntry._meta.fields]
    if entry.action == "backup":  # It also appends to 1.0.0's table, which has no `agent`.
        with connection.cursor() as cursor:
            found = connection.introspection.get_table_description(cursor, AuditEntry._meta.db_table)
        names = [column.name for column in found]
    values = rows.prepared(AuditEntry, **{name: getattr(entry, name) for name in names})
    columns, marks = ", ".join(values), ", ".join(["%s"] * len(values))
    cursors.fetch(f"INSERT INTO {AuditEntry._meta.db_table} ({columns}) VALUES ({marks})", *values.values())
