"""A tenant's webhooks, and the events that are owed to them."""

from django.db import models

from sessions_app import clock
from sessions_app.models.base import UserData
from sessions_app.models.tenants import Tenant


class Webhook(models.Model):
    """An endpoint that gets all of its tenant's events."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="webhooks")
    public_id = models.CharField(max_length=40, unique=True)
    # Both are encrypted with the stored key, since a URL may hold credentials. Removal empties them.
    url = models.BinaryField()
    secret = models.BinaryField()
    created_at = models.DateTimeField(default=clock.now)
    removed_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return self.public_id


class Delivery(UserData):
    """One event for one webhook. It holds ids and no content."""

    class Status(models.TextChoices):
        PENDING = "pending"
        DELIVERED = "delivered"
        FAILED = "failed"
        # Its webhook was removed first.
        CANCELLED = "cancelled"

    # Null for `user.erased`, which outlives its user.
    end_user = models.ForeignKey(  # type: ignore[assignment]
        "sessions_app.EndUser", models.DO_NOTHING, null=True, db_index=False, related_name="+"
    )
    tenant = models.ForeignKey(
        Tenant, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="+"
    )
    webhook = models.ForeignKey(Webhook, models.CASCADE, db_index=False, related_name="+")
    public_id = models.CharField(max_length=40, unique=True)
    event = models.CharField(max_length=32)
    object_id = models.CharField(max_length=255)
    status = models.CharField(max_length=9, choices=Status, default=Status.PENDING)
    created_at = models.DateTimeField(default=clock.now)
    # Set while it is pending. An attempt moves it on before it starts, so that a crash needs no write.
    due_at = models.DateTimeField(null=True)
    attempts = models.PositiveSmallIntegerField(default=0)
    attempted_at = models.DateTimeField(null=True)
    # How the last attempt ended: an HTTP status, or the host's own word for a failure.
    result = models.CharField(max_length=32, blank=True)

    class Meta:
        verbose_name_plural = "deliveries"
        indexes = [
            models.Index(fields=["end_user", "id"], name="delivery_by_user"),
            models.Index(fields=["tenant", "id"], name="delivery_by_tenant"),
            models.Index(fields=["webhook", "id"], name="delivery_by_webhook"),
            models.Index(fields=["object_id"], name="delivery_by_object"),
            models.Index(fields=["created_at"], name="delivery_by_age"),
            models.Index(fields=["id"], condition=models.Q(status="failed"), name="delivery_failed"),
            models.Index(
                fields=["webhook", "due_at"], condition=models.Q(due_at__isnull=False), name="delivery_due"
            ),
        ]

    def __str__(self) -> str:
        return self.public_id
