"""Finishes the erasures whose rows are gone. On SQLite that takes a rewrite of the file, which they share."""

import logging
from datetime import timedelta
from typing import Any

from agenthost.models import Erasure
from sessions_app import audit, clock, rewriting
from sessions_app.conf import conf
from sessions_app.database import connection
from sessions_app.models import AuditEntry, Tenant
from sessions_app.scopes import atomic
from sessions_app.stores import webhooks

logger = logging.getLogger(__name__)
REWRITE = "database.rewrite"


def is_costly() -> bool:
    """Whether a rewrite would hold up turns for long enough to be felt."""
    return connection.vendor == "sqlite" and rewriting.used_bytes() > conf().rewrite_at_once_bytes


def finish_soon(*, defer: bool) -> None:
    """Now if that is cheap, and otherwise at a prune. With `defer`, the caller will `finish` several."""
    if connection.vendor != "sqlite" or not (defer or is_costly()):
        finish()


def finish_on_schedule() -> None:
    now, interval = clock.now(), timedelta(seconds=conf().rewrite_interval_seconds)
    recent = AuditEntry.objects.filter(action=REWRITE, at__range=(now - interval, now))
    if not (is_costly() and recent.exists()):
        finish()


def finish() -> None:
    waiting = list(Erasure.objects.filter(finished_at=None).exclude(destroyed_at=None).order_by("id"))
    if waiting and connection.vendor == "sqlite":
        costly = is_costly()
        try:
            rewriting.rewrite()
        except rewriting.CannotRewrite as error:
            logger.warning("Erasures stay unfinished. %s", error)
            return
        if costly:
            audit.record(REWRITE, actor=audit.SYSTEM, erasures=len(waiting))
    for erasure in waiting:
        with atomic():
            if Erasure.objects.filter(id=erasure.id, finished_at=None).update(finished_at=clock.now()):
                _announce(erasure)
                about: dict[str, Any] = {"erasure": erasure.public_id, "deleted": erasure.deleted}
                audit.record(
                    "erase.finish",
                    actor=erasure.actor,
                    tenant=erasure.tenant,
                    subject=erasure.subject,
                    **about,
                )


def _announce(erasure: Erasure) -> None:
    # An erased tenant's name can be taken again.
    tenants = Tenant.objects.filter(name=erasure.tenant, created_at__lte=erasure.requested_at, erasing=False)
    if erasure.scope == Erasure.Scope.USER and (tenant := tenants.select_for_update(no_key=True).first()):
        webhooks.emit_for_tenant(tenant.id, "user.erased", erasure.public_id)
