"""What end users and their agents have said."""

from django.db import models
from django.db.models import Q

from sessions_app import clock
from sessions_app.models.base import EncryptedField, UserData, new_uid
from sessions_app.models.tenants import Tenant


def turn_link() -> "models.ForeignKey[Turn | None, Turn | None]":
    """A pointer inside one session. Its ends are deleted together, so it needs no constraint or index."""
    return models.ForeignKey(
        "Turn", models.DO_NOTHING, null=True, db_constraint=False, db_index=False, related_name="+"
    )


def tenant_copy() -> "models.ForeignKey[Tenant, Tenant]":
    """The session's tenant, so that an index can list one tenant's rows. A constraint would lock its row."""
    return models.ForeignKey(Tenant, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="+")


def _digest() -> "models.CharField[str | None, str | None]":
    """Keyed with the user's own key."""
    return models.CharField(max_length=32, null=True)


class Session(UserData):
    """One conversation or one chain of responses: a tree of turns."""

    class Kind(models.TextChoices):
        CONVERSATION = "conversation"
        CHAIN = "chain"

    tenant = models.ForeignKey(Tenant, models.DO_NOTHING, db_index=False, related_name="+")
    # Empty until the first turn of a conversation that was created ahead.
    agent = models.CharField(max_length=64, blank=True)
    kind = models.CharField(max_length=12, choices=Kind)
    key = models.CharField(max_length=128)
    uid = models.CharField(max_length=32, default=new_uid)
    # It has no content. Its place vouches for the session's owner, agent and key.
    stamp = EncryptedField()
    metadata = EncryptedField(default=b"")
    head = turn_link()
    # True for a chain that is listed as a conversation, since its client replays it. Any turn moves its head.
    replayed = models.BooleanField(default=False)
    checkpoint_count = models.PositiveBigIntegerField(default=0)
    created_at = models.DateTimeField(default=clock.now)
    active_at = models.DateTimeField(default=clock.activity)
    # Since when something may have become obsolete. Pruning visits no other session.
    changed_at = models.DateTimeField(null=True)
    deleted_at = models.DateTimeField(null=True)
    # When one of its items or responses was last deleted.
    last_deletion_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["key", "end_user", "kind", "agent"],
                condition=Q(deleted_at__isnull=True),
                name="session_once_per_partition",
            )
        ]
        indexes = [
            models.Index(fields=["end_user", "kind", "active_at"], name="session_by_user_activity"),
            models.Index(fields=["tenant", "active_at"], name="session_by_activity"),
            models.Index(fields=["active_at"], name="session_by_time"),
            # Only a query that repeats the condition gets this one. SQLite would prefer it to a user's.
            models.Index(fields=["agent", "active_at"], condition=~Q(agent=""), name="session_by_agent"),
            models.Index(
                fields=["changed_at"], condition=Q(changed_at__isnull=False), name="session_changed"
            ),
            models.Index(
                fields=["deleted_at"], condition=Q(deleted_at__isnull=False), name="session_deleted"
            ),
            models.Index(
                fields=["key"], condition=Q(deleted_at__isnull=False), name="session_deleted_by_key"
            ),
        ]

    def __str__(self) -> str:
        return self.key

    def place(self, field: str) -> str:
        named = f"/{self.agent}/{self.kind}/{self.key}" if field == "stamp" else ""
        return f"session/{field}/{self.uid}{named}"

    def address(self, user_id: str) -> str:
        return "/".join([f"a-{self.agent}", *([f"u-{user_id}"] if user_id else []), f"c-{self.key}"])


class FormerMetadata(UserData):
    """A conversation's metadata that its user replaced under a legal hold."""

    session = models.ForeignKey(Session, models.CASCADE, related_name="+")
    uid = models.CharField(max_length=32, default=new_uid)
    metadata = EncryptedField()
    replaced_at = models.DateTimeField(default=clock.now)

    class Meta:
        indexes = [models.Index(fields=["end_user"], name="former_metadata_by_user")]

    def place(self, field: str) -> str:
        return f"former metadata/{self.session_id}/{self.uid}"


class SharedPrompt(UserData):
    """Long instructions and tools, stored once for all of a session's requests or steps that repeat them."""

    session = models.ForeignKey(Session, models.CASCADE, db_index=False, related_name="+")
    digest = models.CharField(max_length=64)
    body = EncryptedField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["session", "digest"], name="shared_prompt_once")]
        indexes = [models.Index(fields=["end_user"], name="shared_prompt_by_user")]

    def place(self, field: str) -> str:
        return f"prompt/{self.session_id}/{self.digest}"


