"""Moves an agent's usage and prices to its new name."""

from collections.abc import Iterator
from datetime import date

from django.db.models import Exists, F, Min, OuterRef, Subquery

from sessions_app.models import DailyUsage, Price, UserUsage
from sessions_app.models.usage import COUNTS
from sessions_app.scopes import across_users, atomic
from sessions_app.sql import turn_path


def move(tenant_id: int, old: str, new: str) -> Iterator[None]:
    """Yields after each transaction. A day's totals and shares move together, so reports always agree."""
    prices = Price.objects.filter(tenant_id=tenant_id)
    with atomic():
        # Where both names have a price, the new one's own holds.
        first = prices.filter(agent=new).aggregate(day=Min("since", default=date.max))["day"]
        earlier = prices.filter(agent=old, since__lt=first).values("tenant_id", "since", "input", "output")
        Price.objects.bulk_create([Price(agent=new, **one) for one in earlier], ignore_conflicts=True)
    used = DailyUsage.objects.filter(tenant_id=tenant_id, agent=old)
    for day in list(used.order_by("day").values_list("day", flat=True).distinct()):
        with across_users(write=True):
            _move_day(tenant_id, day, old, new)
        yield
    prices.filter(agent=old).delete()


def _move_day(tenant_id: int, day: date, old: str, new: str) -> None:
    # The totals come first: a turn that is ending then waits, and cannot add a share in between.
    totals = DailyUsage.objects.filter(tenant_id=tenant_id, day=day, agent=old)
    for row in totals.select_for_update().order_by("shard"):
        counts = {name: getattr(row, name) for name in (*COUNTS, "denials")}
        turn_path.add_usage(tenant_id, day, new, row.shard, None, **counts)
        row.delete()
    shares = UserUsage.objects.filter(tenant_id=tenant_id, day=day)
    twin = UserUsage.objects.filter(end_user_id=OuterRef("end_user_id"), day=day)
    sums = {name: F(name) + Subquery(twin.filter(agent=old).values(name)) for name in COUNTS}
    shares.filter(Exists(twin.filter(agent=old)), agent=new).update(**sums)
    shares.filter(Exists(twin.filter(agent=new)), agent=old).delete()
    shares.filter(agent=old).update(agent=new)
