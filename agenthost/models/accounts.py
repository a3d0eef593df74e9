"""The note that a project's account was deleted, which outlasts a crash before the erasure of its data."""

from django.db import models
from django.utils import timezone


class DeletedAccount(models.Model):
    """It is in the database of the project's accounts, since it has to commit with the deletion."""

    # Emptied once the erasure is on record. The digest then still finds what a late turn has stored.
    user_id = models.CharField(max_length=256, blank=True)
    digest = models.CharField(max_length=64, db_index=True)
    # Not by `clock`, which asks agenthost's database. An account can be deleted while that is down.
    deleted_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"Deleted account no. {self.pk}"
