"""Renewing leases, and taking back those that ran out."""

from collections.abc import Collection
from datetime import timedelta

from django.db.models import QuerySet
from django.utils import timezone

from agenthost.runtime import commit, failures
from sessions_app import sql
from sessions_app.conf import conf
from sessions_app.models import Turn
from sessions_app.scopes import Owner, across_users, enter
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


def overdue() -> list[tuple[Owner, int, int | None]]:
    """The owner, id and lease of turns whose process went silent, or that waited too long for a worker."""
    with across_users():
        rows = Turn.objects.filter(lease_expires_at__lt=timezone.now()).order_by("lease_expires_at")
        return [
            (owners.of_row(row), row.id, row.lease)
            for row in rows.select_related("end_user__tenant").only("lease", *owners.FIELDS)[:REAP_BATCH]
        ]


def reap(owner: Owner, turn_id: int) -> None:
    """Queue an overdue turn again if it may resume, and otherwise fail it."""
    enter(owner)
    turn = turns.by_id(owner, turn_id) if owners.lock(owner) else None
    if turn is None or turn.lease_expires_at is None or turn.lease_expires_at > timezone.now():
        return
    if turn.status == Turn.Status.QUEUED:
        commit.abort(owner, turn, failures.NEVER_STARTED)
    elif turn.attempts_left:
        _requeue(owner, turn)
    else:
        commit.abort(owner, turn, failures.INTERRUPTED)


def give_back(owner: Owner, turn: Turn) -> None:
    """Hand a running background turn to the next worker, without waiting for its lease to run out."""
    turns.hold(owner, turn)
    _requeue(owner, turn)


def _requeue(owner: Owner, turn: Turn) -> None:
    patience = timezone.now() + timedelta(seconds=conf().queue_seconds)
    sql.update_turn(owner, turn, status=Turn.Status.QUEUED, lease_expires_at=patience)


def _running(leases: Collection[int]) -> QuerySet[Turn]:
    return Turn.objects.filter(
        lease_expires_at__isnull=False, status=Turn.Status.IN_PROGRESS, lease__in=leases
    )
