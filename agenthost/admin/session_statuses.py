"""What is going on in a session. Its turns and approvals tell, and each kind has a partial index."""

from typing import Any

from django.db.models import Q, QuerySet

from agenthost.admin.filters import Filter, narrow
from agenthost.governance.approvals import OPEN
from sessions_app.models import Approval, Session, Turn

# The label, and the rows that give a session the status.
_STATUSES: dict[str, tuple[str, Any, Q]] = {
    "running": ("Running or queued", Turn, Q(lease_expires_at__isnull=False)),
    "waiting": ("Waiting for a person", Approval, OPEN),
    "failed": ("Has a failed turn", Turn, Q(status=Turn.Status.FAILED)),
}


class StatusFilter(Filter):
    title, parameter_name = "Status", "status"
    options = {name: (label, condition) for name, (label, _, condition) in _STATUSES.items()}
    options |= {"deleted": ("Deleted", Q(deleted_at__isnull=False))}

    def queryset(self, request: Any, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if not (condition := self.condition()):
            return queryset
        if self.value() == "deleted":
            return narrow(queryset, Q(id__in=Session.objects.filter(condition).values("id")))
        rows = request.operator.within(_STATUSES[str(self.value())][1].objects.filter(condition))
        if "tenant" in request.GET:  # Its own filter has checked it.
            rows = rows.filter(tenant_id=request.GET["tenant"])
        return narrow(queryset, Q(id__in=rows.values("session_id")))


def by_session(session_ids: list[int]) -> dict[int, list[str]]:
    """Their labels. Needs `across_users()`."""
    found: dict[int, list[str]] = {session_id: [] for session_id in session_ids}
    for name, (label, model, condition) in _STATUSES.items():
        rows = model.objects.filter(session_id__in=session_ids)
        # Few turns are unfinished, while a session may have thousands that have ended.
        rows = narrow(rows, condition) if name == "running" else rows.filter(condition)
        for session_id in set(rows.values_list("session_id", flat=True)):
            found[session_id].append(label)
    return found
