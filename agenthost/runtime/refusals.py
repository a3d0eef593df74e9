"""Audits refused identities, at a rate that no flood can raise."""

import time
from collections import Counter
from contextlib import suppress
from datetime import timedelta

from django.core.exceptions import ImproperlyConfigured
from django.db import DatabaseError

from agenthost.agents.turn import Identity
from agenthost.runtime import telemetry
from sessions_app import audit, clock, db
from sessions_app.models import AuditEntry
from sessions_app.scopes import Owner, atomic
from sessions_app.stores import owners

ACTION = "identity.refused"
MISMATCH = "hosted_session_identity_mismatch"
# One entry for each cause, tenant and known user in this time, across all instances.
WINDOW_SECONDS = 600

_quiet_until: dict[tuple[str, str], float] = {}
_unrecorded: Counter[tuple[str, str]] = Counter()


async def record(code: str, tenant: str = "") -> None:
    """Count a refusal. An entry's `count` also covers this process's refusals since its last entry."""
    telemetry.count_refusal(code)
    kind = (code, tenant)
    _unrecorded[kind] += 1
    if time.monotonic() < _quiet_until.get(kind, 0):
        return
    _quiet_until[kind] = time.monotonic() + WINDOW_SECONDS
    count = _unrecorded[kind]
    with suppress(db.DatabaseUnavailable, DatabaseError, ImproperlyConfigured):
        if await db.write(append, code, tenant, None, count):
            _unrecorded[kind] -= count


async def record_mismatch(identity: Identity | Owner) -> None:
    def append_for_caller() -> None:
        user = owners.find(identity.tenant, identity.user_id or "")
        append(MISMATCH, identity.tenant, user.id if user else None)

    telemetry.count_refusal(MISMATCH)
    with suppress(db.DatabaseUnavailable):
        await db.write(append_for_caller)


def append_mismatch(owner: Owner) -> None:
    """For an operator's page or command that has met altered content."""
    telemetry.count_refusal(MISMATCH)
    with atomic():
        append(MISMATCH, owner.tenant, owner.id)


def append(code: str, tenant: str, subject: int | None, count: int = 1) -> bool:
    audit.lock_chain()
    now, window = clock.now(), timedelta(seconds=WINDOW_SECONDS)
    recent = AuditEntry.objects.filter(
        action=ACTION, at__range=(now - window, now + window), tenant=tenant, subject=subject
    )
    if recent.filter(details__code=code).exists():
        return False
    audit.record(ACTION, actor=audit.SYSTEM, tenant=tenant, subject=subject, code=code, count=count)
    return True


def forget() -> None:
    """Start every window afresh, as a new process would."""
    _quiet_until.clear()
    _unrecorded.clear()