class Turn(UserData):
    """One request and its response.

    It starts with its parent's `state`, `checkpoint` and `open_approvals`. Only a commit that sets
    `kept` replaces them, so a failed turn can be continued. Its actions and its changes to memory stay.
    """

    class Status(models.TextChoices):
        QUEUED = "queued"
        IN_PROGRESS = "in_progress"
        COMPLETED = "completed"
        INCOMPLETE = "incomplete"
        FAILED = "failed"
        CANCELLED = "cancelled"

    tenant = tenant_copy()
    session = models.ForeignKey(Session, models.CASCADE, related_name="turns")
    parent = turn_link()
    # The id of an ancestor since which the session has had no other branch, so that a page can skip there.
    line_start = models.BigIntegerField(null=True)
    response_id = models.CharField(max_length=55)
    # Of the agent that runs it. Items that were posted have their parent's.
    agent_version = models.CharField(max_length=64, default="1")
    status = models.CharField(max_length=11, choices=Status)
    # False for items that were posted to a conversation, which ran no agent and have no response.
    ran = models.BooleanField(default=True)
    stored = models.BooleanField(default=True)
    background = models.BooleanField(default=False)
    moves_head = models.BooleanField(default=False)
    # Whether its items are part of its descendants' history.
    kept = models.BooleanField(default=False)
    # Set with each write or deletion in the agent's memory, which no failure undoes.
    changed_memory = models.BooleanField(default=False)
    # Set when the tenant's `resumable_turns` has dropped its state.
    expired = models.BooleanField(default=False)
    call_id = models.TextField(blank=True)
    request = EncryptedField(default=b"")
    # The digest of the SharedPrompt that has the rest of the request.
    prompt = models.CharField(max_length=64, null=True)  # noqa: DJ001
    ending = EncryptedField(default=b"")
    exception = EncryptedField(default=b"")
    state = EncryptedField(default=b"")
    # A position in the session's checkpoints, and no foreign key: that app depends on this one.
    checkpoint = models.PositiveBigIntegerField(null=True)
    # The position of a state that is too large for `state`, and is stored as checkpoints are.
    state_checkpoint = models.PositiveBigIntegerField(null=True)
    open_approvals = models.JSONField(null=True)
    # Set when its state and checkpoint may hold what was deleted, so that no child starts from them.
    stale_since = models.DateTimeField(null=True)
    # What its adapter must know even if the turn goes stale. Ids and names only, and never content.
    notes = models.JSONField(null=True)
    # The size of the items that its children inherit, so that room can be made before they are read.
    history_bytes = models.PositiveBigIntegerField(null=True)
    # What a replay finds it by: the transcript up to its end, and the items that a transcript leaves out.
    transcript_digest = _digest()
    hidden_digest = _digest()
    # What tells it from a look-alike: its state and checkpoint, and its request's instructions and chat id.
    state_digest = _digest()
    instructions_digest = _digest()
    chat_digest = _digest()
    # Of the system and developer messages that its history starts with.
    preamble_digest = _digest()
    # What a retry finds it by: its Idempotency-Key or else its request. With a key, also the request's.
    retry_digest = _digest()
    body_digest = _digest()
    # Set once its client has left. It runs on until then, for a retry.
    awaited_until = models.DateTimeField(null=True)
    input_tokens = models.PositiveBigIntegerField(default=0)
    output_tokens = models.PositiveBigIntegerField(default=0)
    # The caller's claims and trace, while a background turn needs them.
    handover = EncryptedField(default=b"")
    attempts_left = models.PositiveSmallIntegerField(default=0)
    # A random number for each attempt. Every write of a run names it.
    lease = models.BigIntegerField(null=True)
    # Null exactly when the turn has ended. For a queued turn, when it stops waiting.
    lease_expires_at = models.DateTimeField(null=True)
    created_at = models.DateTimeField(default=clock.now)
    finished_at = models.DateTimeField(null=True)
    deleted_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["response_id"], name="response_id_once"),
            models.UniqueConstraint(
                fields=["session"],
                condition=Q(moves_head=True, lease_expires_at__isnull=False),
                name="one_running_turn",
            ),
        ]
        indexes = [
            models.Index(fields=["end_user"], name="turn_by_user"),
            models.Index(fields=["session", "id"], name="turn_in_order"),
            models.Index(
                fields=["lease_expires_at"],
                condition=Q(lease_expires_at__isnull=False),
                name="turn_unfinished",
            ),
            models.Index(
                fields=["end_user", "transcript_digest"],
                condition=Q(transcript_digest__isnull=False),
                name="turn_by_transcript",
            ),
            models.Index(
                fields=["end_user", "retry_digest", "id"],
                condition=Q(retry_digest__isnull=False),
                name="turn_by_request",
            ),
            models.Index(fields=["call_id"], condition=Q(call_id__gt=""), name="turn_by_call_id"),
            models.Index(fields=["created_at"], condition=Q(status="failed"), name="turn_failed"),
            models.Index(
                fields=["tenant", "created_at"], condition=Q(status="failed"), name="turn_failed_by_tenant"
            ),
            models.Index(fields=["session"], condition=Q(status="failed"), name="turn_failed_by_session"),
        ]

    def __str__(self) -> str:
        return self.response_id

    def place(self, field: str) -> str:
        shared = f"/{self.prompt or ''}" if field == "request" else ""
        return f"turn/{field}/{self.session_id}/{self.response_id}{shared}"

    @property
    def ended(self) -> bool:
        return self.lease_expires_at is None


