"""The dashboard. It reads roll-up rows, capped counts and the period's ratings, and no turn."""

import json
from asyncio import run_coroutine_threadsafe
from collections import Counter
from contextvars import Context
from dataclasses import dataclass
from datetime import UTC, date, timedelta
from typing import Any

from asgiref.sync import async_to_sync
from django.core.handlers.asgi import ASGIRequest
from django.db.models import F, QuerySet, Sum
from django.db.models.functions import TruncDate
from django.http import HttpResponse
from django.template.defaultfilters import filesizeformat

from agenthost.admin import pages, pruning, ratings
from agenthost.admin.access import AdminRequest, chosen_tenant, query_number
from agenthost.admin.filters import PERIODS
from agenthost.admin.paging import CappedPaginator
from agenthost.governance import approvals
from agenthost.health import readiness
from agenthost.runtime import turn_loop
from checkpoints_app.models import PruneRun
from sessions_app import clock
from sessions_app.database import connection
from sessions_app.models import Approval, DailyUsage, Tenant
from sessions_app.scopes import across_users

USAGE = ("turns", "failures", "input_tokens", "output_tokens", "denials")
PURPLE, LILAC, RED, AMBER, GREEN = "#9333ea", "#d8b4fe", "#ef4444", "#f59e0b", "#10b981"
_GREY = "#8b93a1"
_CHART_OPTIONS = {
    "animation": False,
    "maintainAspectRatio": False,
    "interaction": {"mode": "index", "intersect": False},
    "datasets": {"bar": {"borderRadius": 2, "maxBarThickness": 28}},
    "plugins": {"legend": {"display": False}},
    "scales": {
        "x": {
            "stacked": True,
            "grid": {"display": False},
            "ticks": {"color": _GREY, "maxTicksLimit": 6, "maxRotation": 0},
        },
        "y": {
            "stacked": True,
            "border": {"display": False},
            "grid": {"lineWidth": 0.5},
            "ticks": {"color": _GREY, "maxTicksLimit": 4, "precision": 0, "format": {"notation": "compact"}},
        },
    },
}


@dataclass(frozen=True)
class Chart:
    title: str
    days: list[date]
    # A label, a colour, and a value for each day that has one.
    series: list[tuple[str, str, Counter[date]]]

    @property
    def empty(self) -> bool:
        return not any(values.total() for _, _, values in self.series)

    @property
    def data(self) -> str:
        datasets = [
            {"label": label, "backgroundColor": colour, "data": [values[day] for day in self.days]}
            for label, colour, values in self.series
        ]
        return json.dumps({"labels": [f"{day.day} {day:%b}" for day in self.days], "datasets": datasets})


def show(request: AdminRequest) -> HttpResponse:
    tenant, period = chosen_tenant(request), query_number(request, "days", 30)
    days = last_days(period if period in PERIODS else 30)
    tenants = request.operator.within(Tenant.objects.all(), "id")
    usage = usage_since(days[0], tenants.filter(id=tenant.id) if tenant else tenants)
    used: dict[str, Counter[date]] = {name: Counter() for name in USAGE}
    agents: dict[str, Counter[str]] = {}
    for row in summed(usage, "day", "agent"):
        for name in USAGE:
            used[name][row["day"]] += row[f"all_{name}"]
            agents.setdefault(row["agent"], Counter())[name] += row[f"all_{name}"]
    charts = [
        Chart(
            "Turns",
            days,
            [("Not failed", PURPLE, used["turns"] - used["failures"]), ("Failed", RED, used["failures"])],
        ),
        Chart(
            "Tokens",
            days,
            [("Input", LILAC, used["input_tokens"]), ("Output", PURPLE, used["output_tokens"])],
        ),
        Chart("Denied approvals", days, [("Denied", AMBER, used["denials"])]),
    ]
    storage = None
    # Storage is shared, so its figures would tell one tenant's operator about the others.
    if request.operator.sees_all and not tenant:
        storage, freed = _database_size(), _freed_by_day(days[0])
        title = f"Pruning freed {filesizeformat(freed.total())}"
        charts.append(Chart(title, days, [("Bytes", GREEN, freed)]))
    with across_users():
        rows = request.operator.within(Approval.objects.filter(approvals.OPEN)).order_by("created_at")
        waiting = CappedPaginator(rows.filter(tenant=tenant) if tenant else rows).total
    return pages.render(
        request,
        "dashboard",
        "Dashboard",
        tenant,
        tenant=tenant,
        periods=PERIODS,
        period=len(days),
        totals={name: values.total() for name, values in used.items()},
        agents=[(name, dict(sums)) for name, sums in sorted(agents.items())],
        charts=charts,
        chart_options=json.dumps(_CHART_OPTIONS),
        storage=storage,
        waiting=waiting,
        **ratings.figures(request.operator, tenant, len(days)),
        checks=_checks(request),
        schedule=pruning.schedule(),
    )


def _checks(request: AdminRequest) -> list[readiness.Check]:
    """They open the agents, which must not bind to the passing event loop of a WSGI request."""
    if isinstance(request, ASGIRequest):
        return async_to_sync(readiness.run_checks)()
    return Context().run(run_coroutine_threadsafe, readiness.run_checks(), turn_loop.current()).result()


def last_days(count: int) -> list[date]:
    today = clock.now().astimezone(UTC).date()
    return [today - timedelta(back) for back in reversed(range(count))]


def usage_since(first: date, tenants: QuerySet[Tenant] | list[Tenant]) -> QuerySet[DailyUsage]:
    # Naming the tenants, even all of them, lets the index on (tenant, day) skip older days.
    return DailyUsage.objects.filter(tenant__in=tenants, day__gte=first)


def summed(usage: QuerySet[DailyUsage], *by: str) -> list[dict[str, Any]]:
    """For each group, `all_turns`, `all_failures` and so on."""
    sums = {f"all_{name}": Sum(name) for name in USAGE}
    return list(usage.values(*by).annotate(**sums, all_tokens=F("all_input_tokens") + F("all_output_tokens")))


def _freed_by_day(first: date) -> Counter[date]:
    runs = PruneRun.objects.filter(started_at__gte=clock.start_of(first), bytes_freed__gt=0)
    by_day = runs.values(day=TruncDate("started_at", tzinfo=UTC)).annotate(freed=Sum("bytes_freed"))
    return Counter({row["day"]: row["freed"] for row in by_day})


def _database_size() -> int:
    on_sqlite = "SELECT page_count * page_size FROM pragma_page_count(), pragma_page_size()"
    on_postgresql = (
        "SELECT sum(pg_total_relation_size(oid)) FROM pg_class"
        " WHERE relkind = 'r' AND relname ~ '^(sessions_app|checkpoints_app)_'"
    )
    with connection.cursor() as cursor:
        cursor.execute(on_sqlite if connection.vendor == "sqlite" else on_postgresql)
        return int(cursor.fetchone()[0])
