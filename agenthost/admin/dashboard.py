"""The dashboard. It reads roll-up rows, capped counts and the period's ratings."""

from collections import Counter
from datetime import UTC, date, timedelta
from typing import Any

from django.db.models import F, QuerySet, Sum
from django.db.models.functions import TruncDate
from django.http import HttpResponse
from django.template.defaultfilters import filesizeformat

from agenthost.admin import health, links, pages, ratings, tiles
from agenthost.admin.access import AdminRequest, chosen_tenant, query_number
from agenthost.admin.charts import AMBER, GREEN, LILAC, PURPLE, RED, Chart
from agenthost.admin.filters import PERIODS, offered_tenants
from agenthost.admin.scope import Scope
from checkpoints_app.models import PruneRun
from sessions_app import clock
from sessions_app.database import connection
from sessions_app.models import DailyUsage, Tenant
from sessions_app.stores.usage import today

USAGE = ("turns", "failures", "input_tokens", "output_tokens", "denials")


def show(request: AdminRequest) -> HttpResponse:
    tenant, period = chosen_tenant(request), query_number(request, "days", 30)
    days = last_days(period if period in PERIODS else 30)
    scope = Scope(request.operator, tenant, days)
    usage = usage_since(days[0], scope.of(Tenant.objects.all(), "id"))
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
    now = tiles.of_now(request, scope)
    # Storage is shared, so its figures would tell one tenant's operator about the others.
    if request.operator.sees_all and not tenant:
        now.append(tiles.Tile("Storage", filesizeformat(_database_size()), links.url(PruneRun)))
        freed = _freed_by_day(days[0])
        title = f"Pruning freed {filesizeformat(freed.total())}"
        charts.append(Chart(title, days, [("Bytes", GREEN, freed)]))
    totals = {name: values.total() for name, values in used.items()}
    rate, rates = ratings.rates(scope)
    statuses = health.statuses(request, scope)
    return pages.render(
        request,
        "dashboard",
        "Dashboard",
        tenant,
        tenant=tenant,
        tenants=offered_tenants(request.operator.within(Tenant.objects.all(), "id"), tenant),
        periods=PERIODS,
        period=len(days),
        now_tiles=now,
        period_tiles=tiles.of_period(scope, totals, rate),
        totals=totals,
        agents=[(name, dict(sums)) for name, sums in sorted(agents.items())],
        charts=charts,
        rates=rates,
        statuses=statuses,
        unwell=[status for status in statuses if not status.is_well],
    )


def last_days(count: int) -> list[date]:
    last = today()
    return [last - timedelta(back) for back in reversed(range(count))]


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
