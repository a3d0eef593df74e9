"""What /metrics shows: this instance's counters, and gauges that the database holds for all instances."""

import math
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from django.db.models import Count, Min, Sum
from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from agenthost.health import backlog, workers
from agenthost.runtime import telemetry, threads
from agenthost.runtime.supervisor import supervisor
from checkpoints_app.models import PruneRun
from sessions_app import clock, db
from sessions_app.models import Turn
from sessions_app.scopes import across_users

DIRECTORY = "PROMETHEUS_MULTIPROC_DIR"


async def render() -> bytes:
    counted = b""
    with telemetry.harmless():
        counted = await threads.for_host(generate_latest, process_registry())
    stored: list[Metric] = []
    with suppress(db.DatabaseUnavailable):
        stored = [*await db.read(_from_database), *await _of_ledger()]
    is_up = GaugeMetricFamily("agenthost_database_up", "0 while the database does not answer.", bool(stored))
    return counted + generate_latest(_Fixed([is_up, *stored]))


def process_registry() -> CollectorRegistry:
    """The counters of every process that shares this one's directory, or else its own."""
    if DIRECTORY not in os.environ:
        return telemetry.REGISTRY
    shared = CollectorRegistry()
    MultiProcessCollector(shared)
    return shared


@dataclass(frozen=True)
class _Fixed(Collector):
    metrics: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.metrics


async def _of_ledger() -> list[Metric]:
    state = await supervisor().gate.latest()
    return [
        GaugeMetricFamily("agenthost_ledger_lag_entries", "Audit entries that the ledger lacks.", state.lag),
        GaugeMetricFamily("agenthost_ledger_down", "1 while the ledger does not answer.", state.is_down),
    ]


def _from_database() -> list[Metric]:
    with across_users():
        unfinished = Turn.objects.filter(lease_expires_at__isnull=False)
        queued = unfinished.filter(status=Turn.Status.QUEUED).aggregate(
            count=Count("id"), since=Min("created_at")
        )
        running = unfinished.filter(status=Turn.Status.IN_PROGRESS).count()
    age = max((clock.now() - queued["since"]).total_seconds(), 0) if queued["since"] else 0
    totals = ("checkpoints_deleted", "sessions_expired", "memories_expired", "bytes_freed")
    freed = PruneRun.objects.aggregate(*(Sum(total) for total in totals))
    last = (
        PruneRun.objects.filter(finished_at__lte=clock.now(), refusal="", failures=0)
        .order_by("-started_at")
        .first()
    )
    working = workers.survey()
    silent = math.inf if working.silent_seconds is None else working.silent_seconds
    return [
        GaugeMetricFamily("agenthost_workers", "Workers with a recent heartbeat.", working.alive),
        GaugeMetricFamily(
            "agenthost_worker_heartbeat_age_seconds", "The age of the newest heartbeat.", silent
        ),
        GaugeMetricFamily("agenthost_running_turns", "Turns running on any instance.", running),
        GaugeMetricFamily(
            "agenthost_queued_turns", "Background turns that wait for a worker.", queued["count"]
        ),
        GaugeMetricFamily("agenthost_queue_age_seconds", "The age of the oldest queued turn.", age),
        GaugeMetricFamily(
            "agenthost_prune_last_success_timestamp_seconds",
            "When pruning last finished, or 0.",
            last.finished_at.timestamp() if last and last.finished_at else 0,
        ),
        *(
            CounterMetricFamily(f"agenthost_prune_{total}", "Over all runs.", freed[f"{total}__sum"] or 0)
            for total in totals
        ),
        *backlog.gauges(),
    ]
