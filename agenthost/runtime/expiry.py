"""Closes the approvals that are older than their tenant allows. No decision relies on this being on time."""

import asyncio
from datetime import timedelta

from django.db.models import OuterRef, Subquery

from agenthost.runtime.callers import key_of
from agenthost.runtime.gate import Gate
from agenthost.runtime.lease_keeper import surviving_errors, tick
from sessions_app import budget, clock, clock_jumps, db
from sessions_app.models import Approval, Tenant
from sessions_app.scopes import Owner, across_users, enter
from sessions_app.stores import approvals, decisions, owners

BATCH = 100


async def keep_expiring(gate: Gate) -> None:
    """Every process does, so that this needs no worker or schedule."""
    while True:
        await asyncio.sleep(4 * tick())
        with surviving_errors():
            await gate.require()
            await asyncio.gather(*map(_in_own_share, await db.read(_owners_with_overdue)))


async def _in_own_share(owner: Owner) -> None:
    budget.current.set(budget.Reservation(key_of(owner)))
    with surviving_errors():
        await db.write(expire, owner)


def _owners_with_overdue() -> set[Owner]:
    with across_users():
        pending = Approval.objects.filter(decided_at=None, is_question=False).order_by("created_at")
        oldest = Subquery(pending.filter(tenant_id=OuterRef("id")).values("created_at")[:1])
        tenants = Tenant.objects.exclude(approval_seconds=None).annotate(oldest=oldest)
        found: set[Owner] = set()
        for tenant_id, seconds, since in tenants.values_list("id", "approval_seconds", "oldest"):
            if since and seconds and (clock.now() - since).total_seconds() >= seconds:
                rows = pending.filter(
                    tenant_id=tenant_id, created_at__lte=clock.now() - timedelta(0, seconds)
                )
                rows = rows.select_related("end_user__tenant").only(*owners.FIELDS)
                found.update(map(owners.of_row, rows[:BATCH]))
        return found if found and not clock_jumps.is_doubted() else set()


def expire(owner: Owner) -> None:
    enter(owner)
    if user := owners.lock(owner):
        pending = Approval.objects.of(owner).filter(decided_at=None, is_question=False)
        oldest = pending.select_related("session").defer("item", "ref").order_by("created_at")[:BATCH]
        close(owner, [row for row in oldest if row.is_overdue(user.tenant.approval_seconds)])


def close(owner: Owner, overdue: list[Approval]) -> None:
    """Needs the owner's lock."""
    approvals.make_due(owner, {row.session_id for row in overdue})
    decisions.close(owner, overdue, Approval.Decider.EXPIRY)
