"""Legal holds. Whatever destroys a user's data first looks for one, under the user's lock."""

from django.db.models.functions import Coalesce

from agenthost.governance import erasure, file_expiry
from agenthost.governance.errors import checked_reason, locked_user
from checkpoints_app.pruning import destroy_hidden
from sessions_app import audit, clock
from sessions_app.models import EndUser, Session
from sessions_app.scopes import Owner, transaction_of
from sessions_app.stores import deletion, sessions


def place(owner: Owner, *, actor: str, reason: str) -> bool:
    """Keep all of a user's data until the release. False if a hold was there already."""
    reason = checked_reason(reason)
    with transaction_of(owner):
        if (user := locked_user(owner)).held_since:
            return False
        EndUser.objects.of(owner).update(held_since=clock.now())
        audit.record(
            "hold.place", actor=actor, tenant=owner.tenant, subject=owner.id, reason=reason, uid=user.uid
        )
    return True


def release(owner: Owner, *, actor: str, reason: str) -> bool:
    """End a hold, and destroy what only it was keeping. False if there was none."""
    reason = checked_reason(reason)
    with transaction_of(owner):
        if not (user := locked_user(owner)).held_since:
            return False
        EndUser.objects.of(owner).update(held_since=None)
        destroy_hidden(owner)
        # Pruning has passed over these sessions, and would not come back by itself.
        sessions.visible(owner).update(changed_at=Coalesce("changed_at", "active_at"))
        audit.record(
            "hold.release", actor=actor, tenant=owner.tenant, subject=owner.id, reason=reason, uid=user.uid
        )
    # If this is cut off, the next prune does the rest.
    erasure.resume(subject=owner.id)
    with transaction_of(owner):
        hidden = list(Session.objects.of(owner).exclude(deleted_at=None).values_list("id", flat=True))
    for session_id in hidden:
        deletion.purge_session(owner, session_id)
    file_expiry.purge(owner)
    return True