class Item(UserData):
    """One input or output item, as JSON. Along a branch, ids rise in the order of the conversation."""

    class Source(models.TextChoices):
        # The host tells a turn what became of its branch's approvals, ahead of the client's input.
        HOST = "host"
        CLIENT = "client"
        AGENT = "agent"

    turn = models.ForeignKey(Turn, models.CASCADE, related_name="items")
    # Not unique: a replayed history is stored as sent.
    public_id = models.CharField(max_length=255)
    source = models.CharField(max_length=6, choices=Source)
    body = EncryptedField()
    # Of the JSON.
    size = models.PositiveIntegerField(default=0)
    deleted = models.BooleanField(default=False)

    class Meta:
        indexes = [models.Index(fields=["end_user", "public_id"], name="item_by_public_id")]

    def place(self, field: str) -> str:
        return item_place(self.turn_id, self.source, self.public_id)


def item_place(turn_id: int, source: str, public_id: str) -> str:
    """sql/branches.py spells this too."""
    return f"item/{turn_id}/{source}/{public_id}"


class HeldContent(UserData):
    """What a turn with `store: false` said, kept for a legal hold. No route for end users reads it."""

    turn = models.OneToOneField(Turn, models.CASCADE, related_name="+")
    request = EncryptedField()
    # JSON arrays of items.
    input = EncryptedField()
    output = EncryptedField(default=b"")
    exception = EncryptedField(default=b"")

    class Meta:
        indexes = [models.Index(fields=["end_user"], name="held_content_by_user")]

    def place(self, field: str) -> str:
        return f"held/{field}/{self.turn_id}"


class Memory(UserData):
    """One value that an agent keeps for a user. The key is content too, so it is inside `entry`."""

    agent = models.CharField(max_length=64)
    uid = models.CharField(max_length=32, default=new_uid)
    # Of the agent's name and the key.
    key_digest = models.CharField(max_length=64)
    entry = EncryptedField()
    # Short digests of the labels that it was filed under, so that a search can skip the rest. Null is any.
    folder = models.CharField(max_length=64, null=True)  # noqa: DJ001
    updated_at = models.DateTimeField(default=clock.activity)
    # Set on a value that was replaced or deleted under a legal hold.
    deleted_at = models.DateTimeField(null=True)

    class Meta:
        verbose_name_plural = "memories"
        indexes = [
            models.Index(fields=["end_user", "agent", "key_digest"], name="memory_by_key"),
            models.Index(fields=["end_user", "agent", "id"], name="memory_in_order"),
            models.Index(fields=["end_user", "agent", "folder", "id"], name="memory_by_folder"),
        ]

    def place(self, field: str) -> str:
        return f"memory/{self.uid}"


class EventBatch(UserData):
    """Consecutive events of a background turn, as a JSON array, kept for a while for replay."""

    turn = models.ForeignKey(Turn, models.CASCADE, db_index=False, related_name="+")
    first = models.PositiveIntegerField()
    last = models.PositiveIntegerField()
    events = EncryptedField()
    # Set on the batch that ends the stream. All of a turn's batches expire with it.
    ended_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["turn", "last"], name="event_batch_once")]
        indexes = [
            models.Index(fields=["end_user"], name="event_batch_by_user"),
            models.Index(fields=["ended_at"], condition=Q(ended_at__isnull=False), name="event_batch_ended"),
        ]

    def place(self, field: str) -> str:
        return f"events/{self.turn_id}/{self.first}/{self.last}"
