"""Limits and the counts behind them. Both live in the database, so they hold across instances."""

from datetime import UTC, date, timedelta

from django.db.models import F, QuerySet, Sum

from sessions_app import clock
from sessions_app.budget import OverLimit
from sessions_app.models import DailyUsage, EndUser, Tenant, Turn, UserUsage
from sessions_app.models.usage import COUNTS
from sessions_app.scopes import Owner, across_users, enter
from sessions_app.sql import turn_path
from sessions_app.stores import owners, turns

SHARDS = 16


def take_turn(user: EndUser) -> None:
    """Count one more turn, or raise OverLimit. Needs the owner's lock. With no limits it runs no query."""
    tenant, owner, day = user.tenant, user.as_owner(), today()
    until_midnight = (clock.start_of(day + timedelta(1)) - clock.now()).total_seconds()
    if tenant.user_tokens_per_day:
        used = _tokens(UserUsage.objects.of(owner).filter(day=day))
        _check("user_tokens_per_day", used, tenant.user_tokens_per_day, until_midnight)
    if tenant.tokens_per_day:
        used = _tokens(DailyUsage.objects.filter(tenant=tenant, day=day))
        _check("tokens_per_day", used, tenant.tokens_per_day, until_midnight)
    if tenant.user_concurrent_turns:
        _check("user_concurrent_turns", turns.unfinished(owner).count(), tenant.user_concurrent_turns, 1)
    if tenant.user_turns_per_minute:
        _count_minute("user_turns_per_minute", user, tenant.user_turns_per_minute)
    if tenant.concurrent_turns or tenant.turns_per_minute:
        tenant = Tenant.objects.select_for_update(no_key=True).get(id=tenant.id)
    if tenant.concurrent_turns:
        with across_users():
            running = Turn.objects.filter(lease_expires_at__isnull=False, end_user__tenant=tenant).count()
        _check("concurrent_turns", running, tenant.concurrent_turns, 1)
    if tenant.turns_per_minute:
        _count_minute("turns_per_minute", tenant, tenant.turns_per_minute)


def count(owner: Owner, agent: str, **counts: int) -> None:
    """Add to today's totals, and to the owner's share. The keywords are fields of DailyUsage."""
    user = None if counts.keys().isdisjoint(COUNTS) else owner.id
    turn_path.add_usage(owner.tenant_id, today(), agent, owner.id % SHARDS, user, **counts)


def count_late(owner: Owner, turn: Turn, *, input_tokens: int, output_tokens: int) -> bool:
    """Count what a run used whose turn was ended, handed on or deleted. False if that was counted already."""
    enter(owner)
    user, row = owners.lock(owner), Turn.objects.of(owner).filter(id=turn.id)
    tokens = {"input_tokens": input_tokens, "output_tokens": output_tokens}
    # It may have been renamed meanwhile.
    agent = row.values_list("session__agent", flat=True).first() or turn.session.agent
    if row.filter(lease=turn.lease, **tokens).exists():
        return False
    row.filter(lease=turn.lease).update(**tokens)
    if user:
        count(owner, agent, **tokens)
    elif Tenant.objects.filter(id=owner.tenant_id, erasing=False).exists():  # Only the user was erased.
        turn_path.add_usage(owner.tenant_id, today(), agent, owner.id % SHARDS, None, **tokens)
    return True


def _tokens(rows: QuerySet[DailyUsage] | QuerySet[UserUsage]) -> int:
    return int(rows.aggregate(used=Sum(F("input_tokens") + F("output_tokens"), default=0))["used"])


def _count_minute(name: str, row: EndUser | Tenant, limit: int) -> None:
    now = clock.now()  # Only now that the row is locked, since another turn may have begun the minute.
    if row.minute_started_at is None or abs(now - row.minute_started_at) >= timedelta(minutes=1):
        row.minute_started_at, row.minute_turns = now, 0
    # Its start can lie ahead if the clock was set back.
    elapsed = max((now - row.minute_started_at).total_seconds(), 0)
    _check(name, row.minute_turns, limit, 60 - elapsed)
    row.minute_turns += 1
    row.save(update_fields=["minute_started_at", "minute_turns"])


def _check(name: str, used: int, limit: int, seconds: float) -> None:
    if used >= limit:
        raise OverLimit(name, seconds)


def today() -> date:
    """Usage is counted by UTC day."""
    return clock.now().astimezone(UTC).date()
