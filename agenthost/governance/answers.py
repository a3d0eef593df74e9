"""The turns that operators look into: those that were rated, and those in which a tool failed.

Each list is newest first, and holds nothing that a user wrote. Evaluate it inside `across_users()`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from typing import Any

from django.db.models import Count, Exists, F, OuterRef, Q, QuerySet

from sessions_app import clock
from sessions_app.conf import conf
from sessions_app.models import Action, Feedback, Turn
from sessions_app.models.actions import NOT_COMPLETED
from sessions_app.scopes import across_users
from sessions_app.stores import actions
from sessions_app.stores.usage import today

MAX_DAYS = 36_500


def ratings() -> QuerySet[Any]:
    """An index serves this only with a condition on `rating`."""
    with across_users():
        rows = Feedback.objects.filter(deleted_at=None)
    return rows.alias(at=F("created_at")).order_by("-created_at", "-id")


def rated(rating: str) -> QuerySet[Any]:
    return ratings().filter(rating=rating)


def with_failed_tool() -> QuerySet[Any]:
    """The first call of each turn that failed, or that ended with no outcome, as after a time-out."""
    with across_users():
        calls: Any = actions.with_state(Action.objects.filter(NOT_COMPLETED), Turn.objects.all())
    failed = calls.exclude(state=actions.RUNNING)
    earlier = failed.filter(turn_id=OuterRef("turn_id"), id__lt=OuterRef("id"))
    first: QuerySet[Any] = failed.filter(~Exists(earlier)).alias(at=F("started_at"))
    return first.order_by("-started_at", "-id")


def narrowed(
    rows: QuerySet[Any], *, agent: str | None = None, version: str | None = None, days: int | None = None
) -> QuerySet[Any]:
    if not f"{agent}{version}".isprintable():  # No name is, and PostgreSQL would refuse a NUL.
        return rows.none()
    since = clock.start_of(first_day(days)) if days else None
    wanted = {"agent": agent, "agent_version": version, "at__gte": since}
    return rows.filter(**{name: value for name, value in wanted.items() if value})


def first_day(days: int) -> date:
    """Of this many UTC days, of which today is the last."""
    return today() - timedelta(days - 1)


def tally(rows: QuerySet[Any]) -> dict[tuple[str, str], Counter[str]]:
    """How often each version of each agent got each rating."""
    found: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    both = rows.filter(rating__in=Feedback.Rating.values).order_by()
    groups = both.values_list("agent", "agent_version", "rating").annotate(Count("id"))
    for agent, version, rating, count in groups:
        found[agent, version][rating] = count
    return dict(sorted(found.items()))


def described(rows: QuerySet[Any]) -> QuerySet[Any]:
    """Either list, as the dicts that the operator API and the commands show."""
    shared = ("id", "time", "user", "agent", "agent_version")
    named: QuerySet[Any] = rows.annotate(time=F("at"), user=F("end_user__user_id"))
    if rows.model is Action:
        return named.values(
            *shared, "response_id", "server_label", "tool", "outcome", session=F("session_id")
        )
    turn = {"session": F("turn__session_id"), "response_id": F("turn__response_id")}
    return named.values(*shared, "rating", **turn, has_comment=~Q(comment=b""))


def older(rows: QuerySet[Any], time: datetime, row_id: int) -> QuerySet[Any]:
    """Those that follow a row in its list, which may be gone by now."""
    return rows.filter(at__lte=time).exclude(at=time, id__gte=row_id)


def walk(rows: QuerySet[Any]) -> Iterator[dict[str, Any]]:
    """All of `described(rows)`, holding no transaction between pages."""
    rest = rows
    while True:
        with across_users():
            page = list(described(rest)[: conf().batch_size])
        yield from page
        if len(page) < conf().batch_size:
            return
        rest = older(rows, page[-1]["time"], page[-1]["id"])
