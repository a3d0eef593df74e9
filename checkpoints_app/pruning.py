"""Deletes the checkpoints that nothing can reach. It is safe to kill, and to run twice at once."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Count, F, QuerySet

from checkpoints_app import liveness
from checkpoints_app.liveness import Entry
from checkpoints_app.models import Checkpoint
from sessions_app import clock
from sessions_app.conf import conf
from sessions_app.models import Session, Turn
from sessions_app.scopes import Owner, across_users
from sessions_app.stores import deletion, owners, sessions

# A session may share a transaction if it has at most this part of a batch's rows, and this much to delete.
SMALL_PART, SMALL_BYTES = 1 / 8, 2**20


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
    ripe, due_again = _ripe(survey, cutoff)
    if dry_run:
        return Step(len(ripe), _size(ripe))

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
        this_session.update(changed_at=due_again)
    return Step(len(batch), _size(batch), more)


def small_groups(session_ids: list[int]) -> list[list[int]]:
    """Those of the sessions that are small, in groups of at most one batch of rows."""
    with across_users():
        # A deletion takes a dozen more statements, for its user alone.
        plain = Session.objects.filter(id__in=session_ids, deleted_at=None, last_deletion_at=None)
        sizes = list(plain.annotate(size=F("checkpoint_count") + Count("turns")).values_list("id", "size"))
    groups: list[list[int]] = []
    room = 0
    for session_id, size in sorted(sizes):
        if size <= conf().batch_size * SMALL_PART:
            if size >= room:
                groups.append([])
                room = conf().batch_size
            groups[-1].append(session_id)
            room -= size
    return groups


def prune_together(session_ids: list[int], cutoff: datetime) -> tuple[dict[int, Step], set[int]]:
    """Prune one of the `small_groups` in the caller's transaction, which needs `across_users(write=True)`.

    It waits for no lock, so it cannot deadlock, or keep users waiting for one who is busy.
    Returns what went by tenant, and the ids of the sessions that are done. The rest need `prune_step`.
    """
    free = Session.objects.select_for_update(of=["end_user", "self"], no_key=True, skip_locked=True)
    free = free.filter(id__in=session_ids, deleted_at=None, last_deletion_at=None)
    going: defaultdict[int, list[Entry]] = defaultdict(list)
    expiring: list[int] = []
    done: defaultdict[datetime | None, list[int]] = defaultdict(list)
    for session, survey in liveness.surveys(list(free.select_related("end_user__tenant"))).items():
        ripe, due_again = _ripe(survey, cutoff)
        if _size(ripe) <= SMALL_BYTES:
            going[session.tenant_id] += ripe
            expiring += survey.expiring
            done[due_again].append(session.id)
    Turn.objects.filter(id__in=expiring).update(expired=True, **deletion.NO_STATE)
    Checkpoint.objects.filter(id__in=[entry.id for its in going.values() for entry in its]).delete()
    for due_again, ids in done.items():
        Session.objects.filter(id__in=ids).update(changed_at=due_again)
    steps = {tenant_id: Step(len(its), _size(its)) for tenant_id, its in going.items()}
    return steps, {one for ids in done.values() for one in ids}


def _ripe(survey: liveness.Survey, cutoff: datetime) -> tuple[list[Entry], datetime | None]:
    """The checkpoints that can go now, and the time of the oldest that is obsolete but too young."""
    obsolete = [entry for entry in survey.entries if entry.position not in survey.reasons]
    future = clock.now() + clock.TOLERANCE
    young = {entry.position: entry for entry in obsolete if cutoff < entry.created_at < future}
    needed = {base for entry in young.values() for base in entry.bases}
    ripe = [entry for entry in obsolete if entry.position not in young and entry.position not in needed]
    return ripe, min((entry.created_at for entry in young.values()), default=None)


def _size(entries: list[Entry]) -> int:
    return sum(entry.stored_size for entry in entries)
