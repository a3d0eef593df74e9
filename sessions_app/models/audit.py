"""The audit log, and the stored keys."""

from typing import Any, NoReturn

from django.db import models

from sessions_app import clock


class SealKey(models.Model):
    """A random key, encrypted with the secret, so that rotating the secret only rewraps it."""

    wrapped = models.BinaryField()
    # Under its old name, 1.0.0 would start on this database.
    created_at = models.DateTimeField(db_column="made_at", default=clock.now)


class AppendOnly(RuntimeError):
    """Code tried to change or delete an audit entry."""

    def __init__(self) -> None:
        super().__init__("The audit log is append-only. Add to it with sessions_app.audit.record().")


class AuditQuerySet(models.QuerySet["AuditEntry"]):
    def update(self, **values: Any) -> NoReturn:
        raise AppendOnly

    def delete(self) -> NoReturn:
        raise AppendOnly


class AuditEntry(models.Model):
    """One link of the chain. It has no foreign keys, so that it outlives whatever it tells of."""

    # Numbered without gaps, so that a missing entry shows. Only an `audit.gap` entry may skip numbers.
    id = models.PositiveBigIntegerField("number", primary_key=True)
    at = models.DateTimeField()
    action = models.CharField(max_length=40)
    actor = models.CharField(max_length=200)
    tenant = models.CharField(max_length=128, blank=True)
    # The id of an EndUser row, which means nothing once that row is erased.
    subject = models.BigIntegerField(null=True)
    # Taken from the details, for an index. The chain covers those and not this.
    agent = models.CharField(max_length=64, blank=True)
    details = models.JSONField(default=dict)
    # Free text may name a person. Erasure empties it and its salt, and the chain holds only the digest.
    reason = models.BinaryField(default=b"")
    reason_salt = models.BinaryField(default=b"")
    reason_digest = models.CharField(max_length=64, blank=True)
    mac = models.CharField(max_length=72)

    objects = AuditQuerySet.as_manager()

    class Meta:
        verbose_name_plural = "audit log"
        indexes = [
            models.Index(fields=["tenant", "id"], name="audit_by_tenant"),
            models.Index(fields=["subject", "id"], name="audit_by_subject"),
            models.Index(fields=["action", "at"], name="audit_by_action"),
            models.Index(fields=["tenant", "action", "at"], name="audit_by_tenant_action"),
            models.Index(fields=["at"], name="audit_by_time"),
            models.Index(fields=["tenant", "at"], name="audit_by_tenant_time"),
            models.Index(fields=["actor", "at"], name="audit_by_actor"),
            models.Index(fields=["agent", "at"], name="audit_by_agent"),
        ]

    def __str__(self) -> str:
        return f"#{self.id} {self.action}"

    def save(self, **options: Any) -> NoReturn:
        raise AppendOnly

    def delete(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise AppendOnly
