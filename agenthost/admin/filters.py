"""The filters that several lists share."""

from typing import Any, ClassVar

from django.contrib.admin import SimpleListFilter
from django.db.models import Exists, OuterRef, Q, QuerySet

from agenthost.admin.access import Operator, chosen_tenant
from sessions_app.models import Tenant

MAX_TENANT_CHOICES = 50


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

    def lookups(self, request: Any, model_admin: Any) -> list[tuple[str, str]]:
        return [(value, label) for value, (label, _) in self.options.items()]

    def queryset(self, request: Any, queryset: QuerySet[Any]) -> QuerySet[Any]:
        _, condition = self.options.get(self.value() or "", ("", Q()))
        return narrow(queryset, condition) if condition and self.rare else queryset.filter(condition)


def choice_filter(
    name: str, title: str, options: dict[str, tuple[str, Q]], rare: bool = False
) -> type[Filter]:
    return type(
        "ChoiceFilter", (Filter,), {"parameter_name": name, "title": title, "options": options, "rare": rare}
    )


class TenantFilter(Filter):
    title, parameter_name = "Tenant", "tenant"

    def tenants(self, operator: Operator) -> QuerySet[Tenant]:
        return operator.within(Tenant.objects.all(), "id")

    def lookups(self, request: Any, model_admin: Any) -> list[tuple[str, str]]:
        tenants = self.tenants(request.operator)
        self.row = chosen_tenant(request, tenants)
        own = list(tenants.order_by("name")[: MAX_TENANT_CHOICES + 1])
        # With too many to offer, a tenant's own page links to its lists.
        offered = own if 1 < len(own) <= MAX_TENANT_CHOICES else filter(None, [self.row])
        return [(str(tenant.id), tenant.name) for tenant in offered]

    def queryset(self, request: Any, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if not self.row:
            return queryset
        # The audit log and the erasures outlive a tenant, so they hold its name.
        by_name = not queryset.model._meta.get_field("tenant").is_relation
        return queryset.filter(tenant=self.row.name if by_name else self.row)
