"""Deletes the checkpoints that nothing can reach. It is safe to kill, and to run twice at once."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import QuerySet

from checkpoints_app import liveness
from checkpoints_app.models import Checkpoint
from sessions_app import clock
from sessions_app.conf import conf
from sessions_app.models import Session, Turn
from sessions_app.scopes import Owner
from sessions_app.stores import deletion, owners, sessions


@dataclass(frozen=True)
class Step:
    checkpoints: int = 0
    size: int = 0
    more: bool = False


def grace_cutoff() -> datetime:
    return clock.now() - timedelta(seconds=conf().prune_grace_seconds)


def due(cutoff: datetime) -> QuerySet[Session]:
    """The sessions worth a visit. Needs `across_users()`."""
    return Session.objects.filter(changed_at__lte=cutoff)


def destroy_hidden(owner: Owner, session_id: int | None = None) -> None:
    """Destroy what a user has deleted, in one session or all, with the checkpoints that may hold a copy.

    No other checkpoint is a difference from those. Needs the owner's lock, and that there is no hold.
    """
    Checkpoint.objects.of(owner).filter(turn__in=deletion.blank_hidden(owner, session_id)).delete()


def prune_step(owner: Owner, session_id: int, cutoff: datetime, *, dry_run: bool = False) -> Step:
    """Prune one batch of a session, in the caller's transaction.

    Turns are admitted under the same lock, so none can start from what this is about to delete.
    """
    user = owners.lock(owner)
    session = sessions.visible(owner).filter(id=session_id).first()
    this_session = Session.objects.of(owner).filter(id=session_id)
    if user is None or session is None:
        if not dry_run:
            this_session.update(changed_at=None)
        return Step()
    held = user.held_since is not None
    if session.last_deletion_at and not held and not dry_run:
        destroy_hidden(owner, session_id)  # What was deleted before an upgrade has waited for this.
    survey = liveness.survey(owner, session, held=held, resumable_turns=user.tenant.resumable_turns)
    obsolete = [entry for entry in survey.entries if entry.position not in survey.reasons]
    future = clock.now() + clock.TOLERANCE
    young = {entry.position: entry for entry in obsolete if cutoff < entry.created_at < future}
    needed = {base for entry in young.values() for base in entry.bases}
    ripe = [entry for entry in obsolete if entry.position not in young and entry.position not in needed]
    if dry_run:
        return Step(len(ripe), sum(entry.stored_size for entry in ripe))

    size = conf().batch_size
    for start in range(0, len(survey.expiring), size):
        expiring = Turn.objects.of(owner).filter(id__in=survey.expiring[start : start + size])
        expiring.update(expired=True, **deletion.NO_STATE)
    # Newest first, so that whatever a kill leaves behind can still be decoded. Large sessions take
    # larger batches, since every batch surveys the whole session again.
    batch = ripe[-max(size, min(len(ripe) // 4, 10 * size)) :]
    Checkpoint.objects.of(owner).filter(id__in=[entry.id for entry in batch]).delete()
    more = len(batch) < len(ripe)
    if not more:
        this_session.update(changed_at=min((entry.created_at for entry in young.values()), default=None))
    return Step(len(batch), sum(entry.stored_size for entry in batch), more)
