"""Lifting the suspension of someone who has been erased."""

from agenthost.governance import policy, users
from agenthost.governance.errors import checked_reason
from agenthost.models import Erasure
from agenthost.protocol.wire import well_formed
from sessions_app import audit
from sessions_app.models import EndUser, KeptSuspension, Tenant
from sessions_app.scopes import across_users
from sessions_app.stores import kept_suspensions


def still_suspended(tenant: str, user_id: str) -> Erasure | None:
    """The erasure that has kept this user id's suspension."""
    kept = kept_suspensions.of(tenant, user_id).values("erasure")
    return Erasure.objects.filter(public_id__in=kept).first() if well_formed(user_id) == user_id else None


def unsuspend(tenant: Tenant, user_id: str, *, actor: str, reason: str = "") -> bool:
    """Serve a user id again, whether or not its user has been erased. False if nothing changed."""
    if erasure := still_suspended(tenant.name, user_id):
        return lift(erasure, actor=actor, reason=reason)
    return policy.suspend_user(users.find(tenant, user_id).as_owner(), False, actor=actor, reason=reason)


def lift(erasure: Erasure, *, actor: str, reason: str = "") -> bool:
    """End the suspension that this erasure of a user has kept. False if there is none."""
    reason = checked_reason(reason, required=False)
    with across_users(write=True):
        # Their row is there until the erasure ends, and its lock comes first.
        EndUser.objects.filter(id=erasure.subject or 0, erasing=True).update(suspended=False)
        if not KeptSuspension.objects.filter(erasure=erasure.public_id).delete()[0]:
            return False
        audit.record(
            "user.unsuspend",
            actor=actor,
            tenant=erasure.tenant,
            subject=erasure.subject,
            reason=reason,
            erasure=erasure.public_id,
        )
    return True
