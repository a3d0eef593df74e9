"""Gauges of what waits: for a reviewer, for a worker to act on a decision, or for a webhook's receiver."""

from datetime import timedelta
from typing import Any

from django.db.models import Count, Min, QuerySet
from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from sessions_app import clock
from sessions_app.models import Approval, Delivery
from sessions_app.scopes import across_users


def gauges() -> list[Metric]:
    """Each query has a partial index, which holds only what is waiting or has failed."""
    with across_users():
        # A user's own approval may be left open for good, and that is no operator's concern.
        asked = Approval.objects.filter(needs_reviewer=True, decided_at=None)
        decided = Approval.objects.filter(unused=True, due_at__isnull=False)
        owed = Delivery.objects.filter(due_at__isnull=False)
        yesterday = clock.now() - timedelta(days=1)
        failed = Delivery.objects.filter(status=Delivery.Status.FAILED, attempted_at__gt=yesterday).count()
        return [
            *_count_and_age("reviews", "Approvals that wait for a reviewer", asked, "created_at"),
            *_count_and_age(
                "decisions", "Reviewers' decisions that no turn has taken", decided, "decided_at"
            ),
            *_count_and_age("deliveries", "Events that a webhook has not accepted yet", owed, "created_at"),
            GaugeMetricFamily("agenthost_failed_deliveries", "Events given up in the last 24 hours.", failed),
        ]


def _count_and_age(name: str, about: str, rows: QuerySet[Any], column: str) -> list[Metric]:
    found = rows.aggregate(count=Count("id"), since=Min(column))
    age = max((clock.now() - found["since"]).total_seconds(), 0) if found["since"] else 0
    return [
        GaugeMetricFamily(f"agenthost_waiting_{name}", f"{about}.", found["count"]),
        GaugeMetricFamily(f"agenthost_waiting_{name}_age_seconds", f"{about}: the oldest's age.", age),
    ]
