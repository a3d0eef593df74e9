"""What agents did: in one person's name, what waits for a decision, and what failed."""

from django.db.models import F, Q, QuerySet
from django.http import HttpResponse

from agenthost.admin import altered, items, pages, transcript
from agenthost.admin.access import Visit, chosen_tenant, load_user
from sessions_app.models import Approval, EndUser, Item, Tenant, Turn
from sessions_app.scopes import across_users
from sessions_app.stores import approvals, owners

# The host mints the id of every item that an agent writes, and its prefix gives the item's type.
_IS_ACTION = Q(public_id__startswith="mcp") | Q(public_id__startswith="fc_")
_WHERE = (
    "session__agent",
    "session__end_user__user_id",
    "session__end_user__data_key",
    "session__end_user__tenant__name",
)


def actions(user: EndUser) -> QuerySet[Item]:
    """Tool calls, approval requests and questions, newest first."""
    rows = Item.objects.filter(_IS_ACTION, end_user=user, source=Item.Source.AGENT).order_by("-id")
    return items.readable(rows).annotate(
        at=F("turn__created_at"), session_id=F("turn__session_id"), agent=F("turn__session__agent")
    )


@across_users()
def of_user(request: Visit, user_id: int) -> HttpResponse:
    user = load_user(request, user_id)
    page = pages.page_of(request, actions(user))
    entries = items.entries(user.as_owner(), page.rows, revealed=False)
    return pages.render(
        request, "actions", "What agents did", pages.trail_to(user), page=page, actions=entries
    )


def waiting(request: Visit, tenant: Tenant | None) -> QuerySet[Approval]:
    rows = Approval.objects.filter(decided_at=None, item_deleted=False, session__deleted_at=None)
    return rows.filter(tenant=tenant) if tenant else request.operator.within(rows)


@across_users()
def waiting_approvals(request: Visit) -> HttpResponse:
    tenant = chosen_tenant(request)
    rows = waiting(request, tenant).select_related("session__end_user__tenant").order_by("created_at")
    page = pages.page_of(
        request,
        rows.only("turn_id", "public_id", "item", "item_deleted", "is_question", "created_at", *_WHERE),
    )
    named = [(row, _tool_of(row)) for row in page.rows]
    return pages.render(
        request, "approvals", "Waiting approvals", pages.trail_to(tenant), page=page, rows=named
    )


@across_users()
def failed_turns(request: Visit) -> HttpResponse:
    tenant = chosen_tenant(request)
    rows = Turn.objects.filter(status=Turn.Status.FAILED).select_related("session__end_user__tenant")
    rows = rows.filter(tenant=tenant) if tenant else request.operator.within(rows)
    columns = ("response_id", "ending", "ran", "lease_expires_at", "deleted_at", "created_at", *_WHERE)
    page = pages.page_of(request, rows.only(*columns).order_by("-id"))
    coded = [(turn, transcript.failure_cause(owners.of_row(turn.session), turn)) for turn in page.rows]
    return pages.render(request, "failures", "Failed turns", pages.trail_to(tenant), page=page, rows=coded)


def _tool_of(row: Approval) -> str:
    with altered.tolerating(owner := owners.of_row(row.session)):
        return str(approvals.opened(owner, row, "item")["name"])
    return altered.NOTE
