"""What each user has used, and what it costs. A tenant's totals are in DailyUsage."""

from django.db import models

from sessions_app.models.base import UserData
from sessions_app.models.tenants import Tenant

# The counts that UserUsage and DailyUsage share.
COUNTS = ("turns", "failures", "input_tokens", "output_tokens")


class UserUsage(UserData):
    """One user's share of DailyUsage, written with it. It outlasts their sessions."""

    tenant = models.ForeignKey(
        Tenant, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="+"
    )
    day = models.DateField()
    agent = models.CharField(max_length=64)
    turns = models.PositiveBigIntegerField(default=0)
    failures = models.PositiveBigIntegerField(default=0)
    input_tokens = models.PositiveBigIntegerField(default=0)
    output_tokens = models.PositiveBigIntegerField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["end_user", "day", "agent"], name="user_usage_once")]
        indexes = [models.Index(fields=["tenant", "day"], name="user_usage_by_day")]


class Price(models.Model):
    """What a million of an agent's tokens cost, from one UTC day until the agent's next price."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, db_index=False, related_name="+")
    agent = models.CharField(max_length=64)
    since = models.DateField()
    # SQLite keeps 15 digits exactly.
    input = models.DecimalField(max_digits=15, decimal_places=6)
    output = models.DecimalField(max_digits=15, decimal_places=6)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tenant", "agent", "since"], name="price_once")]

    def __str__(self) -> str:
        return f"{self.agent} from {self.since}"
