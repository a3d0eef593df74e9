"""One run of pruning: unfinished erasures, expired and deleted sessions, checkpoints and stream events."""

from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import partial

from django.db.models import F, QuerySet, Sum
from django.db.models.functions import Length
from django.utils import timezone

from agenthost.governance import erasure
from checkpoints_app import pruning
from checkpoints_app.models import Checkpoint, PruneRun
from sessions_app import audit
from sessions_app.conf import conf
from sessions_app.models import EventBatch, Item, Session, Tenant, Turn
from sessions_app.scopes import Owner, across_users, transaction_of
from sessions_app.stores import deletion, owners, sessions, turns

Progress = Callable[[int, int], None]


def prune(
    *,
    actor: str = audit.SYSTEM,
    scheduled: bool = False,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> PruneRun:
    """Prune now. `progress` is told how many sessions are done, out of how many."""
    run = PruneRun(scheduled=scheduled)
    if not dry_run:
        run.save()
        erasure.resume()
    cutoff = pruning.grace_cutoff()
    with across_users():
        idle, changed = _idle_sessions(), pruning.due(cutoff)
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
    if not dry_run:
        _expire_events(run)
        _finish(run, actor)
    return run


def totals(run: PruneRun) -> dict[str, int]:
    return {name: getattr(run, name) for name in ("checkpoints_deleted", "sessions_expired", "bytes_freed")}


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


def _idle_sessions() -> list[QuerySet[Session]]:
    unheld = Session.objects.filter(deleted_at=None, end_user__held_since=None)
    return [
        unheld.filter(tenant=tenant, active_at__lt=_idle_since(tenant.retention_days or 0))
        for tenant in Tenant.objects.exclude(retention_days=None)
    ]


def _idle_since(days: int) -> datetime:
    return timezone.now() - timedelta(days=min(days, 365_000))


def _expire(run: PruneRun, owner: Owner, session_id: int, dry_run: bool) -> None:
    with transaction_of(owner):
        # Checked again under the lock: the user may have come back, or been put under a hold.
        user = owners.lock(owner)
        if user is None or user.held_since or not user.tenant.retention_days:
            return
        idle = sessions.visible(owner).filter(
            id=session_id, active_at__lt=_idle_since(user.tenant.retention_days)
        )
        if not idle.exists() or turns.unfinished(owner).filter(session_id=session_id).exists():
            return
        if not dry_run:
            deletion.hide_session(owner, session_id)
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
    cutoff = timezone.now() - timedelta(seconds=conf().event_seconds)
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
    run.finished_at = timezone.now()
    with across_users(write=True):
        run.save()
        # An idle schedule would otherwise add 144 empty entries a day.
        if run.checkpoints_deleted or run.sessions_expired or not run.scheduled:
            audit.record("prune", actor=actor, run=run.id, **totals(run))  # type: ignore[arg-type]
