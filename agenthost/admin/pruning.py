"""Runs of pruning, and whether their schedule is alive."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from django.contrib import messages
from django.http import HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import redirect
from django.template.defaultfilters import filesizeformat

from agenthost.admin import pages
from agenthost.admin.access import Role, Visit
from agenthost.admin.theme import ThemedForm
from agenthost.governance import pruning
from checkpoints_app.models import PruneRun
from sessions_app import clock
from sessions_app.conf import conf


@dataclass(frozen=True)
class Schedule:
    interval: float
    last_run: datetime | None
    refusal: str
    now: datetime

    @property
    def alive(self) -> bool:
        """One missed run is forgiven, since a restart starts the interval again."""
        patience = timedelta(seconds=2 * self.interval + 60)
        return self.last_run is not None and self.now - self.last_run < patience


def schedule() -> Schedule:
    now = clock.now()
    last = PruneRun.objects.filter(scheduled=True, started_at__lte=now).order_by("-started_at").first()
    last_run, refusal = (last.finished_at or last.started_at, last.refusal) if last else (None, "")
    return Schedule(conf().prune_interval_seconds, last_run, refusal, now)


def browse(request: Visit) -> HttpResponse:
    request.operator.require(Role.VIEWER)
    page = pages.page_of(request, PruneRun.objects.order_by("-started_at"))
    may_act = request.operator.may(Role.ADMINISTRATOR)
    return pages.render(request, "pruning", "Pruning", page=page, schedule=schedule(), may_act=may_act)


def run(request: Visit) -> HttpResponseBase:
    request.operator.require(Role.ADMINISTRATOR)

    def act() -> HttpResponse:
        done = pruning.prune(actor=request.operator.actor)
        if done.refusal:
            messages.error(request, f"Nothing was pruned. {done.refusal}")
        else:
            messages.success(request, f"Pruning freed {filesizeformat(done.bytes_freed)}.")
        return redirect(pages.url("pruning"))

    return pages.ask(
        request,
        ThemedForm,
        act,
        title="Prune now",
        trail=[("Pruning", pages.url("pruning"))],
        explanation="Does what the schedule does: deletes obsolete checkpoints past the grace period, "
        "and sessions and memory past their tenant's retention. Nothing under a legal hold is touched.",
        button="Prune now",
    )
