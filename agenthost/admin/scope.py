"""What the dashboard is narrowed to. Its figures and its links both come from here, so that they agree."""

from dataclasses import dataclass
from datetime import date, datetime
from typing import Any
from urllib.parse import urlencode

from django.db.models import QuerySet

from agenthost.admin.access import Operator
from sessions_app import clock
from sessions_app.models import Tenant


@dataclass(frozen=True)
class Scope:
    operator: Operator
    # None for all of the operator's.
    tenant: Tenant | None
    days: list[date]

    @property
    def since(self) -> datetime:
        return clock.start_of(self.days[0])

    def of(self, rows: QuerySet[Any], field: str = "tenant_id") -> QuerySet[Any]:
        return rows.filter(**{field: self.tenant.id}) if self.tenant else self.operator.within(rows, field)

    def link(self, page: str, **query: Any) -> str:
        query |= {"tenant": self.tenant.id} if self.tenant else {}
        return f"{page}?{urlencode(query)}" if query else page

    def period_link(self, page: str, **query: Any) -> str:
        return self.link(page, days=len(self.days), **query)
