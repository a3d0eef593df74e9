"""Files that users upload, and that their agents make."""

from django.db import models
from django.db.models import Q

from sessions_app import clock
from sessions_app.models.base import EncryptedField, UserData
from sessions_app.models.sessions import tenant_copy


class StoredFile(UserData):
    """One file. Its content is in FileChunks, or else in the StorageObjects that name it."""

    tenant = tenant_copy()
    public_id = models.CharField(max_length=37)
    purpose = models.CharField(max_length=24, blank=True)
    # Its name and media type, as a JSON array.
    about = EncryptedField(default=b"")
    # Until it is complete, what it has reserved of its user's limit.
    size = models.PositiveBigIntegerField(default=0)
    complete = models.BooleanField(default=False)
    # Of the turn that made it. No foreign keys, since a cascade would delete a large file in one step.
    session_id = models.BigIntegerField(null=True)
    turn_id = models.BigIntegerField(null=True)
    # Set until pruning has seen that this turn committed.
    provisional = models.BooleanField(default=False)
    # A tool's result that direct callers must not see.
    tool_result = models.BooleanField(default=False)
    created_at = models.DateTimeField(default=clock.now)
    # When a turn last read it, which retention counts from. Written only once an hour.
    used_at = models.DateTimeField(default=clock.activity)
    # Until it is complete, when its writer counts as dead.
    expires_at = models.DateTimeField(null=True)
    deleted_at = models.DateTimeField(null=True)

    class Meta:
        verbose_name = "file"
        constraints = [models.UniqueConstraint(fields=["public_id"], name="file_id_once")]
        indexes = [
            models.Index(fields=["end_user", "id"], name="file_by_user"),
            models.Index(fields=["tenant", "used_at"], condition=Q(turn_id=None), name="file_by_last_use"),
            models.Index(fields=["session_id"], name="file_by_session"),
            models.Index(fields=["id"], condition=Q(provisional=True), name="file_provisional"),
            models.Index(fields=["expires_at"], condition=Q(expires_at__isnull=False), name="file_expiring"),
            models.Index(fields=["deleted_at"], condition=Q(deleted_at__isnull=False), name="file_deleted"),
        ]

    def __str__(self) -> str:
        return self.public_id

    def place(self, field: str) -> str:
        # With the size, so that a file cannot be cut short.
        return f"file/{self.public_id}/{self.size}"


class FileChunk(UserData):
    """A piece of a file that is kept in the database."""

    file_id = models.CharField(max_length=37)
    position = models.PositiveIntegerField()
    body = EncryptedField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["file_id", "position"], name="file_chunk_once")]
        indexes = [models.Index(fields=["end_user"], name="file_chunk_by_user")]

    def place(self, field: str) -> str:
        return chunk_place(self.file_id, self.position)


def chunk_place(file_id: str, position: int) -> str:
    return f"file chunk/{file_id}/{position}"


class FileUse(UserData):
    """A turn was given a file's content, so its state and checkpoints may hold a copy."""

    file_id = models.CharField(max_length=37)
    session_id = models.BigIntegerField()
    turn_id = models.BigIntegerField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["file_id", "turn_id"], name="file_use_once")]
        indexes = [models.Index(fields=["end_user", "session_id"], name="file_use_by_session")]


class StorageObject(models.Model):
    """A piece of a file that is kept in a Django storage.

    The row is written before the object and deleted after it, so no crash can lose track of one. It names no
    user, since it may have to outlast them.
    """

    # Null once the file is gone, and the object is to be removed.
    file_id = models.CharField(max_length=37, null=True)  # noqa: DJ001
    position = models.PositiveIntegerField()
    # An alias in STORAGES.
    storage = models.CharField(max_length=100)
    name = models.CharField(max_length=255)
    # Set while the object may still be on its way.
    saving_until = models.DateTimeField(null=True)
    # The `subject` of the audit log whose erasure has to wait for the removal.
    subject = models.BigIntegerField(null=True)

    class Meta:
        indexes = [models.Index(fields=["file_id", "position"], name="storage_object_by_file")]

    def __str__(self) -> str:
        return self.name
