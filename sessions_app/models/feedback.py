"""What users think of responses."""

from django.db import models
from django.db.models import Q

from sessions_app import clock
from sessions_app.models.base import EncryptedField, UserData, new_uid
from sessions_app.models.sessions import Turn, tenant_copy

CURRENT = Q(deleted_at__isnull=True)


class Feedback(UserData):
    """A user's rating of one turn. Another rating is a new row, so that a hold can keep this one."""

    class Rating(models.TextChoices):
        UP = "up"
        DOWN = "down"

    tenant = tenant_copy()
    turn = models.ForeignKey(Turn, models.CASCADE, related_name="+")
    uid = models.CharField(max_length=32, default=new_uid)
    # Copied from the turn, so that an index can list them.
    agent = models.CharField(max_length=64)
    agent_version = models.CharField(max_length=64)
    rating = models.CharField(max_length=4, choices=Rating)
    comment = EncryptedField(default=b"")
    created_at = models.DateTimeField(default=clock.now)
    # When it was replaced or withdrawn, or its response deleted. Only a legal hold keeps it for long.
    deleted_at = models.DateTimeField(null=True)

    class Meta:
        verbose_name_plural = "feedback"
        constraints = [models.UniqueConstraint(fields=["turn"], condition=CURRENT, name="feedback_once")]
        indexes = [
            models.Index(fields=["end_user"], name="feedback_by_user"),
            *(
                models.Index(fields=[*fields, "rating", "created_at"], condition=CURRENT, name=name)
                for name, fields in {
                    "feedback_by_time": [],
                    "feedback_by_tenant": ["tenant"],
                    "feedback_by_agent": ["agent"],
                    "feedback_by_version": ["agent", "agent_version"],
                }.items()
            ),
        ]

    def __str__(self) -> str:
        return f"Rated {self.rating}"

    def place(self, field: str) -> str:
        return f"feedback/{self.turn_id}/{self.uid}"
