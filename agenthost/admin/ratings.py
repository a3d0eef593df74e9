"""Ratings on the dashboard, and beside their turns."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from agenthost.admin import altered
from agenthost.admin.access import Operator
from agenthost.admin.paging import CappedPaginator
from agenthost.governance import answers
from sessions_app.models import Feedback, Tenant
from sessions_app.scopes import Owner, across_users
from sessions_app.stores import feedback


@dataclass(frozen=True)
class Rate:
    up: int = 0
    down: int = 0

    @property
    def total(self) -> int:
        return self.up + self.down

    @property
    def percent_down(self) -> str:
        if not self.total:
            return "—"
        share = 100 * self.down / self.total
        # Rounding must not turn "few" into "none", or "most" into "all".
        return f"{min(max(share, 0.1), 99.9) if self.up and self.down else share:.1f}%".replace(".0%", "%")


class Shown(NamedTuple):
    rating: str
    has_comment: bool
    # Empty until the content is revealed.
    comment: str
    created_at: datetime
    deleted_at: datetime | None


def figures(operator: Operator, tenant: Tenant | None, days: int) -> dict[str, Any]:
    """Counted from the rows of the lists that the dashboard links to, so that the two always agree."""
    with across_users():
        rated, failed = (
            answers.narrowed(rows.filter(tenant=tenant) if tenant else operator.within(rows), days=days)
            for rows in (answers.ratings(), answers.with_failed_tool())
        )
        counts = answers.tally(rated)
        return {
            "rate": Rate(**sum(counts.values(), Counter())),
            "rates": [(agent, version, Rate(**count)) for (agent, version), count in counts.items()],
            "tool_failures": CappedPaginator(failed).total,
        }


def by_turn(owner: Owner, turn_ids: list[int], *, revealed: bool) -> dict[int, list[Shown]]:
    """Oldest first, with those that a hold keeps. Needs `across_users()`."""
    found = defaultdict(list)
    for row in Feedback.objects.filter(turn_id__in=turn_ids).order_by("id"):
        comment = altered.NOTE
        with altered.tolerating(owner):
            comment = feedback.comment(owner, row) if revealed else ""
        found[row.turn_id].append(
            Shown(row.rating, bool(row.comment), comment, row.created_at, row.deleted_at)
        )
    return found
