"""The tiles of the dashboard and of a tenant's page. Each counts the rows of the list that it opens."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from django.db.models import QuerySet

from agenthost.admin import audit_entries, links, turns
from agenthost.admin.access import AdminRequest
from agenthost.admin.columns import number
from agenthost.admin.paging import COUNT_CAP, CappedPaginator
from agenthost.admin.ratings import Rate
from agenthost.admin.scope import Scope
from agenthost.governance import answers
from sessions_app.models import Approval, AuditEntry, EndUser, Feedback, Tenant, Turn, UserUsage
from sessions_app.scopes import across_users


class Tile(NamedTuple):
    label: str
    figure: str
    href: str
    note: str = ""


@across_users()
def of_period(scope: Scope, used: Mapping[str, int], rate: Rate) -> list[Tile]:
    """`used` has the period's sums of DailyUsage."""
    denials = audit_entries.visible(scope.operator).filter(action="approval.denied", at__gte=scope.since)
    usage = _usage_link(scope)
    return [
        Tile("Turns", number(used["turns"]), usage),
        _failed("Failed turns", scope, used["failures"]),
        Tile(
            "Turns with a failed tool",
            _total(scope.of(answers.with_failed_tool()).filter(started_at__gte=scope.since)),
            scope.period_link(links.named("tool_failures")),
        ),
        Tile(
            f"Rated down: {rate.down:,} of {rate.total:,}" if rate.total else "Rated down",
            rate.percent_down,
            scope.period_link(links.url(Feedback)),
        ),
        Tile("Tokens", number(used["input_tokens"] + used["output_tokens"]), usage),
        Tile(
            "Denials",
            _total(denials.filter(tenant=scope.tenant.name) if scope.tenant else denials),
            scope.period_link(links.url(AuditEntry), action="approval.denied"),
        ),
    ]


@across_users()
def of_now(request: AdminRequest, scope: Scope) -> list[Tile]:
    unfinished, page = scope.of(turns.unfinished()), links.named("unfinished_turns")
    inbox = request.admin_site.get_model_admin(Approval).get_queryset(request)
    waiting = inbox.filter(tenant=scope.tenant) if scope.tenant else inbox
    return [
        *(
            Tile(f"{label} turns", _total(unfinished.filter(condition)), scope.link(page, state=state))
            for state, (label, condition) in turns.STATES.items()
        ),
        Tile("Waiting approvals", _total(waiting), scope.link(links.url(Approval))),
    ]


@across_users()
def of_tenant(scope: Scope, used: Mapping[str, int]) -> list[Tile]:
    """For a tenant's own page. `used` is a row of `dashboard.summed`, or empty."""
    period, usage = f"in {len(scope.days)} days", _usage_link(scope)
    return [
        Tile("End users", _total(scope.of(EndUser.objects.all())), scope.link(links.url(EndUser))),
        Tile(f"Turns {period}", number(used.get("all_turns")), usage),
        _failed(f"Failed {period}", scope, used.get("all_failures", 0)),
        Tile(f"Tokens {period}", number(used.get("all_tokens")), usage),
    ]


def _failed(label: str, scope: Scope, counted: int) -> Tile:
    """`counted` is from the usage, which outlasts the turns."""
    failed = CappedPaginator(scope.of(turns.failed()).filter(created_at__gte=scope.since).order_by("pk"))
    gone = counted - failed.count if failed.count <= COUNT_CAP else 0
    note = f"and {gone:,} no longer stored" if gone > 0 else ""
    return Tile(label, failed.total, scope.period_link(links.url(Turn)), note)


def _usage_link(scope: Scope) -> str:
    """A report of usage is of one tenant. Several are added up only in the dashboard's own table."""
    tenant, *others = list(scope.of(Tenant.objects.all(), "id")[:2]) or [None]
    if others or tenant is None:
        return "#agents"
    days: dict[str, Any] = {"from": scope.days[0], "to": scope.days[-1]}
    return links.url(UserUsage, tenant=tenant.id, by="agent", **days)


def _total(rows: QuerySet[Any]) -> str:
    return CappedPaginator(rows.order_by("pk")).total
