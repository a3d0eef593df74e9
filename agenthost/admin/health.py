"""Whether the host is well, as the dashboard says it. Green must mean that nothing needs an operator."""

from asyncio import run_coroutine_threadsafe
from contextvars import Context
from dataclasses import dataclass
from datetime import timedelta

from asgiref.sync import async_to_sync
from django.core.handlers.asgi import ASGIRequest
from django.db.models import Count, Min, Q
from django.template.defaultfilters import floatformat, pluralize
from django.utils.timesince import timesince

from agenthost.admin import links
from agenthost.admin.access import AdminRequest
from agenthost.admin.columns import moment_text, tone
from agenthost.admin.scope import Scope
from agenthost.health import readiness, workers
from agenthost.runtime import turn_loop
from checkpoints_app.models import PruneRun
from sessions_app import clock
from sessions_app.conf import conf
from sessions_app.models import Approval, Delivery, Turn
from sessions_app.scopes import across_users

# Work that is due is taken within a second or so. After this long, something holds it up.
PATIENCE = timedelta(minutes=1)


@dataclass(frozen=True)
class Status:
    name: str
    # The word on its badge.
    state: str
    lines: list[str]
    # The list that has the details.
    href: str = ""

    @property
    def is_well(self) -> bool:
        return tone(self.state) == "success"


def statuses(request: AdminRequest, scope: Scope) -> list[Status]:
    """Those that are not well come first."""
    checks = [_of_check(check, request.operator.sees_all) for check in _run_checks(request)]
    runs = links.url(PruneRun) if request.operator.sees_all else ""
    with across_users():
        found = [queue(scope), schedule(runs), webhooks(scope)]
    return sorted([*checks, *found], key=lambda status: status.is_well)


def queue(scope: Scope) -> Status:
    queued = scope.of(Turn.objects.filter(lease_expires_at__isnull=False, status=Turn.Status.QUEUED))
    decided = scope.of(Approval.objects.filter(unused=True, due_at__isnull=False))
    waiting = {
        "background turn": queued.aggregate(count=Count("id"), since=Min("created_at")),
        "reviewer's decision": decided.aggregate(count=Count("id"), since=Min("decided_at")),
    }
    waiting = {name: found for name, found in waiting.items() if found["count"]}
    if not waiting:
        return Status("Queue", "empty", [])
    lines = [f"{_counted(found['count'], name)} waiting for a worker." for name, found in waiting.items()]
    since = min(found["since"] for found in waiting.values())
    is_late = clock.now() - since > PATIENCE
    if is_late:
        lines.append(f"The oldest has waited for {timesince(since, clock.now())}.")
    state = "stalled" if is_late or not workers.survey().alive else "moving"
    return Status("Queue", state, lines, scope.link(links.named("unfinished_turns"), state="queued"))


def schedule(href: str = "") -> Status:
    now, interval = clock.now(), conf().prune_interval_seconds
    runs = PruneRun.objects.filter(started_at__lte=now).order_by("-started_at")
    newest = list(runs.filter(scheduled=True)[:2])
    lines = [f"Due every {floatformat(interval, '-1u')} seconds."]
    advice = "It needs “agenthost serve” with its worker, or “agenthost worker --beat”."
    if not newest:
        return Status("Pruning schedule", "not yet run", [*lines, advice], href)
    last, *earlier = newest
    seen = last.finished_at or last.active_at or last.started_at
    lines.insert(0, f"Last ran on {moment_text(seen)}.")
    # A run that is under way, or an operator's that has gone well since, may tell more than the last.
    ended = runs.filter(Q(finished_at__isnull=False) | Q(failures__gt=0)).first()
    problems = [("refused", last.refusal)] if last.refusal else []
    if ended and ended.failures:
        problems.append(("failing", f"{ended.failures} of the last run's batches failed. The log says why."))
    if not last.finished_at and any(not run.finished_at and run.batches_left for run in earlier):
        problems.append(("failing", "The run before this one never finished."))
    # One missed run is allowed, since a restart starts the interval again.
    if now - seen > timedelta(seconds=2 * interval + 60) or not workers.survey().alive:
        problems.append(("stopped", advice))
    state = problems[0][0] if problems else "alive"
    return Status("Pruning schedule", state, [*lines, *(line for _, line in problems)], href)


def webhooks(scope: Scope) -> Status:
    rows = scope.of(Delivery.objects.all())
    # A webhook that was removed is owed nothing.
    failed = rows.filter(status=Delivery.Status.FAILED, webhook__removed_at=None).count()
    # A first attempt that is under way has no result yet.
    is_late = Q(due_at__lt=clock.now() - PATIENCE) | Q(attempts__gt=0) & ~Q(result="")
    late = rows.filter(is_late, due_at__isnull=False).count()
    lines = [f"{_counted(failed, 'event')} given up. Resend from Deliveries."] * bool(failed)
    lines += [f"{_counted(late, 'event')} overdue, or to be tried again."] * bool(late)
    href = scope.link(links.url(Delivery), state="failed" if failed else "pending")
    return Status("Webhooks", "failing", lines, href) if lines else Status("Webhooks", "up to date", [])


def _of_check(check: readiness.Check, sees_all: bool) -> Status:
    state = "failing" if check.problems else "warning" if check.warns else "ready"
    # The details may name other tenants' agents. That no worker runs is every operator's concern.
    is_shown = sees_all or (check.name == "workers" and check.warns)
    lines = [*check.problems, *check.notes] if is_shown else []
    return Status(check.name.replace("-", " ").capitalize(), state, lines)


def _run_checks(request: AdminRequest) -> list[readiness.Check]:
    """They open the agents, which must not bind to the passing event loop of a WSGI request."""
    if isinstance(request, ASGIRequest):
        return async_to_sync(readiness.run_checks)()
    return Context().run(run_coroutine_threadsafe, readiness.run_checks(), turn_loop.current()).result()


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{pluralize(count)}"
