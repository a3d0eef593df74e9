"""The record of an erasure, which is both the work that is owed and its receipt."""

from typing import Any

from django.db import models
from django.db.models import Q

from sessions_app import clock


class Erasure(models.Model):
    """It holds no user data and has no foreign keys, since it outlives what it names."""

    class Scope(models.TextChoices):
        USER = "user"
        SESSION = "session"
        TENANT = "tenant"

    public_id = models.CharField(max_length=40, unique=True)
    scope = models.CharField(max_length=7, choices=Scope)
    tenant = models.CharField(max_length=128)
    # The ids of an EndUser row and a Session row.
    subject = models.BigIntegerField(null=True)
    session = models.BigIntegerField(null=True)
    actor = models.CharField(max_length=200)
    audit_entry = models.PositiveBigIntegerField()
    # Rows so far, by kind.
    deleted = models.JSONField(default=dict)
    # Whether the user or tenant was suspended, which the erasure does not lift.
    kept_suspension = models.BooleanField(default=False)
    requested_at = models.DateTimeField(default=clock.now)
    # When the last row was deleted. On SQLite, it is finished only once the file has been rewritten.
    destroyed_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [
            models.Index(fields=["subject"], condition=Q(finished_at__isnull=True), name="erasure_unfinished")
        ]

    def __str__(self) -> str:
        return self.public_id

    def receipt(self) -> dict[str, Any]:
        return {
            "id": self.public_id,
            "object": "erasure",
            "status": "completed" if self.finished_at else "pending",
            "scope": self.scope,
            "tenant": self.tenant,
            "subject": self.subject,
            "session": self.session,
            "actor": self.actor,
            "audit_entry": self.audit_entry,
            "deleted": self.deleted,
            "kept_suspension": self.kept_suspension,
            "requested_at": self.requested_at,
            "finished_at": self.finished_at,
        }
