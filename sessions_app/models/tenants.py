"""Tenants, their keys, their end users, and what they have used."""

import re
from typing import ClassVar

from django.core.validators import MinValueValidator, RegexValidator
from django.db import models

from sessions_app import clock
from sessions_app.models.base import GuardedManager, new_uid
from sessions_app.scopes import Owner

DEFAULT_TENANT = "default"
TENANT_NAME = re.compile(r"^[A-Za-z0-9][A-Za-z0-9._-]{0,127}\Z")


def _limit(help_text: str) -> "models.PositiveBigIntegerField[int | None, int | None]":
    return models.PositiveBigIntegerField(
        null=True, blank=True, validators=[MinValueValidator(1)], help_text=help_text
    )


class Metered(models.Model):
    """A count of turns in the current minute. It is kept only while a limit applies."""

    minute_started_at = models.DateTimeField(null=True, editable=False)
    minute_turns = models.PositiveIntegerField(default=0, editable=False)

    class Meta:
        abstract = True


class Tenant(Metered):
    """An application or organisation, with its policy. An empty limit means none."""

    class Unstored(models.TextChoices):
        HONOUR = "honour", "Honour: store none of its content"
        KEEP = "keep", "Keep: store it as any other"
        REFUSE = "refuse", "Refuse the request"

    # Users' keys are bound to the name, so it never changes.
    name = models.CharField(
        max_length=128,
        unique=True,
        validators=[RegexValidator(TENANT_NAME, "Use letters, digits, dots, dashes and underscores.")],
    )
    created_at = models.DateTimeField(default=clock.now, editable=False)
    suspended = models.BooleanField(default=False, help_text="Refuse all of this tenant's requests.")
    suspended_agents = models.JSONField(default=list, blank=True, help_text="Agents that take no new turns.")
    # Null for all.
    agents = models.JSONField(null=True, blank=True, help_text="The only agents that it may use.")
    # What its agents used to be called. See sessions_app/stores/renames.py.
    renames = models.JSONField(null=True, editable=False)
    erasing = models.BooleanField(default=False, editable=False)
    unstored = models.CharField(
        "unstored turns",
        max_length=6,
        choices=Unstored,
        default=Unstored.HONOUR.value,
        help_text="What a request with store: false gets.",
    )
    retention_days = _limit("Delete sessions and memory once they have been idle for this many days.")
    step_days = models.PositiveBigIntegerField(
        null=True,
        blank=True,
        default=30,
        help_text="Delete a turn's steps after this many days. With 0, none are recorded.",
    )
    resumable_turns = _limit("Only this many of a session's newest turns can be continued.")
    approval_seconds = _limit("An approval can no longer be approved once it has waited this many seconds.")
    turns_per_minute = _limit("For the whole tenant.")
    concurrent_turns = _limit("For the whole tenant, queued turns included.")
    tokens_per_day = _limit("For the whole tenant, by UTC day.")
    user_turns_per_minute = _limit("For each end user.")
    user_concurrent_turns = _limit("For each end user, queued turns included.")
    user_tokens_per_day = _limit("For each end user, by UTC day.")

    def __str__(self) -> str:
        return self.name

    def allows(self, agent: str) -> bool:
        return self.agents is None or agent in self.agents


class ApiKey(models.Model):
    """A bearer key, of which only the digest is kept."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="keys")
    prefix = models.CharField(max_length=16, unique=True, editable=False)
    digest = models.CharField(max_length=64, unique=True, editable=False)
    operator = models.BooleanField(default=False, help_text="For /ops/v1/ instead of the Responses API.")
    label = models.CharField(max_length=200, blank=True)
    created_at = models.DateTimeField(default=clock.now, editable=False)
    revoked_at = models.DateTimeField(null=True, editable=False)
    expires_at = models.DateTimeField(null=True, editable=False)
    # Written only every few minutes.
    last_used_at = models.DateTimeField(null=True, editable=False)

    class Meta:
        verbose_name = "API key"

    def __str__(self) -> str:
        return f"{self.prefix}…"

    @property
    def state(self) -> str:
        if self.revoked_at:
            return "revoked"
        return "expired" if self.expires_at and self.expires_at <= clock.now() else "active"


class EndUserManager(GuardedManager["EndUser"]):
    def of(self, owner: Owner) -> models.QuerySet["EndUser"]:
        return self._scoped(id=owner.id)

    def named(self, tenant: str, user_id: str) -> models.QuerySet["EndUser"]:
        return self._scoped(tenant__name=tenant, user_id=user_id)


class EndUser(Metered):
    """A person inside a tenant. The anonymous user has a row too, whose `user_id` is empty."""

    tenant = models.ForeignKey(Tenant, models.PROTECT, db_index=False, related_name="+")
    user_id = models.CharField(max_length=256, blank=True)
    # How the ledger names them. Someone who returns after an erasure gets a new one.
    uid = models.CharField(max_length=32, default=new_uid, editable=False)
    # The key to all of their content, wrapped by the stored key.
    data_key = models.BinaryField(default=b"")
    created_at = models.DateTimeField(default=clock.now)
    suspended = models.BooleanField(default=False)
    held_since = models.DateTimeField(null=True, blank=True)
    erasing = models.BooleanField(default=False)
    # When one of their sessions, responses or items was last deleted.
    last_deletion_at = models.DateTimeField(null=True, editable=False)
    # The last activity in the sessions that they have deleted, which retention counts for their memory.
    deleted_active_at = models.DateTimeField(null=True, editable=False)
    # When one of their turns last failed or was cancelled. Most turns then need no search for a retry.
    last_failure_at = models.DateTimeField(null=True, editable=False)
    # Where their latest pages of conversations ended. See agenthost/resources/listing.py.
    page_ends = models.JSONField(null=True, editable=False)

    # The project's name for them, which the admin looks up for one page. See agenthost/admin/names.py.
    account_name: str | None = None

    objects: ClassVar[EndUserManager] = EndUserManager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["user_id", "tenant"], name="end_user_once_per_tenant")]
        indexes = [
            models.Index(fields=["tenant", "id"], name="end_user_by_tenant"),
            models.Index(fields=["id"], condition=models.Q(held_since__isnull=False), name="end_user_held"),
            models.Index(fields=["id"], condition=models.Q(suspended=True), name="end_user_suspended"),
        ]

    def __str__(self) -> str:
        return self.account_name or self.user_id or "(anonymous)"

    def as_owner(self) -> Owner:
        return Owner(
            id=self.id,
            tenant_id=self.tenant_id,
            tenant=self.tenant.name,
            user_id=self.user_id,
            data_key=bytes(self.data_key),
        )


class DailyUsage(models.Model):
    """Totals of ended turns, for limits and charts. Sum over `shard`, which only spreads row locks."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, db_index=False, related_name="+")
    day = models.DateField()
    agent = models.CharField(max_length=64)
    shard = models.PositiveSmallIntegerField()
    turns = models.PositiveBigIntegerField(default=0)
    failures = models.PositiveBigIntegerField(default=0)
    denials = models.PositiveBigIntegerField(default=0)
    input_tokens = models.PositiveBigIntegerField(default=0)
    output_tokens = models.PositiveBigIntegerField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tenant", "day", "agent", "shard"], name="usage_once")]
