"""Runs of pruning. removals.py lists their parts."""

from collections import defaultdict
from typing import Any

from django.contrib import messages
from django.db.models import Exists, OuterRef, Q, Sum
from django.http import HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import redirect
from django.template.defaultfilters import filesizeformat
from django.utils.html import format_html, format_html_join

from agenthost.admin import health, links, pages
from agenthost.admin.access import AdminRequest, Role
from agenthost.admin.base import ScopedAdmin
from agenthost.admin.columns import badge, column, moment, number
from agenthost.admin.filters import choice_filter, time_filter
from agenthost.admin.theme import PRIMARY, ThemedForm, action
from agenthost.governance import pruning
from checkpoints_app.models import PruneRun, Removal
from sessions_app import clock
from sessions_app.conf import conf

_STARTERS = {"schedule": ("The schedule", Q(scheduled=True)), "operator": ("An operator", Q(scheduled=False))}
_RESULTS = {
    "removed": (
        "Removed something",
        Q(Exists(Removal.objects.filter(run=OuterRef("id")))) | Q(bytes_freed__gt=0),
    ),
    "failed": ("Failed or refused", Q(failures__gt=0) | ~Q(refusal="")),
}
_TOTALS = {
    "checkpoints_deleted": "Checkpoints",
    "sessions_expired": "Expired sessions",
    "memories_expired": "Memories",
}


class PruneRunAdmin(ScopedAdmin):
    title, url_prefix, icon, role = "Pruning", "pruning", "mop", Role.VIEWER
    intro = (
        "Pruning deletes only what no turn can reach, and sessions and memory past their tenant's retention."
    )
    empty = (
        "Pruning has not run yet",
        "It starts with the worker, and then runs on a schedule. To see what it would free, run:",
        "agenthost prune --dry-run",
    )
    list_before_template = "agenthost/admin/parts/status.html"
    list_display = ["started", "by", "state", "removed", "byte_count"]
    list_filter = [
        choice_filter("by", "By", _STARTERS),
        choice_filter("result", "Result", _RESULTS),
        time_filter("started_at"),
    ]
    ordering, sortable_by = ["-started_at"], ["started"]
    actions_list = ["run"]

    started = column("Started", lambda row: moment(row.started_at), "started_at")
    by = column("By", lambda row: "The schedule" if row.scheduled else "An operator")
    byte_count = column("Freed", lambda row: filesizeformat(row.bytes_freed))

    def state(self, run: PruneRun) -> str:
        quiet = clock.now() - (run.active_at or run.started_at)
        if run.refusal:
            word, why = "refused", run.refusal
        elif run.failures:
            word, why = "failed", f"{run.failures} of its batches failed. The log says why."
        elif run.finished_at:
            word, why = "completed", ""
        elif quiet.total_seconds() < conf().prune_interval_seconds:
            word, why = "running", ""
        else:
            word, why = "incomplete", "It has not finished. The next run takes up what is left."
        return format_html('{}<div class="ah-details">{}</div>', badge(word), why)

    def removed(self, run: Any) -> str:
        """An old run, or one that was killed, has only its totals."""
        totals = [(label, count) for name, label in _TOTALS.items() if (count := getattr(run, name))]
        counts = ((label, number(count)) for label, count in run.parts or totals)
        lines = format_html_join("", "<div>{}: {}</div>", counts)
        if not run.parts:
            return lines or ("—" if run.bytes_freed else "Nothing")
        return format_html('{}<a href="{}">By tenant, and why</a>', lines, links.url(Removal, run=run.id))

    def prepare_rows(self, request: AdminRequest, rows: list[Any]) -> None:
        parts = defaultdict(list)
        sums = Removal.objects.filter(run__in=rows).values_list("run_id", "kind").annotate(Sum("count"))
        for run_id, kind, count in sums.order_by("kind"):
            parts[run_id].append((Removal.Kind(kind).label, count))
        for run in rows:
            run.parts = parts[run.id]

    def changelist_view(self, request: AdminRequest, extra_context: Any = None) -> HttpResponse:
        return super().changelist_view(request, {"status": health.schedule()})

    @action(description="Prune now", permissions=["administer"], variant=PRIMARY)
    def run(self, request: AdminRequest) -> HttpResponseBase:
        def act() -> HttpResponse | str:
            done = pruning.prune(actor=request.operator.actor)
            freed = f"Pruning freed {filesizeformat(done.bytes_freed)}."
            if not (done.refusal or done.failures):
                return freed
            failed = f"{freed} {done.failures} of its batches failed, and the log has the causes."
            messages.error(request, f"Nothing was pruned. {done.refusal}" if done.refusal else failed)
            return redirect(links.url(PruneRun))

        text = (
            "Does what the schedule does: deletes obsolete checkpoints past the grace period, "
            "and sessions and memory past their tenant's retention. Nothing under a legal hold is touched."
        )
        return pages.confirm(request, ThemedForm, act, self, "Prune now", text)
