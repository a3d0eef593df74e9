"""Ratings on the dashboard, and beside their turns."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from agenthost.admin import altered
from agenthost.admin.scope import Scope
from agenthost.governance import answers
from sessions_app.models import Feedback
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


def rates(scope: Scope) -> tuple[Rate, list[tuple[str, str, Rate]]]:
    """In all, and for each version of each agent. Counted from the list's own rows, so that the two agree."""
    with across_users():
        counts = answers.tally(scope.of(answers.ratings()).filter(created_at__gte=scope.since))
    each = [(agent, version, Rate(**count)) for (agent, version), count in counts.items()]
    return Rate(**sum(counts.values(), Counter())), each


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
