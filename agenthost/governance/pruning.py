"""One run of pruning: unfinished erasures, old sessions and memory, checkpoints and stream events."""

import logging
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import partial

from django.db import transaction
from django.db.models import F, QuerySet, Sum
from django.db.models.functions import Length

from agenthost.governance import erasure, receipts, retention
from agenthost.runtime import gate
from checkpoints_app import pruning
from checkpoints_app.models import Checkpoint, PruneRun
from sessions_app import audit, clock, clock_jumps
from sessions_app.conf import conf
from sessions_app.models import EventBatch, Item, Session, Turn
from sessions_app.scopes import Owner, across_users, atomic, transaction_of
from sessions_app.stores import deletion, owners

logger = logging.getLogger(__name__)
Progress = Callable[[int, int], None]


def prune(
    *,
    actor: str = audit.SYSTEM,
    scheduled: bool = False,
    dry_run: bool = False,
    accept_clock: bool = False,
    progress: Progress | None = None,
) -> PruneRun:
    """Prune now, or say why not in the run's `refusal`. `progress` gets the sessions done, and all."""
    gate.require()  # A restore may have lost a hold.
    with atomic():
        run = PruneRun(scheduled=scheduled, refusal=clock_jumps.check(accept=accept_clock))
        if accept_clock:
            audit.record("clock.accept", actor=actor)
        transaction.set_rollback(dry_run)
    if not dry_run:
        run.save()
        erasure.resume()
    if not run.refusal:
        _prune_by_age(run, dry_run, progress)
    elif scheduled:
        logger.error("Nothing is pruned. %s", run.refusal)
    if not dry_run:
        (receipts.finish_on_schedule if scheduled else receipts.finish)()
        _finish(run, actor)
    return run


def totals(run: PruneRun) -> dict[str, int]:
    names = ("checkpoints_deleted", "sessions_expired", "memories_expired", "bytes_freed")
    return {name: getattr(run, name) for name in names}


def _prune_by_age(run: PruneRun, dry_run: bool, progress: Progress | None) -> None:
    if not dry_run:
        _forget_future_times()
    cutoff = pruning.grace_cutoff()
    with across_users():
        idle, changed = retention.idle_sessions(), pruning.due(cutoff)
        deleted = Session.objects.filter(deleted_at__isnull=False, end_user__held_since=None)
        total = sum(rows.count() for rows in (*idle, deleted, changed)) if progress else 0
    jobs = [(rows, "active_at", _expire) for rows in idle]
    jobs += [(deleted, "deleted_at", _purge), (changed, "changed_at", partial(_prune_session, cutoff))]
    visits = ((job, *session) for rows, order, job in jobs for session in _each(rows, order))
    for done, (job, owner, session_id) in enumerate(visits, 1):
        job(run, owner, session_id, dry_run)
        if progress:
            progress(done, total)
        if done % 50 == 0:
            deletion.pause_between_batches()
    for count, size in retention.expire_memories(dry_run=dry_run):
        run.memories_expired += count
        run.bytes_freed += size
    if not dry_run:
        _expire_events(run)


def _forget_future_times() -> None:
    """What a clock that ran ahead has stamped would otherwise wait for that time."""
    retention.forget_future_activity()
    with across_users(write=True):
        now = clock.now()
        Session.objects.filter(changed_at__gt=now + clock.TOLERANCE).update(changed_at=now)
        EventBatch.objects.filter(ended_at__gt=now + clock.TOLERANCE).update(ended_at=now)


def _each(rows: QuerySet[Session], order: str) -> Iterator[tuple[Owner, int]]:
    """Walk `rows` along the index on `order`, holding no transaction between pages."""
    rows = rows.select_related("end_user__tenant").only(order, *owners.FIELDS).order_by(order, "id")
    rest = rows
    while True:
        with across_users():
            page = list(rest[: conf().batch_size])
        yield from ((owners.of_row(row), row.id) for row in page)
        if len(page) < conf().batch_size:
            return
        mark = getattr(page[-1], order)
        rest = rows.filter(**{f"{order}__gte": mark}).exclude(**{order: mark}, id__lte=page[-1].id)


def _expire(run: PruneRun, owner: Owner, session_id: int, dry_run: bool) -> None:
    if retention.expire_session(owner, session_id, dry_run=dry_run):
        run.sessions_expired += 1
        _purge(run, owner, session_id, dry_run)


def _purge(run: PruneRun, owner: Owner, session_id: int, dry_run: bool) -> None:
    with transaction_of(owner):
        items = Item.objects.of(owner).filter(turn__session_id=session_id)
        its_turns = Turn.objects.of(owner).filter(session_id=session_id)
        checkpoints = Checkpoint.objects.of(owner).filter(session_id=session_id)
        run.checkpoints_deleted += checkpoints.count()
        sizes = (
            (items, Length("body")),
            (its_turns, Length("state") + Length("request")),
            (checkpoints, F("stored_size")),
        )
        run.bytes_freed += sum(rows.aggregate(size=Sum(size, default=0))["size"] for rows, size in sizes)
    if not dry_run:
        deletion.purge_session(owner, session_id)
        run.save()


def _prune_session(cutoff: datetime, run: PruneRun, owner: Owner, session_id: int, dry_run: bool) -> None:
    while True:
        with transaction_of(owner):
            step = pruning.prune_step(owner, session_id, cutoff, dry_run=dry_run)
            run.checkpoints_deleted += step.checkpoints
            run.bytes_freed += step.size
            if step.checkpoints and not dry_run:
                run.save()
        if not step.more:
            return
        deletion.pause_between_batches()


def _expire_events(run: PruneRun) -> None:
    cutoff = clock.now() - timedelta(seconds=conf().event_seconds)
    while True:
        with across_users(write=True):
            old = EventBatch.objects.filter(ended_at__lte=cutoff, end_user__held_since=None)
            ended = old.values_list("turn_id", flat=True)
            expired = EventBatch.objects.filter(turn_id__in=list(ended[: max(conf().batch_size // 10, 1)]))
            run.bytes_freed += expired.aggregate(size=Sum(Length("frames"), default=0))["size"]
            if not expired.delete()[0]:
                return
        deletion.pause_between_batches()


def _finish(run: PruneRun, actor: str) -> None:
    run.finished_at = clock.now()
    with across_users(write=True):
        run.save()
        # An idle schedule would otherwise add 144 empty entries a day.
        if run.checkpoints_deleted or run.sessions_expired or run.memories_expired or not run.scheduled:
            audit.record("prune", actor=actor, run=run.id, **totals(run))  # type: ignore[arg-type]
