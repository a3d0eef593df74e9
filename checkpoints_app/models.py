from django.db import models
from django.utils import timezone

from sessions_app.models import Session, Turn, UserData


class Checkpoint(UserData):
    """Saved workflow state. `parent` and `bases` name other checkpoints of the session by position."""

    # The turn's cascade removes it, so the session's need not look.
    session = models.ForeignKey(Session, models.DO_NOTHING, db_index=False, related_name="checkpoints")
    turn = models.ForeignKey(Turn, models.CASCADE, related_name="checkpoints")
    # Its place in the session's commit order, from 1.
    position = models.PositiveBigIntegerField()
    parent = models.PositiveBigIntegerField(null=True)
    # Saves since the last one that was stored whole. It decides the next one's base.
    version = models.PositiveBigIntegerField()
    # What must be decoded first, oldest first.
    bases = models.JSONField(default=list)
    codec = models.CharField(max_length=64)
    label = models.CharField(max_length=100, blank=True)
    size = models.PositiveBigIntegerField()
    stored_size = models.PositiveBigIntegerField()
    created_at = models.DateTimeField(default=timezone.now)
    # Last, so that SQLite can read the other columns without paging through it.
    payload = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["session", "position"], name="checkpoint_order")]
        indexes = [models.Index(fields=["end_user"], name="checkpoint_by_user")]

    def __str__(self) -> str:
        return f"Checkpoint {self.position}"


class PruneRun(models.Model):
    """One run of pruning and what it freed. One that was killed has no `finished_at`."""

    started_at = models.DateTimeField(default=timezone.now, db_index=True)
    finished_at = models.DateTimeField(null=True)
    scheduled = models.BooleanField()
    checkpoints_deleted = models.PositiveBigIntegerField(default=0)
    sessions_expired = models.PositiveBigIntegerField(default=0)
    bytes_freed = models.PositiveBigIntegerField(default=0)

    def __str__(self) -> str:
        return f"Prune run {self.id}"
