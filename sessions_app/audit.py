"""Appending to the audit chain. Each entry's MAC covers the entry and the MAC before it."""

import hashlib
import json
import re
import secrets
from datetime import UTC
from typing import Any

from django.db import connection, transaction
from django.db.models import Q
from django.utils import timezone

from sessions_app import seals
from sessions_app.models import AuditEntry
from sessions_app.scopes import time_limits

SYSTEM = "system"
END_USER = "end user"
PLACE = ("audit",)
_MAC = re.compile("[0-9a-f]{72}")
_CHAIN_LOCK = 0x61686175646974  # "ahaudit"


def record(
    action: str, *, actor: str, tenant: str = "", subject: int | None = None, reason: str = "", **details: Any
) -> AuditEntry:
    """Append an entry in the caller's transaction. `details` must hold no content and no user id.

    This locks the chain until the commit, so call it after taking every other lock.
    """
    with transaction.atomic(savepoint=False):
        lock_chain()
        number, previous = AuditEntry.objects.order_by("-id").values_list("id", "mac").first() or (0, "")
        entry = AuditEntry(
            id=number + 1,
            at=timezone.now(),
            action=action,
            actor=actor[:200],
            tenant=tenant,
            subject=subject,
            details=details,
        )
        if reason:
            entry.reason, entry.reason_salt = reason.encode(errors="replace"), secrets.token_bytes(16)
            entry.reason_digest = reason_digest(entry)
        entry.mac = seals.signature(PLACE, chained_bytes(entry, previous)).hex()
        entry.save(force_insert=True)
    return entry


def follows(entry: AuditEntry, previous_mac: str) -> bool:
    """Whether this entry is as it was written, after the entry with that MAC."""
    if not _MAC.fullmatch(entry.mac):
        return False
    return seals.verify(PLACE, chained_bytes(entry, previous_mac), bytes.fromhex(entry.mac))


def erase_reasons(which: Q, *, but: int) -> None:
    """The one change that entries allow. Without its salt, a digest cannot confirm a guess."""
    AuditEntry._base_manager.filter(which).exclude(reason=b"").exclude(id=but).update(
        reason=b"", reason_salt=b""
    )


def lock_chain() -> None:
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute(f"SELECT pg_advisory_xact_lock(%s), {time_limits()}", [_CHAIN_LOCK])


def reason_digest(entry: AuditEntry) -> str:
    return hashlib.sha256(bytes(entry.reason_salt) + bytes(entry.reason)).hexdigest()


def chained_bytes(entry: AuditEntry, previous_mac: str) -> bytes:
    at = entry.at.astimezone(UTC).isoformat()
    fields = [entry.id, at, entry.action, entry.actor, entry.tenant, entry.subject, entry.details]
    return json.dumps([previous_mac, *fields, entry.reason_digest], sort_keys=True).encode()
