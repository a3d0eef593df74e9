"""Pauses for a person, and what became of each."""

from datetime import datetime, timedelta

from django.db import models
from django.db.models import Q

from sessions_app import clock
from sessions_app.models.actions import MAX_NAME
from sessions_app.models.base import EncryptedField, UserData
from sessions_app.models.sessions import Session, Turn, tenant_copy, turn_link

# In seconds. A longer lifetime would not fit a date.
CENTURY = 100 * 365 * 86400


class Approval(UserData):
    """An approval of a tool, or a workflow's question."""

    class Status(models.TextChoices):
        PENDING = "pending"
        APPROVED = "approved"
        DENIED = "denied"
        ANSWERED = "answered"
        EXPIRED = "expired"
        ABANDONED = "abandoned"
        # Closed after a restore, since it may have been decided and used after the backup.
        UNKNOWN = "unknown"

    class Decider(models.TextChoices):
        USER = "user"
        # Or any other operator.
        REVIEWER = "reviewer"
        # The user went on with a new one.
        MESSAGE = "message"
        EXPIRY = "expiry"
        ERASURE = "erasure"
        DELETION = "deletion"
        RESTORE = "restore"

    tenant = tenant_copy()
    session = models.ForeignKey(Session, models.CASCADE, related_name="approvals")
    turn = models.ForeignKey(Turn, models.CASCADE, related_name="approvals")
    # The newest turn that left it open. A replayed history continues from there.
    open_at = turn_link()
    # The one turn that may act on the decision.
    decided_by = turn_link()
    public_id = models.CharField(max_length=64)
    is_question = models.BooleanField(default=False)
    # Empty for a question, and in a row of 1.0.0 until it is decided.
    tool = models.CharField(max_length=MAX_NAME, blank=True)
    needs_reviewer = models.BooleanField(default=False)
    status = models.CharField(max_length=9, choices=Status, default=Status.PENDING)
    # Empty while it is pending, and for a decision of 1.0.0.
    decider = models.CharField(max_length=8, choices=Decider, blank=True)
    decider_name = models.CharField(max_length=200, blank=True)
    # True from a reviewer's decision until a turn takes it.
    unused = models.BooleanField(default=False)
    # Since when a worker is to start that turn. Null while the agent also needs another pause's answer.
    due_at = models.DateTimeField(null=True)
    # True if the decision was given up before any turn took it.
    not_run = models.BooleanField(default=False)
    # True if the host started `decided_by`, so that the user's client may not know of it.
    continued_by_host = models.BooleanField(default=False)
    fingerprint = models.CharField(max_length=32, blank=True)
    # The item that asked, the agent's own reference, and the `mcp_call` item of the result.
    item = EncryptedField()
    ref = EncryptedField()
    result = EncryptedField(default=b"")
    # The claims of the caller who was asked, for as long as the host may have to go on in their name.
    asker = EncryptedField(default=b"")
    item_deleted = models.BooleanField(default=False)
    result_deleted = models.BooleanField(default=False)
    created_at = models.DateTimeField(default=clock.now)
    decided_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["end_user", "public_id"], name="approval_once")]
        indexes = [
            models.Index(
                fields=["created_at"], condition=Q(decided_at__isnull=True), name="approval_waiting"
            ),
            models.Index(
                fields=["tenant", "created_at"],
                condition=Q(decided_at__isnull=True),
                name="approval_waiting_by_tenant",
            ),
            models.Index(
                fields=["end_user", "session"],
                condition=Q(decided_at__isnull=True),
                name="approval_waiting_by_session",
            ),
            models.Index(fields=["public_id"], name="approval_by_public_id"),
            models.Index(fields=["due_at"], condition=Q(unused=True), name="approval_unused"),
            models.Index(
                fields=["created_at"],
                condition=Q(needs_reviewer=True, decided_at__isnull=True),
                name="approval_awaiting_reviewer",
            ),
        ]

    def __str__(self) -> str:
        return self.public_id

    def place(self, field: str) -> str:
        return f"approval/{field}/{self.session_id}/{self.public_id}"

    @property
    def closed_by_deletion(self) -> bool:
        return self.status == self.Status.ABANDONED and self.decided_by_id is None

    def expires_at(self, seconds: int | None) -> datetime | None:
        """Given its tenant's `approval_seconds`."""
        if not seconds or self.is_question:
            return None
        return self.created_at + timedelta(seconds=min(seconds, CENTURY))

    def is_overdue(self, seconds: int | None) -> bool:
        """Whether it is pending, and older than its tenant's `approval_seconds`. Questions do not expire."""
        if not seconds or self.is_question or self.decided_at:
            return False
        return (clock.now() - self.created_at).total_seconds() >= seconds
