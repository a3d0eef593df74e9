"""A tenant's usage by user, agent or day, and its download."""

from collections.abc import Sequence
from datetime import timedelta
from decimal import Decimal
from typing import Any

from django.core.exceptions import PermissionDenied
from django.http.response import HttpResponseBase
from django.shortcuts import redirect

from agenthost.admin import links, names, pages
from agenthost.admin.access import AdminRequest, chosen_tenant, query_number
from agenthost.admin.base import ScopedAdmin
from agenthost.admin.filters import MAX_TENANT_CHOICES
from agenthost.admin.paging import PAGE_SIZE
from agenthost.governance import usage_files, users
from agenthost.governance.errors import Refused
from agenthost.governance.usage import GROUPINGS, Report, Row, Tally
from sessions_app.models import DEFAULT_TENANT, EndUser, Tenant
from sessions_app.scopes import across_users, snapshot
from sessions_app.stores.usage import today

# The most rows of UserUsage that a page adds up. Past that, only the download ranks users.
MAX_RANKED = 100_000


class UsageAdmin(ScopedAdmin):
    title, url_prefix, icon = "Usage", "usage", "monitoring"

    def changelist_view(self, request: AdminRequest, extra_context: Any = None) -> Any:
        if not self.has_view_permission(request):
            raise PermissionDenied
        own = list(request.operator.within(Tenant.objects.order_by("name"), "id")[:MAX_TENANT_CHOICES])
        tenant = chosen_tenant(request) or min(own, key=lambda one: one.name != DEFAULT_TENANT, default=None)
        if tenant is None:
            return redirect(links.url(Tenant))
        asked = {"from": str(today() - timedelta(29)), "to": str(today()), "user": ""}
        asked = {name: request.GET.get(name, default) for name, default in asked.items()}
        asked["by"] = by if (by := request.GET.get("by", "")) in GROUPINGS else GROUPINGS[0]
        offered = own if tenant in own else [tenant, *own]
        context: dict[str, Any] = {"tenant": tenant, "tenants": offered, "asked": asked}
        try:
            return _report(request, tenant, asked, context)
        except Refused as refusal:
            return _render(request, status=refusal.status, problem=refusal.message, **context)


def _report(
    request: AdminRequest, tenant: Tenant, asked: dict[str, str], context: dict[str, Any]
) -> HttpResponseBase:
    which: dict[str, Any] = {"first": asked["from"] or None, "last": asked["to"] or None}
    if asked["user"]:
        which["user"] = _user(tenant, asked["user"])
    if request.GET.get("format") == "csv":
        return usage_files.csv_download(request, tenant, asked["by"], **which)
    number = max(query_number(request, "p", 1), 1)
    # One more than a page, which tells whether there is a next.
    wanted = slice((number - 1) * PAGE_SIZE, number * PAGE_SIZE + 1)
    with snapshot():
        report = Report(tenant, **which)
        if asked["by"] == "user":
            shown = _users(report, wanted)
        else:
            rows = [row | {"name": row[asked["by"]]} for row in report.rows(asked["by"])]
            shown = {"rows": (rows[::-1] if asked["by"] == "day" else rows)[wanted]}
        total = report.total().figures()
    has_next, shown["rows"] = len(shown["rows"]) > PAGE_SIZE, shown["rows"][:PAGE_SIZE]
    _align_costs([*shown["rows"], total, *filter(None, [shown.get("rest")])])
    return _render(request, **context, **shown, total=total, number=number, has_next=has_next)


def _user(tenant: Tenant, term: str) -> EndUser:
    """By id, or else by the name of one account."""
    try:
        return users.find(tenant, term)
    except Refused:
        with across_users():
            named = list(EndUser.objects.filter(names.matching(term), tenant=tenant).select_related("tenant"))
        if len(named) != 1:
            raise
        return named[0]


def _users(report: Report, wanted: slice) -> dict[str, Any]:
    too_many = not report.user and report.has_more_shares_than(MAX_RANKED)
    ids = list((report.newest_users() if too_many else report.heaviest_users())[wanted])
    rows = [{"name": EndUser(id=id, user_id=name), **used.figures()} for id, name, used in report.users(ids)]
    rest = Tally() if too_many else report.unattributed()
    return {"rows": rows, "too_many": too_many, "rest": rest != Tally() and rest.figures()}


def _align_costs(rows: Sequence[Row]) -> None:
    """Give each the same number of decimals, and round none."""
    priced = [row for row in rows if row["cost"]]
    places = max((len(row["cost"].partition(".")[2]) for row in priced), default=0)
    for row in priced:
        row["cost"] = f"{Decimal(row['cost']):,.{places}f}"


def _render(request: AdminRequest, *, tenant: Tenant, **context: Any) -> HttpResponseBase:
    return pages.render(request, "usage", "Usage", tenant, tenant=tenant, groupings=GROUPINGS, **context)
