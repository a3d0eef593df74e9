"""How agents came to their answers."""

from django.db import models

from sessions_app import clock
from sessions_app.models.base import EncryptedField, UserData
from sessions_app.models.sessions import Turn, tenant_copy


class TurnSteps(UserData):
    """The model calls and tool calls of one attempt at a turn. No route for end users reads it."""

    tenant = tenant_copy()
    turn = models.ForeignKey(Turn, models.CASCADE, db_index=False, related_name="+")
    # Tells the attempts of a background turn apart.
    lease = models.BigIntegerField()
    body = EncryptedField()
    # The digest of the SharedPrompt that has its instructions, if they are long or may quote a memory.
    prompt = models.CharField(max_length=64, null=True)  # noqa: DJ001
    created_at = models.DateTimeField(default=clock.activity)

    class Meta:
        verbose_name = verbose_name_plural = "turn steps"
        constraints = [models.UniqueConstraint(fields=["turn", "lease"], name="turn_steps_once")]
        indexes = [
            models.Index(fields=["end_user", "prompt"], name="turn_steps_by_user"),
            models.Index(fields=["tenant", "created_at"], name="turn_steps_by_age"),
        ]

    def place(self, field: str) -> str:
        return f"steps/{self.turn_id}/{self.lease}/{self.prompt or ''}"
