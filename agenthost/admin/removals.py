"""What each run of pruning has removed in each tenant, and why."""

from typing import Any

from django.db.models import Q
from django.template.defaultfilters import filesizeformat
from django.utils.html import format_html

from agenthost.admin import links
from agenthost.admin.access import query_number
from agenthost.admin.base import ScopedAdmin
from agenthost.admin.columns import column, link, moment, number
from agenthost.admin.filters import Filter, TenantFilter, choice_filter, time_filter
from checkpoints_app.models import Removal

Kind = Removal.Kind
WHY: dict[str, str] = {
    Kind.IDLE_SESSIONS: "Idle for longer than the tenant's retention.",
    Kind.DELETED_SESSIONS: "Deleted earlier, and kept until now by a hold or an interruption.",
    Kind.SESSION_CHECKPOINTS: "Their sessions had expired or been deleted.",
    Kind.CHECKPOINTS: "No turn could go on from them, and their grace period was over.",
    Kind.MEMORIES: "Their user had not talked to the agent within the tenant's retention.",
    Kind.ACTIONS: "Older than the tenant's retention, in sessions that were no longer in use.",
    Kind.STEPS: "Older than the days for which the tenant keeps steps.",
    Kind.USAGE: "Older than the tenant's retention. The tenant's totals stay.",
    Kind.FILES: "Deleted, expired, left by a turn that was not kept, or idle past the tenant's retention.",
    Kind.EVENTS: "Past the time for which a stream can be replayed.",
    Kind.DELIVERIES: "Older than the days for which deliveries are kept.",
}
_KINDS = {kind: (str(label), Q(kind=kind)) for kind, label in Kind.choices}


class RunFilter(Filter):
    """Offers only the run that linked here."""

    title, parameter_name = "Run", "run"

    def lookups(self, request: Any, model_admin: Any) -> list[tuple[str, str]]:
        self.run = query_number(request, "run")
        return [(str(self.run), f"Run {self.run}")] if self.run else []

    def condition(self) -> Q:
        return Q(run_id=self.run)


def tenant_of(row: Removal) -> str:
    return link(row.tenant) if row.tenant else format_html("<em>{}</em>", "An erased tenant")


class RemovalAdmin(ScopedAdmin):
    title, url_prefix, icon = "Pruned data", "pruned", "delete_sweep"
    intro = f"What each run of pruning has removed, and why. It is listed for {Removal.KEPT_DAYS} days."
    empty = ("Nothing has been removed", "When pruning removes something, its kind is listed here.")
    list_display = ["run_link", "tenant_name", "what", "removed_count", "byte_count", "why"]
    list_select_related = ["run", "tenant"]
    list_filter = [
        TenantFilter,
        RunFilter,
        choice_filter("kind", "Kind", _KINDS),
        time_filter("run__started_at"),
    ]
    ordering, sortable_by = ["-run_id"], ["run_link"]

    run_link = column(
        "Run", lambda row: link(moment(row.run.started_at), links.url(Removal, run=row.run_id)), "run_id"
    )
    tenant_name = column("Tenant", tenant_of)
    what = column("Kind", str)
    removed_count = column("Removed", lambda row: number(row.count))
    byte_count = column("Freed", lambda row: filesizeformat(row.size) if row.size else "—")
    why = column("Why", lambda row: WHY[row.kind])
