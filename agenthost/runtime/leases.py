"""Renewing leases, and taking back those that ran out."""

import time
from collections.abc import Collection
from datetime import datetime, timedelta

from django.db.models import QuerySet

from agenthost.runtime import commit, failures
from sessions_app import clock, clock_jumps
from sessions_app.conf import conf
from sessions_app.models import Turn
from sessions_app.scopes import Owner, across_users, enter
from sessions_app.sql import turn_path
from sessions_app.stores import owners, turns

REAP_BATCH = 200


def still_held(leases: Collection[int]) -> set[int | None]:
    with across_users():
        return set(_running(leases).values_list("lease", flat=True))


def renew(leases: Collection[int]) -> set[int | None]:
    """Extend all of a process's leases in one statement, and return those that it still holds."""
    with across_users(write=True):
        # One locked row must not hold up the others. It is being written, or is renewed next time.
        free = _running(leases).select_for_update(skip_locked=True, no_key=True).values("id")
        if Turn.objects.filter(id__in=free).update(lease_expires_at=turns.lease_deadline()) == len(leases):
            return set(leases)
        return still_held(leases)


class Reaper:
    """Finds the turns whose process went silent, or that waited too long for a worker."""

    def __init__(self) -> None:
        # When this process first saw each turn with this deadline.
        self._seen: dict[tuple[int, datetime | None], float] = {}

    def overdue(self) -> list[tuple[Owner, int, int | None]]:
        """The owner, id and lease of each."""
        with across_users():
            now = clock.now()
            found = Turn.objects.select_related("end_user__tenant").order_by("lease_expires_at")
            found = found.only("status", "lease", "lease_expires_at", *owners.FIELDS)
            rows = [
                *found.filter(lease_expires_at__lt=now)[:REAP_BATCH],
                *found.filter(lease_expires_at__gt=_furthest_deadline())[:REAP_BATCH],
            ]
            if any(row.status == Turn.Status.QUEUED for row in rows) and clock_jumps.is_doubted():
                rows = [row for row in rows if row.status != Turn.Status.QUEUED]
        keys = [(row.id, row.lease_expires_at) for row in rows]
        self._seen = {key: self._seen.get(key, time.monotonic()) for key in keys}
        return [(owners.of_row(row), row.id, row.lease) for row in rows if not self._may_be_alive(row, now)]

    def _may_be_alive(self, turn: Turn, now: datetime) -> bool:
        """A lease that is long past may only have met a jump of the clock. Its holder would renew it soon."""
        lease, deadline = conf().lease_seconds, turn.lease_expires_at or now
        watched = time.monotonic() - self._seen[turn.id, turn.lease_expires_at]
        return now - deadline > timedelta(seconds=max(lease, 30)) and watched < lease / 2


def reap(owner: Owner, turn_id: int) -> None:
    """Queue an overdue turn again if it may resume, and otherwise fail it."""
    enter(owner)
    turn = turns.by_id(owner, turn_id) if owners.lock(owner) else None
    if turn is None or turn.lease_expires_at is None:
        return
    is_queued = turn.status == Turn.Status.QUEUED
    if turn.lease_expires_at > _furthest_deadline():  # A clock that was ahead has set it.
        turn_path.update_turn(
            owner, turn, lease_expires_at=_queue_deadline() if is_queued else turns.lease_deadline()
        )
    elif turn.lease_expires_at > clock.now():
        return
    elif is_queued:
        commit.abort(owner, turn, failures.NEVER_STARTED)
    elif turn.attempts_left:
        _requeue(owner, turn)
    else:
        commit.abort(owner, turn, failures.INTERRUPTED)


def has_landed(owner: Owner, turn: Turn) -> bool:
    """Whether the transaction that queued or leased this turn was committed. The lock waits for it."""
    enter(owner)
    row = Turn.objects.of(owner).filter(response_id=turn.response_id)
    return bool(owners.lock(owner)) and (row.filter(lease=turn.lease) if turn.lease else row).exists()


def give_back(owner: Owner, turn: Turn) -> None:
    """Hand a running background turn to the next worker, without waiting for its lease to run out."""
    turns.check_lease(owner, turn)
    _requeue(owner, turn)


def _requeue(owner: Owner, turn: Turn) -> None:
    turn_path.update_turn(owner, turn, status=Turn.Status.QUEUED, lease_expires_at=_queue_deadline())


def _queue_deadline() -> datetime:
    return clock.now() + timedelta(seconds=conf().queue_seconds)


def _furthest_deadline() -> datetime:
    return max(_queue_deadline(), turns.lease_deadline()) + clock.TOLERANCE


def _running(leases: Collection[int]) -> QuerySet[Turn]:
    return Turn.objects.filter(
        lease_expires_at__isnull=False, status=Turn.Status.IN_PROGRESS, lease__in=leases
    )
