"""One run of pruning. An operator's does its batches itself, and the schedule's hands them to tasks."""

import logging
from collections.abc import Callable
from datetime import timedelta

from django.db.models import F

from agenthost.governance import prune_batches, receipts, retention, submissions, webhooks
from agenthost.governance.errors import Refused
from agenthost.governance.prune_batches import Batch
from agenthost.runtime import gate
from checkpoints_app.models import PruneRun, Removal
from sessions_app import audit, clock, clock_jumps
from sessions_app.conf import conf
from sessions_app.database import connection
from sessions_app.models import EventBatch, Session
from sessions_app.scopes import across_users, atomic
from sessions_app.stores import deletion

logger = logging.getLogger(__name__)
KINDS = tuple(prune_batches.WORK)
Progress = Callable[[int, int], None]


def prune(
    *,
    actor: str = audit.SYSTEM,
    scheduled: bool = False,
    dry_run: bool = False,
    accept_clock: bool = False,
    progress: Progress | None = None,
) -> PruneRun:
    """Prune now, or say why not in the run's `refusal`. `progress` gets the batches done, and all."""
    run, batches = _start(actor, scheduled=scheduled, dry_run=dry_run, accept_clock=accept_clock)
    for done, (kind, ids) in enumerate(batches, 1):
        try:
            _work(run, kind, ids)
        except Exception as error:
            logger.error("A batch of %s failed. The next prune takes it up.", kind, exc_info=error)
            run.add(failures=1)
        if progress:
            progress(done, len(batches))
    if not dry_run:
        _finish(run, actor)
    return run


def start_scheduled() -> tuple[PruneRun, list[Batch]] | None:
    """A new run and its batches, each for `do_batch` and then `end_batch`. None if one is under way."""
    gate.require()
    now, interval = clock.now(), timedelta(seconds=conf().prune_interval_seconds)
    recent = PruneRun.objects.filter(scheduled=True).order_by("-id").first()
    if recent and not recent.finished_at and recent.active_at and now - interval < recent.active_at <= now:
        return None
    run, batches = _start(audit.SYSTEM, scheduled=True)
    PruneRun.objects.filter(id=run.id).update(batches_left=len(batches), active_at=clock.now())
    if not batches:
        _finish(run, audit.SYSTEM)
    return run, batches


def do_batch(run_id: int, kind: str, ids: list[int]) -> None:
    if run := PruneRun.objects.filter(id=run_id).first():
        _work(run, kind, ids)


def end_batch(run_id: int, *, failed: bool) -> None:
    with atomic():
        waiting = PruneRun.objects.filter(id=run_id, batches_left__gt=0)
        changes = {"batches_left": F("batches_left") - 1, "failures": F("failures") + int(failed)}
        run = PruneRun.objects.get(id=run_id) if waiting.update(**changes, active_at=clock.now()) else None
    if run and not run.batches_left:
        _finish(run, audit.SYSTEM)


def totals(run: PruneRun) -> dict[str, int]:
    names = ("checkpoints_deleted", "sessions_expired", "memories_expired", "bytes_freed")
    return {name: getattr(run, name) for name in names}


def _work(run: PruneRun, kind: str, ids: list[int]) -> None:
    gate.require()
    if kind not in ("resume_erasures", "erase_accounts") and clock_jumps.is_doubted():
        raise Refused(409, "clock_jumped", "The database's clock has jumped since the prune began.")
    try:
        prune_batches.WORK[kind](run, ids)
    finally:
        run.save_removals()
    deletion.pause_between_batches()


def _start(
    actor: str, *, scheduled: bool, dry_run: bool = False, accept_clock: bool = False
) -> tuple[PruneRun, list[Batch]]:
    gate.require()  # A restore may have lost a hold.
    with atomic():
        run = PruneRun(scheduled=scheduled, refusal=clock_jumps.check(accept=accept_clock))
        if accept_clock:
            audit.record("clock.accept", actor=actor)
        if not dry_run:
            run.active_at = clock.now()
            run.save()
        connection.set_rollback(dry_run)
    erasures = [] if dry_run else prune_batches.owed_erasures()
    if run.refusal:
        if scheduled:
            logger.error("Nothing is pruned. %s", run.refusal)
        return run, erasures
    if not dry_run:
        _forget_future_times()
        _forget_old_removals()
    return run, erasures + prune_batches.due_by_age()


def _forget_future_times() -> None:
    """What a clock that ran ahead has stamped would otherwise wait for that time."""
    retention.forget_future_activity()
    with across_users(write=True):
        now = clock.now()
        Session.objects.filter(changed_at__gt=now + clock.TOLERANCE).update(changed_at=now)
        EventBatch.objects.filter(ended_at__gt=now + clock.TOLERANCE).update(ended_at=now)
        webhooks.forget_future_times()


def _forget_old_removals() -> None:
    """A run's totals stay. Its parts are a row for each tenant and kind, which would grow without end."""
    cutoff = clock.now() - timedelta(days=Removal.KEPT_DAYS)
    if last := PruneRun.objects.filter(started_at__lt=cutoff).order_by("-started_at").first():
        Removal.objects.filter(run_id__lte=last.id, run__started_at__lt=cutoff).delete()


def _finish(run: PruneRun, actor: str) -> None:
    submissions.forget_old()
    (receipts.finish_on_schedule if run.scheduled else receipts.finish)()
    with atomic():
        run.finished_at = clock.now()
        run.save(update_fields=["finished_at"])
        # An idle schedule would otherwise add 144 empty entries a day.
        if run.checkpoints_deleted or run.sessions_expired or run.memories_expired or not run.scheduled:
            audit.record("prune", actor=actor, run=run.id, **totals(run))  # type: ignore[arg-type]
