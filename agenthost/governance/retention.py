"""What a tenant's `retention_days` gives up: idle sessions, their actions, idle memory, and users' usage."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Length

from agenthost.runtime import file_uses
from sessions_app import clock, clock_jumps
from sessions_app.conf import conf
from sessions_app.models import Action, Approval, EndUser, Memory, Session, StoredFile, Tenant, UserUsage
from sessions_app.scopes import Owner, across_users, transaction_of
from sessions_app.stores import deletion, owners, sessions, turns


def idle_sessions() -> list[QuerySet[Session]]:
    """For each tenant. Needs `across_users()`."""
    unheld = Session.objects.filter(deleted_at=None, end_user__held_since=None)
    return [unheld.filter(tenant=tenant, active_at__lt=idle_since(tenant)) for tenant in _tenants()]


def expire_session(owner: Owner, session_id: int, *, dry_run: bool) -> bool:
    """Hide it, unless its user has come back or been put under a hold meanwhile."""
    with transaction_of(owner):
        if (user := _locked_if_expiring(owner)) is None:
            return False
        idle = sessions.visible(owner).filter(id=session_id, active_at__lt=idle_since(user.tenant))
        if not idle.exists() or turns.unfinished(owner).filter(session_id=session_id).exists():
            return False
        if not dry_run:
            deletion.hide_session(owner, session_id, Approval.Decider.EXPIRY)
            file_uses.after_hiding(user)
    return True


def users_with_old_actions() -> Iterator[int]:
    for tenant in _tenants():
        with across_users():
            unheld = Action.objects.filter(tenant=tenant, end_user__held_since=None)
            old = _old(unheld, Session.objects.all(), tenant)
            found = list(old.values_list("end_user_id", flat=True).distinct())
        yield from found


def expire_actions(owner: Owner) -> Iterator[int]:
    """Yields the count of each batch."""
    while True:
        with transaction_of(owner):
            if (user := _locked_if_expiring(owner)) is None:
                return
            old = _old(Action.objects.of(owner), Session.objects.of(owner), user.tenant)
            batch = list(old.values_list("id", flat=True)[: conf().batch_size])
            Action.objects.of(owner).filter(id__in=batch).delete()
        yield len(batch)
        if len(batch) < conf().batch_size:
            return
        deletion.pause_between_batches()


def _old(actions: QuerySet[Action], their_sessions: QuerySet[Session], tenant: Tenant) -> QuerySet[Action]:
    """An action stays while its session is in use."""
    since = idle_since(tenant)
    active = their_sessions.filter(id=OuterRef("session_id"), active_at__gte=since)
    return actions.filter(~Exists(active), started_at__lt=since)


def users_with_old_usage() -> Iterator[int]:
    for tenant in _tenants():
        with across_users():
            old = UserUsage.objects.filter(
                tenant=tenant, day__lt=_first_day(tenant), end_user__held_since=None
            )
            found = list(old.values_list("end_user_id", flat=True).distinct())
        yield from found


def expire_usage(owner: Owner) -> int:
    """The tenant's totals stay. A user has only a row for each day and agent, so one batch does."""
    with transaction_of(owner):
        if user := _locked_if_expiring(owner):
            return UserUsage.objects.of(owner).filter(day__lt=_first_day(user.tenant)).delete()[0]
    return 0


def _first_day(tenant: Tenant) -> date:
    return idle_since(tenant).astimezone(UTC).date()


def forget_future_activity() -> None:
    """A session, action or upload that was stamped by a clock that ran ahead starts to age now."""
    for tenant in _tenants():
        with across_users(write=True):
            ahead = Session.objects.filter(tenant=tenant, active_at__gt=clock.now() + clock.TOLERANCE)
            ahead.update(active_at=clock.now())
            actions = Action.objects.filter(tenant=tenant, started_at__gt=clock.now() + clock.TOLERANCE)
            actions.update(started_at=clock.now())
            uploads = StoredFile.objects.filter(tenant=tenant, turn_id=None)
            uploads.filter(used_at__gt=clock.now() + clock.TOLERANCE).update(used_at=clock.now())


def users_with_idle_memory() -> Iterator[int]:
    for tenant in _tenants():
        after = 0
        while True:
            with across_users():
                users = EndUser.objects.filter(tenant=tenant, id__gt=after).order_by("id")
                if not (ids := list(users.values_list("id", flat=True)[: conf().batch_size])):
                    break
                idle = _idle(Memory.objects.filter(end_user_id__in=ids), Session.objects.all(), tenant)
                found = list(idle.values_list("end_user_id", flat=True).distinct())
            yield from found
            after = ids[-1]


def expire_memories(owner: Owner, *, dry_run: bool) -> Iterator[tuple[int, int]]:
    """Delete a user's idle memory. Yields the count and the size of each batch."""
    after = 0
    while batch := _expire_batch(owner, after, dry_run):
        yield len(batch), sum(batch.values())
        after = max(batch)
        if len(batch) == conf().batch_size:
            deletion.pause_between_batches()


def _expire_batch(owner: Owner, after: int, dry_run: bool) -> dict[int, int]:
    with transaction_of(owner):
        user = _locked_if_expiring(owner)
        if user is None or turns.unfinished(owner).exists():
            return {}
        idle = _idle(Memory.objects.of(owner), Session.objects.of(owner), user.tenant).filter(id__gt=after)
        batch = dict(idle.order_by("id").values_list("id", Length("entry"))[: conf().batch_size])
        if not dry_run:
            Memory.objects.of(owner).filter(id__in=batch).delete()
    return batch


def _idle(memories: QuerySet[Memory], their_sessions: QuerySet[Session], tenant: Tenant) -> QuerySet[Memory]:
    """An agent may only read its memory, so all of it stays while the user still talks to that agent."""
    since, future = idle_since(tenant), clock.now() + clock.TOLERANCE
    active = their_sessions.filter(
        end_user_id=OuterRef("end_user_id"),
        kind__in=Session.Kind,
        active_at__gte=since,
        agent=OuterRef("agent"),
    )
    old = memories.filter(~Q(updated_at__range=(since, future)), ~Exists(active))
    return old.exclude(end_user__deleted_active_at__range=(since, future))


def _locked_if_expiring(owner: Owner) -> EndUser | None:
    user = owners.lock(owner)
    if user is None or user.held_since or not user.tenant.retention_days:
        return None
    return None if clock_jumps.is_doubted() else user  # It may have jumped since the run began.


def _tenants() -> QuerySet[Tenant]:
    return Tenant.objects.exclude(retention_days=None)


def idle_since(tenant: Tenant) -> datetime:
    return clock.now() - timedelta(days=min(tenant.retention_days or 0, 365_000))
