"""The filters that several lists share."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Any, ClassVar

from django.contrib.admin import SimpleListFilter
from django.db.models import Exists, OuterRef, Q, QuerySet

from agenthost.admin.access import Operator, chosen_tenant, query_number
from agenthost.governance.answers import first_day
from sessions_app import clock
from sessions_app.models import DailyUsage, Tenant

MAX_TENANT_CHOICES = 50
# In UTC days, of which today is the last.
PERIODS = (7, 30, 90)
# Days outside these have no start in some time zones, or no next day.
_EARLIEST, _LATEST = date(1971, 1, 1), date(9000, 1, 1)


def narrow(rows: QuerySet[Any], condition: Q) -> QuerySet[Any]:
    """`rows.filter(condition)`, for a condition whose own index should find the rows.

    SQLite has no statistics, and would walk the index of a whole tenant. A subquery hides that one from it.
    """
    among = Exists(rows.filter(pk=OuterRef("pk")))
    found: QuerySet[Any] = rows.model.objects.filter(condition, among)
    return found.order_by(*rows.query.order_by)


class Filter(SimpleListFilter):
    """A choice among `options`, each of which is a label and a condition."""

    template = "agenthost/admin/parts/filter.html"
    options: ClassVar[dict[str, tuple[str, Q]]]
    # Whether the options match few rows, which have an index of their own.
    rare = False
    offers_all = True
    # The tenant or person that the list is narrowed to, for the breadcrumbs.
    row: Any = None
    # What it reads from the query string, besides `parameter_name`.
    other_parameters: tuple[str, ...] = ()

    def lookups(self, request: Any, model_admin: Any) -> list[tuple[str, str]]:
        return [(value, label) for value, (label, _) in self.options.items()]

    def fault(self) -> str:
        """What is wrong with its value. The list shows this in place of rows."""
        if not self.value() or self.value() in dict(self.lookup_choices):
            return ""
        return f"The filter “{self.title}” has no choice “{self.value()}”."

    def queryset(self, request: Any, queryset: QuerySet[Any]) -> QuerySet[Any]:
        condition = self.condition()
        return narrow(queryset, condition) if condition and self.rare else queryset.filter(condition)

    def condition(self) -> Q:
        return self.options.get(self.value() or "", ("", Q()))[1]


def choice_filter(
    name: str, title: str, options: dict[str, tuple[str, Q]], rare: bool = False
) -> type[Filter]:
    return type(
        "ChoiceFilter", (Filter,), {"parameter_name": name, "title": title, "options": options, "rare": rare}
    )


def offered_tenants(tenants: QuerySet[Tenant], chosen: Tenant | None) -> list[Tenant]:
    """With too many to offer, a tenant's own page links to its lists."""
    own = list(tenants.order_by("name")[: MAX_TENANT_CHOICES + 1])
    return own if 1 < len(own) <= MAX_TENANT_CHOICES else list(filter(None, [chosen]))


