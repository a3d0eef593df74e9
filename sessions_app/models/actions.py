"""What agents have done."""

from django.db import models

from sessions_app import clock
from sessions_app.models.base import UserData, new_uid
from sessions_app.models.tenants import Tenant

MAX_NAME = 256
NOT_COMPLETED = ~models.Q(outcome="completed")


class Action(UserData):
    """One call of a server-run tool, without its arguments or result. It outlasts its turn and session."""

    class Outcome(models.TextChoices):
        COMPLETED = "completed"
        FAILED = "failed"
        # Each action starts so, and a crash then needs no write.
        UNKNOWN = "unknown"

    tenant = models.ForeignKey(
        Tenant, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="+"
    )
    # Known before the insert, so that a write whose reply was lost can be repeated.
    uid = models.CharField(max_length=32, default=new_uid)
    session_id = models.BigIntegerField()
    turn_id = models.BigIntegerField()
    # The attempt of the turn that made the call.
    lease = models.BigIntegerField(null=True)
    response_id = models.CharField(max_length=55)
    agent = models.CharField(max_length=64)
    agent_version = models.CharField(max_length=64)
    server_label = models.CharField(max_length=MAX_NAME)
    tool = models.CharField(max_length=MAX_NAME)
    approval_id = models.CharField(max_length=64, blank=True)
    repeatable = models.BooleanField(default=False)
    outcome = models.CharField(max_length=9, choices=Outcome, default=Outcome.UNKNOWN)
    started_at = models.DateTimeField(default=clock.now)
    finished_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["turn_id", "uid"], name="action_once")]
        indexes = [
            models.Index(fields=["end_user", "id"], name="action_by_user"),
            models.Index(fields=["tenant", "id"], name="action_by_tenant"),
            models.Index(fields=["tenant", "started_at"], name="action_by_age"),
            models.Index(fields=["session_id"], name="action_by_session"),
            *(
                models.Index(fields=[*fields, "started_at"], condition=NOT_COMPLETED, name=name)
                for name, fields in {
                    "action_failed_by_time": [],
                    "action_failed_by_tenant": ["tenant"],
                    "action_failed_by_agent": ["agent"],
                    "action_failed_by_version": ["agent", "agent_version"],
                }.items()
            ),
        ]

    def __str__(self) -> str:
        return self.tool


class SpentKey(UserData):
    """An Idempotency-Key whose session has been deleted, for as long as it still counts."""

    # Keyed with the user's own key.
    digest = models.CharField(max_length=32)
    until = models.DateTimeField()

    class Meta:
        indexes = [
            models.Index(fields=["end_user", "digest"], name="spent_key_by_digest"),
            models.Index(fields=["until"], name="spent_key_by_age"),
        ]
