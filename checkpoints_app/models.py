from collections import Counter, defaultdict
from functools import cached_property

from django.db import models

from sessions_app import clock
from sessions_app.models import EncryptedField, Session, Tenant, Turn, UserData
from sessions_app.scopes import atomic

# The codec of a large `turn.state`.
STATE = "agenthost.state/1"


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
    label = EncryptedField(default=b"")
    size = models.PositiveBigIntegerField()
    stored_size = models.PositiveBigIntegerField()
    created_at = models.DateTimeField(default=clock.now)
    # Last, so that SQLite can read the other columns without paging through it.
    payload = EncryptedField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["session", "position"], name="checkpoint_order")]
        indexes = [models.Index(fields=["end_user"], name="checkpoint_by_user")]

    def __str__(self) -> str:
        return f"Checkpoint {self.position}"

    def place(self, field: str) -> str:
        decoding = f"/{self.version}/{self.bases}/{self.codec}" if field == "payload" else ""
        return f"checkpoint/{field}/{self.session_id}/{self.position}{decoding}"

    @property
    def is_state(self) -> bool:
        return self.codec == STATE


class PruneRun(models.Model):
    """One run of pruning and what it freed. One that was killed has no `finished_at`."""

    started_at = models.DateTimeField(default=clock.now, db_index=True)
    finished_at = models.DateTimeField(null=True)
    scheduled = models.BooleanField()
    checkpoints_deleted = models.PositiveBigIntegerField(default=0)
    sessions_expired = models.PositiveBigIntegerField(default=0)
    memories_expired = models.PositiveBigIntegerField(default=0)
    bytes_freed = models.PositiveBigIntegerField(default=0)
    # Why it deleted nothing for its age.
    refusal = models.CharField(max_length=500, blank=True)
    # How many of its batches failed, and how many of a scheduled one's have not ended.
    failures = models.PositiveIntegerField(default=0)
    batches_left = models.PositiveIntegerField(default=0)
    active_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return f"Prune run {self.id}"

    @property
    def is_dry(self) -> bool:
        """A dry run is never saved."""
        return self.pk is None

    def add(self, **counts: int) -> None:
        """Add to its totals, here and in the row, which other workers add to as well."""
        for name, count in counts.items():
            setattr(self, name, getattr(self, name) + count)
        if any(counts.values()) and not self.is_dry:
            PruneRun.objects.filter(id=self.id).update(
                **{name: models.F(name) + n for name, n in counts.items()}
            )

    def removed(self, tenant_id: int, kind: str, count: int, size: int = 0) -> None:
        """Count what it has removed of one tenant's data. `kind` is a `Removal.Kind`."""
        self.add(bytes_freed=size, **({_TOTALS[kind]: count} if kind in _TOTALS else {}))
        if count or size:
            self._unsaved[tenant_id, kind].update(count=count, size=size)

    def save_removals(self) -> None:
        """Once for a batch, so that a session costs no further statement."""
        while self._unsaved and not self.is_dry:
            (tenant_id, kind), sums = self._unsaved.popitem()
            with atomic():
                row, _ = self.removals.get_or_create(tenant_id=tenant_id, kind=kind)
                self.removals.filter(id=row.id).update(**{name: models.F(name) + sums[name] for name in sums})

    @cached_property
    def _unsaved(self) -> defaultdict[tuple[int, str], Counter[str]]:
        return defaultdict(Counter)


class Removal(models.Model):
    """How much of one kind a run has removed in one tenant. It names no user."""

    KEPT_DAYS = 90

    class Kind(models.TextChoices):
        IDLE_SESSIONS = "idle_sessions", "Expired sessions"
        DELETED_SESSIONS = "deleted_sessions", "Deleted sessions"
        SESSION_CHECKPOINTS = "session_checkpoints", "Checkpoints of removed sessions"
        CHECKPOINTS = "checkpoints", "Obsolete checkpoints"
        MEMORIES = "memories", "Memories"
        ACTIONS = "actions", "Actions"
        STEPS = "steps", "Turns' steps"
        USAGE = "usage", "Days of a user's usage"
        FILES = "files", "Files"
        EVENTS = "events", "Background turns' streams"
        DELIVERIES = "deliveries", "Webhook deliveries"

    run = models.ForeignKey(PruneRun, models.CASCADE, db_index=False, related_name="removals")
    # It outlasts an erased tenant, so that a run's parts still add up.
    tenant = models.ForeignKey(
        Tenant, models.DO_NOTHING, db_constraint=False, db_index=False, null=True, related_name="+"
    )
    kind = models.CharField(max_length=32, choices=Kind)
    count = models.PositiveBigIntegerField(default=0)
    # In bytes, for the kinds whose size is known.
    size = models.PositiveBigIntegerField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "tenant", "kind"], name="removal_once")]
        indexes = [models.Index(fields=["tenant", "run"], name="removal_by_tenant")]

    def __str__(self) -> str:
        return self.get_kind_display()


# The kinds that count towards a total of their run.
_TOTALS: dict[str, str] = {
    Removal.Kind.IDLE_SESSIONS: "sessions_expired",
    Removal.Kind.SESSION_CHECKPOINTS: "checkpoints_deleted",
    Removal.Kind.CHECKPOINTS: "checkpoints_deleted",
    Removal.Kind.MEMORIES: "memories_expired",
}
