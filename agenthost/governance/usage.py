"""Turns, tokens and cost, by user, agent or day.

Agents and days come from the tenant's totals. Users come from their shares of those, and what the shares
lack is one more row, so each grouping adds up to the same.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any, Self

from django.db.models import Case, DateField, Exists, F, OuterRef, QuerySet, Sum, Value, When

from agenthost.governance import prices
from agenthost.governance.days import checked_day
from agenthost.governance.errors import Refused
from sessions_app.conf import conf
from sessions_app.models import DailyUsage, EndUser, Tenant, UserUsage
from sessions_app.models.usage import COUNTS

GROUPINGS = ("user", "agent", "day")
KINDS = NAMED, ANONYMOUS, UNATTRIBUTED = ("named", "anonymous", "unattributed")
FIGURES = (*COUNTS, "cost", "unpriced_tokens")
Row = dict[str, Any]


@dataclass(slots=True)
class Tally:
    turns: int = 0
    failures: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    # In units of prices.COST_PLACES.
    cost: int = 0
    unpriced_tokens: int = 0
    # The turns and tokens that had a price, to tell a cost of 0 from none.
    priced: int = 0

    def add(self, other: "Tally", sign: int = 1) -> Self:
        for name in self.__slots__:
            setattr(self, name, getattr(self, name) + sign * getattr(other, name))
        return self

    def figures(self) -> Row:
        cost = prices.plain(Decimal(f"{self.cost}e-{prices.COST_PLACES}")) if self.priced else None
        return {name: getattr(self, name) for name in FIGURES} | {"cost": cost}


class Report:
    """One tenant's usage from `first` to `last`, both included. Read it inside one `snapshot()`."""

    def __init__(
        self, tenant: Tenant, first: Any = None, last: Any = None, user: EndUser | None = None
    ) -> None:
        self.tenant, self.user = tenant, user
        self.first, self.last = checked_day("from", first) or date.min, checked_day("to", last) or date.max
        if self.first > self.last:
            raise Refused(400, "invalid_value", "'from' must not be later than 'to'.", param="from")
        self._prices = prices.PriceList(tenant)

    def rows(self, by: str) -> Iterator[Row]:
        if by != "user":
            tallies = self._tallies(self._totals(), by)
            yield from ({by: str(key), **tallies[key].figures()} for key in sorted(tallies))
            return
        rest, ids, size = self.total(), list(self.heaviest_users()), conf().batch_size
        for start in range(0, len(ids), size):
            for _, name, tally in self.users(ids[start : start + size]):
                rest.add(tally, -1)
                yield {"user": name or None, "kind": NAMED if name else ANONYMOUS, **tally.figures()}
        if rest != Tally():
            yield {"user": None, "kind": UNATTRIBUTED, **rest.figures()}

    def total(self) -> Tally:
        return self._sum(self._totals())

    def unattributed(self) -> Tally:
        """This reads every share in the range."""
        return self.total().add(self._sum(self._shares()), -1)

    def has_more_shares_than(self, count: int) -> bool:
        return self._shares()[count:].exists()

    def heaviest_users(self) -> QuerySet[Any, int]:
        """The ids of all who used anything, with most tokens first. This reads every share in the range."""
        used = self._shares().values("end_user_id").annotate(all=Sum(F("input_tokens") + F("output_tokens")))
        return used.order_by("-all", "end_user_id").values_list("end_user_id", flat=True)

    def newest_users(self) -> QuerySet[Any, int]:
        """The same ids, in an order of which an index gives one page."""
        users = EndUser.objects.filter(tenant=self.tenant).order_by("-id")
        return users.filter(Exists(self._shares_of(end_user_id=OuterRef("id")))).values_list("id", flat=True)

    def users(self, ids: list[int]) -> list[tuple[int, str, Tally]]:
        """Each one's row id, user id and usage, in the same order."""
        names = dict(EndUser.objects.filter(id__in=ids).values_list("id", "user_id"))
        tallies = self._tallies(self._shares_of(end_user_id__in=ids), "end_user_id")
        return [(one, names[one], tallies[one]) for one in ids]

    def _totals(self) -> QuerySet[Any]:
        if self.user:
            return self._shares()
        rows = DailyUsage.objects.filter(tenant=self.tenant, day__range=(self.first, self.last))
        return rows.exclude(**dict.fromkeys(COUNTS, 0))  # Such a row counts only denials.

    def _shares(self) -> QuerySet[UserUsage]:
        return self._shares_of(end_user=self.user) if self.user else self._shares_of(tenant=self.tenant)

    def _shares_of(self, **whose: Any) -> QuerySet[UserUsage]:
        # By user or by tenant, and never both: SQLite has no statistics, and might walk the whole tenant.
        return UserUsage.objects.filter(**whose, day__range=(self.first, self.last))

    def _sum(self, rows: QuerySet[Any]) -> Tally:
        total = Tally()
        for tally in self._tallies(rows, "agent").values():
            total.add(tally)
        return total

    def _tallies(self, rows: QuerySet[Any], by: str) -> dict[Any, Tally]:
        """The database adds up the days that have the same prices, and whole numbers do the rest."""
        changes = [day for day in self._prices.changes() if self.first < day <= self.last]
        since = Case(
            *(When(day__gte=day, then=Value(day)) for day in reversed(changes)),
            default=Value(self.first),
            output_field=DateField(),
        )
        sums = {f"all_{name}": Sum(name) for name in COUNTS}
        groups = rows.values("agent", key=F(by), since=since).annotate(**sums)
        found: Iterable[tuple[Any, ...]] = groups.values_list("key", "agent", "since", *sums)
        tallies: dict[Any, Tally] = {}
        for key, agent, day, turns, failures, input, output in found:
            tally = tallies.get(key) or tallies.setdefault(key, Tally())
            tally.turns += turns
            tally.failures += failures
            tally.input_tokens += input
            tally.output_tokens += output
            if (cost := self._prices.cost(agent, day, input, output)) is None:
                tally.unpriced_tokens += input + output
            else:
                tally.cost += cost
                tally.priced += turns + input + output
        return tallies
