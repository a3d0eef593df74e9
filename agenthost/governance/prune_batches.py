"""The kinds of work in a prune. Each takes ids, and checks under the owner's lock that they are still due."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from typing import Any, NamedTuple

from django.db.models import F, Q, QuerySet, Sum
from django.db.models.functions import Length

from agenthost.governance import accounts, erasure, file_expiry, renaming, retention, step_expiry, webhooks
from checkpoints_app import pruning
from checkpoints_app.models import Checkpoint, PruneRun, Removal
from sessions_app import clock
from sessions_app.conf import conf
from sessions_app.models import Delivery, EndUser, EventBatch, Item, Session, SpentKey, Turn
from sessions_app.scopes import Owner, across_users, transaction_of
from sessions_app.stores import deletion, events, file_storage, owners, turns

# A session or a turn has many rows, so a batch of them is this much smaller than one of rows.
_ROWS_FOR_EACH = 40
Kind = Removal.Kind


class Batch(NamedTuple):
    kind: str
    ids: list[int]


def owed_erasures() -> list[Batch]:
    """Each is a batch of its own, so that one that fails stops no other."""
    batches = [Batch("resume_erasures", [one]) for one in erasure.owed().values_list("id", flat=True)]
    return batches + ([Batch("erase_accounts", [])] if accounts.needs_sweep() else [])


def due_by_age() -> list[Batch]:
    with across_users():
        idle, changed = retention.idle_sessions(), pruning.due(pruning.grace_cutoff())
        deleted, old_events = _deleted_sessions(), _old_events()
    due = {
        "expire_sessions": [one for rows in idle for one in _ids(rows, "active_at")],
        "purge_sessions": list(_ids(deleted, "deleted_at")),
        "prune_checkpoints": list(_ids(changed, "changed_at")),
        "expire_memories": list(retention.users_with_idle_memory()),
        "expire_actions": list(retention.users_with_old_actions()),
        "expire_steps": list(step_expiry.users_with_old_steps()),
        "expire_usage": list(retention.users_with_old_usage()),
        "expire_files": file_expiry.users_with_due_files(),
        "resume_renames": renaming.owed(),
        "expire_events": list(_ids(old_events, "ended_at", "turn_id")),
    }
    size = max(conf().batch_size // _ROWS_FOR_EACH, 1)
    batches = [
        Batch(kind, ids[at : at + size]) for kind, ids in due.items() for at in range(0, len(ids), size)
    ]
    with across_users():
        if webhooks.old_deliveries().exists():
            batches.append(Batch("expire_deliveries", []))
        if file_storage.unused().exists():
            batches.append(Batch("remove_objects", []))
        # Every turn comes due for this, and their ids would be thousands of tasks.
        return batches + (
            [Batch("forget_requests", [])] if _past_retrying().exists() or _old_keys().exists() else []
        )


def resume_erasures(run: PruneRun, ids: list[int]) -> None:
    erasure.resume(id__in=ids, defer=True)


def erase_accounts(run: PruneRun, ids: list[int]) -> None:
    accounts.sweep()


def resume_renames(run: PruneRun, ids: list[int]) -> None:
    for tenant_id in () if run.is_dry else ids:
        renaming.carry_on(tenant_id, waits=False)


def expire_sessions(run: PruneRun, ids: list[int]) -> None:
    for owner, session_id in _with_owners(ids):
        if retention.expire_session(owner, session_id, dry_run=run.is_dry):
            run.removed(owner.tenant_id, Kind.IDLE_SESSIONS, 1)
            run.removed(owner.tenant_id, Kind.IDLE_SESSIONS, 0, _purge(run, owner, session_id))


def purge_sessions(run: PruneRun, ids: list[int]) -> None:
    with across_users():
        still_due = list(_deleted_sessions().filter(id__in=ids).values_list("id", flat=True))
    for owner, session_id in _with_owners(still_due):
        run.removed(owner.tenant_id, Kind.DELETED_SESSIONS, 1, _purge(run, owner, session_id))


def prune_checkpoints(run: PruneRun, ids: list[int]) -> None:
    cutoff, left = pruning.grace_cutoff(), set(ids)
    # A flushed transaction for each small session would cost far more than its checkpoints do.
    for group in () if run.is_dry else pruning.small_groups(ids):
        with across_users(write=True):
            steps, done = pruning.prune_together(group, cutoff)
            for tenant_id, step in steps.items():
                run.removed(tenant_id, Kind.CHECKPOINTS, step.checkpoints, step.size)
        if left := left - done:
            deletion.pause_between_batches()
    for owner, session_id in _with_owners(list(left)) if left else ():
        while True:
            with transaction_of(owner):
                step = pruning.prune_step(owner, session_id, cutoff, dry_run=run.is_dry)
                run.removed(owner.tenant_id, Kind.CHECKPOINTS, step.checkpoints, step.size)
            if not step.more:
                break
            deletion.pause_between_batches()


def expire_memories(run: PruneRun, ids: list[int]) -> None:
    for owner in _owners(ids):
        for count, size in retention.expire_memories(owner, dry_run=run.is_dry):
            run.removed(owner.tenant_id, Kind.MEMORIES, count, size)


def expire_actions(run: PruneRun, ids: list[int]) -> None:
    for owner in () if run.is_dry else _owners(ids):
        for count in retention.expire_actions(owner):
            run.removed(owner.tenant_id, Kind.ACTIONS, count)


def expire_steps(run: PruneRun, ids: list[int]) -> None:
    for owner in _owners(ids):
        for count, size in step_expiry.expire(owner, dry_run=run.is_dry):
            run.removed(owner.tenant_id, Kind.STEPS, count, size)


def expire_usage(run: PruneRun, ids: list[int]) -> None:
    for owner in () if run.is_dry else _owners(ids):
        run.removed(owner.tenant_id, Kind.USAGE, retention.expire_usage(owner))


def expire_files(run: PruneRun, ids: list[int]) -> None:
    for owner in _owners(ids):
        run.removed(owner.tenant_id, Kind.FILES, *file_expiry.expire(owner, dry_run=run.is_dry))


def remove_objects(run: PruneRun, ids: list[int]) -> None:
    """What a crash or an outage has left in the storage of files."""
    if not run.is_dry and not file_storage.remove_unused() and file_storage.removable():
        raise file_storage.StorageFailed


def expire_events(run: PruneRun, ids: list[int]) -> None:
    due: defaultdict[int, list[int]] = defaultdict(list)
    with across_users():
        for user_id, turn_id in _old_events().filter(turn_id__in=ids).values_list("end_user_id", "turn_id"):
            due[user_id].append(turn_id)
    for owner in () if run.is_dry else _owners(list(due)):
        with transaction_of(owner):
            if (user := owners.lock(owner)) and not user.held_since:
                expired = EventBatch.objects.of(owner).filter(turn_id__in=due[owner.id])
                size = _total(expired, Length("events"))
                expired.delete()
                run.removed(owner.tenant_id, Kind.EVENTS, len(set(due[owner.id])), size)


def forget_requests(run: PruneRun, ids: list[int]) -> None:
    """A digest would confirm a guess at a request that was deleted, or never stored."""
    while not run.is_dry:
        with across_users(write=True):
            # A locked row is left for the next prune, since a wait for it could deadlock.
            due = _past_retrying().select_for_update(skip_locked=True, no_key=True)
            some = list(due.values_list("id", flat=True)[: conf().batch_size])
            Turn.objects.filter(id__in=some).update(retry_digest=None, body_digest=None)
            keys = list(_old_keys().values_list("id", flat=True)[: conf().batch_size])
            SpentKey.objects.filter(id__in=keys).delete()
        if max(len(some), len(keys)) < conf().batch_size:
            return
        deletion.pause_between_batches()


def expire_deliveries(run: PruneRun, ids: list[int]) -> None:
    while not run.is_dry:
        with across_users(write=True):
            due = webhooks.old_deliveries().select_for_update(skip_locked=True, of=["self"])
            some = dict(due.values_list("id", "tenant_id")[: conf().batch_size])
            Delivery.objects.filter(id__in=some).delete()
        for tenant_id, count in Counter(some.values()).items():
            run.removed(tenant_id, Kind.DELIVERIES, count)
        if len(some) < conf().batch_size:
            return
        deletion.pause_between_batches()


WORK: dict[str, Callable[[PruneRun, list[int]], None]] = {
    work.__name__: work
    for work in (
        resume_erasures,
        erase_accounts,
        resume_renames,
        expire_sessions,
        purge_sessions,
        prune_checkpoints,
        expire_memories,
        expire_actions,
        expire_steps,
        expire_usage,
        expire_files,
        remove_objects,
        expire_events,
        forget_requests,
        expire_deliveries,
    )
}


def _deleted_sessions() -> QuerySet[Session]:
    return Session.objects.filter(deleted_at__isnull=False, end_user__held_since=None)


def _past_retrying() -> QuerySet[Turn]:
    keyed, unkeyed = (
        clock.now() - timedelta(seconds=one) for one in (turns.KEY_SECONDS, conf().retry_seconds)
    )
    past = Q(finished_at__lt=keyed) | Q(finished_at__lt=unkeyed, body_digest=None)
    return Turn.objects.filter(past, retry_digest__isnull=False)


def _old_keys() -> QuerySet[SpentKey]:
    return SpentKey.objects.filter(until__lt=clock.now())


def _old_events() -> QuerySet[EventBatch]:
    return EventBatch.objects.filter(ended_at__lte=events.expiry_cutoff(), end_user__held_since=None)


def _ids(rows: QuerySet[Any], order: str, column: str = "id") -> Iterator[int]:
    """Walk `rows` along the index on `order`, holding no transaction between pages."""
    rest = rows = rows.order_by(order, "id")
    while True:
        with across_users():
            page = list(rest.values_list(order, "id", F(column))[: conf().batch_size])
        yield from (wanted for *_, wanted in page)
        if len(page) < conf().batch_size:
            return
        mark, last_id, _ = page[-1]
        rest = rows.filter(**{f"{order}__gte": mark}).exclude(**{order: mark}, id__lte=last_id)


def _owners(user_ids: list[int]) -> list[Owner]:
    with across_users():
        return [user.as_owner() for user in EndUser.objects.filter(id__in=user_ids).select_related("tenant")]


def _with_owners(session_ids: list[int]) -> Iterable[tuple[Owner, int]]:
    with across_users():
        rows = Session.objects.filter(id__in=session_ids).select_related("end_user__tenant")
        return [(owners.of_row(row), row.id) for row in rows.only(*owners.FIELDS).order_by("id")]


def _purge(run: PruneRun, owner: Owner, session_id: int) -> int:
    """Counts the session's checkpoints, and returns the size of the rest."""
    with transaction_of(owner):
        checkpoints = Checkpoint.objects.of(owner).filter(session_id=session_id)
        count, their_size = checkpoints.count(), _total(checkpoints, F("stored_size"))
        size = _total(Item.objects.of(owner).filter(turn__session_id=session_id), Length("body"))
        size += _total(
            Turn.objects.of(owner).filter(session_id=session_id), Length("state") + Length("request")
        )
    if not run.is_dry:
        deletion.purge_session(owner, session_id)
    run.removed(owner.tenant_id, Kind.SESSION_CHECKPOINTS, count, their_size)
    return size


def _total(rows: QuerySet[Any], size: Any) -> int:
    return int(rows.aggregate(total=Sum(size, default=0))["total"])
