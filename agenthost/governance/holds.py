"""Legal holds. Whatever destroys a user's data first looks for one, under the user's lock.

The user's row says whether any hold is in place. The audit log says which, and by whom and why.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models.functions import Coalesce

from agenthost.governance import erasure, file_expiry
from agenthost.governance.errors import Refused, checked_reason, locked_user
from agenthost.protocol.ids import new_id
from checkpoints_app.pruning import destroy_hidden
from sessions_app import audit, clock
from sessions_app.models import AuditEntry, EndUser, Session
from sessions_app.scopes import Owner, transaction_of
from sessions_app.stores import deletion, sessions

PLACE, RELEASE = "hold.place", "hold.release"
# In place of a hold's id.
ALL = "all"


@dataclass(frozen=True, kw_only=True)
class Hold:
    id: str
    placed_at: datetime
    actor: str
    reason: str


def in_place(user: EndUser) -> list[Hold]:
    """Oldest first."""
    if not user.held_since:
        return []
    found: dict[str, Hold] = {}
    for entry in AuditEntry.objects.filter(subject=user.id, action__in=(PLACE, RELEASE)).order_by("id"):
        if entry.action == PLACE:
            hold = stated(entry.details, entry.mac, entry.at, entry.actor, bytes(entry.reason).decode())
            found[hold.id] = hold
        elif "hold" in entry.details:
            found.pop(entry.details["hold"], None)
        else:  # 1.0.0 had one hold at a time.
            found.clear()
    # A log that has lost the entry must not leave a hold that nobody can release.
    return list(found.values()) or [
        Hold(id=f"hold_{user.uid}", placed_at=user.held_since, actor="", reason="")
    ]


def stated(details: dict[str, Any], mac: str, at: datetime, actor: str, reason: str) -> Hold:
    """The hold that an audit entry or a fact of the ledger placed. Those of 1.0.0 have no details."""
    return Hold(
        id=details.get("hold", f"hold_{mac[-32:]}"),
        placed_at=datetime.fromisoformat(details["placed_at"]) if "placed_at" in details else at,
        actor=details.get("placed_by", actor),
        reason=reason,
    )


def place(owner: Owner, *, actor: str, reason: str, replay_of: Hold | None = None) -> Hold | None:
    """Keep all of a user's data until this hold and every other is released.

    None if one with this reason is in place, so that a request can be repeated.
    """
    reason = checked_reason(reason)
    with transaction_of(owner):
        user = locked_user(owner)
        if any(one.id == replay_of.id if replay_of else one.reason == reason for one in in_place(user)):
            return None
        hold = replay_of or Hold(id=new_id("hold"), placed_at=clock.now(), actor=actor[:200], reason=reason)
        EndUser.objects.of(owner).update(held_since=user.held_since or hold.placed_at)
        # The ledger gets an entry's details, and not its actor.
        about = {"hold": hold.id, "placed_at": hold.placed_at.isoformat(), "placed_by": hold.actor}
        _record(PLACE, owner, user, actor, reason, about)
    return hold


def release(owner: Owner, *, actor: str, reason: str, hold: str = "") -> bool:
    """End the hold with this id, or ALL, or else the only one. False if there was none such.

    The last to end destroys what only the holds were keeping.
    """
    reason = checked_reason(reason)
    with transaction_of(owner):
        user = locked_user(owner)
        standing = [one.id for one in in_place(user)]
        if not hold and len(standing) > 1:
            message = (
                f"This user is under {len(standing)} holds, and none was released. "
                f"Name one of {', '.join(standing)}, or {ALL}."
            )
            raise Refused(409, "several_holds", message, param="hold")
        ending = [one for one in standing if hold in ("", ALL, one)]
        if is_last := bool(ending) and ending == standing:
            EndUser.objects.of(owner).update(held_since=None)
            destroy_hidden(owner)
            # Pruning has passed over these sessions, and would not come back by itself.
            sessions.visible(owner).update(changed_at=Coalesce("changed_at", "active_at"))
        for one in ending:
            _record(RELEASE, owner, user, actor, reason, {"hold": one})
    if is_last:
        _destroy_kept(owner)
    return bool(ending)


def _record(action: str, owner: Owner, user: EndUser, actor: str, reason: str, about: dict[str, Any]) -> None:
    audit.record(
        action, actor=actor, tenant=owner.tenant, subject=owner.id, reason=reason, uid=user.uid, **about
    )


def _destroy_kept(owner: Owner) -> None:
    """If this is cut off, the next prune does the rest."""
    erasure.resume(subject=owner.id)
    with transaction_of(owner):
        hidden = list(Session.objects.of(owner).exclude(deleted_at=None).values_list("id", flat=True))
    for session_id in hidden:
        deletion.purge_session(owner, session_id)
    file_expiry.purge(owner)
