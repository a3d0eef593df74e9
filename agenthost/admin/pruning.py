"""Runs of pruning, and whether their schedule is alive."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.contrib import messages
from django.db.models import Q
from django.http import HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import redirect
from django.template.defaultfilters import filesizeformat

from agenthost.admin import links, pages
from agenthost.admin.access import AdminRequest, Role
from agenthost.admin.base import ScopedAdmin
from agenthost.admin.columns import badge, column, moment, number
from agenthost.admin.filters import choice_filter
from agenthost.admin.theme import PRIMARY, ThemedForm, action
from agenthost.governance import pruning
from checkpoints_app.models import PruneRun
from sessions_app import clock
from sessions_app.conf import conf

_STARTERS = {"schedule": ("The schedule", Q(scheduled=True)), "operator": ("An operator", Q(scheduled=False))}


@dataclass(frozen=True)
class Schedule:
    interval: float
    last_run: datetime | None
    refusal: str
    now: datetime

    @property
    def alive(self) -> bool:
        """One missed run is allowed, since a restart starts the interval again."""
        patience = timedelta(seconds=2 * self.interval + 60)
        return self.last_run is not None and self.now - self.last_run < patience


def schedule() -> Schedule:
    now = clock.now()
    last = PruneRun.objects.filter(scheduled=True, started_at__lte=now).order_by("-started_at").first()
    last_run, refusal = (last.finished_at or last.started_at, last.refusal) if last else (None, "")
    return Schedule(conf().prune_interval_seconds, last_run, refusal, now)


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
    list_before_template = "agenthost/admin/parts/schedule.html"
    list_display = ["started", "by", "state", "deleted_count", "session_count", "memory_count", "byte_count"]
    list_filter = [choice_filter("by", "By", _STARTERS)]
    ordering, sortable_by = ["-started_at"], ["started"]
    actions_list = ["run"]

    started = column("Started", lambda row: moment(row.started_at), "started_at")
    by = column("By", lambda row: "The schedule" if row.scheduled else "An operator")
    deleted_count = column("Checkpoints deleted", lambda row: number(row.checkpoints_deleted))
    session_count = column("Sessions expired", lambda row: number(row.sessions_expired))
    memory_count = column("Memories expired", lambda row: number(row.memories_expired))
    byte_count = column("Freed", lambda row: filesizeformat(row.bytes_freed))

    def state(self, run: PruneRun) -> str:
        is_whole = run.finished_at and not run.failures
        return badge("refused" if run.refusal else "completed" if is_whole else "incomplete", run.refusal)

    def changelist_view(self, request: AdminRequest, extra_context: Any = None) -> HttpResponse:
        return super().changelist_view(request, {"schedule": schedule()})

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