class TenantFilter(Filter):
    title, parameter_name = "Tenant", "tenant"

    def tenants(self, operator: Operator) -> QuerySet[Tenant]:
        return operator.within(Tenant.objects.all(), "id")

    def lookups(self, request: Any, model_admin: Any) -> list[tuple[str, str]]:
        tenants = self.tenants(request.operator)
        self.row = chosen_tenant(request, tenants)
        return [(str(tenant.id), tenant.name) for tenant in offered_tenants(tenants, self.row)]

    def queryset(self, request: Any, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if not self.row:
            return queryset
        # The audit log and the erasures outlive a tenant, so they hold its name.
        by_name = not queryset.model._meta.get_field("tenant").is_relation
        return queryset.filter(tenant=self.row.name if by_name else self.row)


class TimeFilter(Filter):
    """The last `?days=`, or `?from=` one day `?to=` another. Days are UTC, and both ends count."""

    template = "agenthost/admin/parts/time_filter.html"
    title, parameter_name, other_parameters = "Period", "days", ("from", "to")
    options = {"1": ("Today", Q()), **{str(days): (f"Last {days} days", Q()) for days in PERIODS}}
    field: str

    def __init__(self, request: Any, params: Any, model: Any, model_admin: Any) -> None:
        super().__init__(request, params, model, model_admin)
        self.problem = ""
        self.typed = {name: params.pop(name, [""])[-1].strip() for name in self.other_parameters}
        self.has_range = any(self.typed.values())
        # The list's other choices, which the form of dates sends again.
        replaced = {*self.expected_parameters(), "p"}
        self.kept = [(name, value) for name, value in request.GET.items() if name not in replaced]
        self.first, self.last = map(self._day, self.typed.values())
        if self.first and self.last and self.first > self.last:
            self.problem = "The first day is after the last."
        if not self.has_range and (days := self.value()):
            if days in self.options:
                self.first = first_day(int(days))
            else:
                self.problem = "That period is not on offer. Choose another, or give its first and last day."

    def _day(self, text: str) -> date | None:
        with suppress(ValueError):
            return min(max(date.fromisoformat(text), _EARLIEST), _LATEST) if text else None
        self.problem = f"“{text}” is not a day. Write one as year, month and day, such as 2026-01-31."
        return None

    def expected_parameters(self) -> list[str | None]:
        return [self.parameter_name, *self.other_parameters]

    def choices(self, changelist: Any) -> Iterator[Any]:
        for value, label in [(None, "All"), *self.lookup_choices]:
            query = changelist.get_query_string({"days": value, "from": None, "to": None})
            is_chosen = not self.has_range and self.value() == value
            yield {"selected": is_chosen, "query_string": query, "display": label}
        if self.has_range:
            yield {"selected": True, "query_string": changelist.get_query_string(), "display": "These days"}

    def fault(self) -> str:
        return self.problem

    def condition(self) -> Q:
        since = clock.start_of(self.first) if self.first else None
        until = clock.start_of(self.last + timedelta(1)) if self.last else None
        return self.between(since, until) if since or until else Q()

    def between(self, since: datetime | None, until: datetime | None) -> Q:
        """From `since`, and before `until`. One of them may be missing."""
        ends = {f"{self.field}__gte": since, f"{self.field}__lt": until}
        return Q(**{lookup: end for lookup, end in ends.items() if end})


def time_filter(field: str, title: str = "Period", rare: bool = False) -> type[Filter]:
    return type("TimeFilter", (TimeFilter,), {"field": field, "title": title, "rare": rare})


class NameFilter(Filter):
    """Offers `names`, and takes any other from a link."""

    field: str

    def names(self, request: Any, model_admin: Any) -> Iterable[str]:
        raise NotImplementedError

    def label(self, name: str) -> str:
        return name

    def lookups(self, request: Any, model_admin: Any) -> list[tuple[str, str]]:
        names = {*self.names(request, model_admin), self.value()}
        return [(name, self.label(name)) for name in sorted(filter(None, names))]

    def queryset(self, request: Any, queryset: QuerySet[Any]) -> QuerySet[Any]:
        # Every name is printable, and PostgreSQL would refuse a NUL.
        return super().queryset(request, queryset) if str(self.value()).isprintable() else queryset.none()

    def condition(self) -> Q:
        return Q((self.field, self.value())) if self.value() else Q()


class AgentFilter(NameFilter):
    """Offers the agents that ran in the longest period."""

    title, parameter_name, field = "Agent", "agent", "agent"

    def names(self, request: Any, model_admin: Any) -> Iterable[str]:
        tenants = request.operator.within(Tenant.objects.all(), "id")
        if "tenant" in request.GET:
            tenants = tenants.filter(id=query_number(request, "tenant"))
        used = DailyUsage.objects.filter(tenant__in=tenants, day__gte=first_day(max(PERIODS)))
        return used.values_list("agent", flat=True).distinct()


def agent_filter(field: str = "agent", rare: bool = False) -> type[Filter]:
    return type("AgentFilter", (AgentFilter,), {"field": field, "rare": rare})
