"""Deleting is two steps: hide at once, then destroy, which waits while a legal hold lasts."""

import time
from collections import Counter
from typing import Any

from django.apps import apps
from django.db.models import Q, QuerySet

from sessions_app import clock, codec, wal
from sessions_app.conf import conf
from sessions_app.database import connection
from sessions_app.models import (
    Action,
    Approval,
    EndUser,
    EventBatch,
    Feedback,
    FileUse,
    FormerMetadata,
    HeldContent,
    Item,
    Session,
    StoredFile,
    Turn,
    TurnSteps,
    UserData,
)
from sessions_app.scopes import Owner, transaction_of
from sessions_app.stores import (
    decisions,
    feedback,
    file_storage,
    files,
    lookalikes,
    memory,
    owners,
    sessions,
    spent_keys,
    steps,
)

# A turn takes its items and checkpoints with it, so a batch of turns is smaller than one of rows.
ROWS_PER_TURN = 10
NO_STATE = {"state": b"", "state_checkpoint": None, "checkpoint": None}


def hide_session(owner: Owner, session_id: int, by: str) -> None:
    """`by` is what closes its open approvals."""
    session, user = sessions.visible(owner).filter(id=session_id), EndUser.objects.of(owner)
    if active_at := session.values_list("active_at", flat=True).first():
        user.exclude(deleted_active_at__gt=active_at).update(deleted_active_at=active_at)
    if session.update(deleted_at=clock.now()):
        spent_keys.keep(owner, session_id)
    lookalikes.forget(owner, Turn.objects.of(owner).filter(session_id=session_id))
    feedback.current(owner).filter(turn__session_id=session_id).update(deleted_at=clock.now())
    files.hide(owner, session_id=session_id)
    user.update(last_deletion_at=clock.now())
    decisions.close_all(owner, by, session_id=session_id)


def hide_turn(owner: Owner, turn: Turn) -> None:
    Turn.objects.of(owner).filter(id=turn.id).update(deleted_at=clock.now())
    Item.objects.of(owner).filter(turn_id=turn.id).update(deleted=True)
    feedback.current(owner).filter(turn_id=turn.id).update(deleted_at=clock.now())
    _hide_approvals(owner, turn.session_id, turn.id)
    files.hide(owner, session_id=turn.session_id, turn_id=turn.id)


def _hide_approvals(owner: Owner, session_id: int, turn_id: int) -> None:
    approvals = Approval.objects.of(owner).filter(session_id=session_id)
    approvals.filter(turn_id=turn_id).update(item_deleted=True)
    approvals.filter(decided_by_id=turn_id).update(result_deleted=True)


def hide_item(owner: Owner, session_id: int, row: Item, item: dict[str, Any] | None) -> None:
    """Hide an item, and the copy that an approval keeps of it. Of an unreadable one, every possible copy."""
    Item.objects.of(owner).filter(id=row.id).update(deleted=True)
    if item is None:
        _hide_approvals(owner, session_id, row.turn_id)
        return
    approvals = Approval.objects.of(owner)
    approvals.filter(turn_id=row.turn_id, public_id__in=[row.public_id, item.get("call_id", "")]).update(
        item_deleted=True
    )
    if item["type"] == "mcp_call" and item.get("approval_request_id", "\0").isprintable():
        approvals.filter(public_id=item["approval_request_id"]).update(result_deleted=True)


def note_deletion(owner: Owner, session_id: int) -> None:
    Session.objects.of(owner).filter(id=session_id).update(last_deletion_at=clock.now())
    EndUser.objects.of(owner).update(last_deletion_at=clock.now())
    sessions.mark_changed(owner, session_id)


def replace_metadata(owner: Owner, session: Session, metadata: bytes, *, held: bool) -> None:
    if held and (former := codec.read(owner, session, "metadata") or b"{}") != metadata:
        row = FormerMetadata(end_user_id=owner.id, session=session)
        row.metadata = codec.stored(owner, row, "metadata", former)
        row.save()
    session.metadata = codec.stored(owner, session, "metadata", metadata)
    session.save(update_fields=["metadata"])


def blank_hidden(owner: Owner, session_id: int | None) -> QuerySet[Turn]:
    """Destroy hidden content and its copies, in one session or all. The rows stay as tombstones.

    Returns the turns whose checkpoints may hold a copy too.
    """
    scope = Q(session_id=session_id) if session_id else Q()
    turns, approvals = Turn.objects.of(owner).filter(scope), Approval.objects.of(owner).filter(scope)
    hidden_items = Item.objects.of(owner).filter(turn__in=turns, deleted=True)
    hidden_items.exclude(body=b"").update(body=b"", size=0)
    turns.exclude(deleted_at=None).update(request=b"", prompt=None, ending=b"", instructions_digest=None)
    edited = Q(id__in=hidden_items.values("turn_id")) | Q(deleted_at__isnull=False)
    EventBatch.objects.of(owner).filter(turn__in=turns.filter(edited)).delete()
    Feedback.objects.of(owner).filter(turn__in=turns).exclude(deleted_at=None).delete()
    ended = turns.filter(lease_expires_at=None)
    ended.exclude(stale_since=None).exclude(**NO_STATE).update(**NO_STATE)
    copying = ended.filter(edited | Q(stale_since__isnull=False))
    copying.exclude(exception=b"").update(exception=b"")
    # A turn that runs again may have the steps of an earlier attempt.
    quoting = turns.filter(edited | Q(stale_since__isnull=False))
    TurnSteps.objects.of(owner).filter(turn__in=quoting).delete()
    steps.unused_prompts(owner, scope).delete()
    approvals.filter(turn__in=copying).exclude(ref=b"").update(ref=b"")
    approvals.filter(item_deleted=True).update(item=b"")
    approvals.filter(result_deleted=True).update(result=b"")
    if session_id is None:
        memory.destroy_hidden(owner)
        FormerMetadata.objects.of(owner).delete()
        HeldContent.objects.of(owner).delete()
    return copying


def purge_step(owner: Owner, session_id: int) -> bool:
    """Destroy one batch of a hidden session, in the caller's transaction. True if more is left."""
    user = owners.lock(owner)
    hidden = Session.objects.of(owner).filter(id=session_id, deleted_at__isnull=False)
    if user is None or user.held_since or not hidden.exists():
        return False
    return destroy_batch(owner, session_id)[1]


def destroy_batch(
    owner: Owner, session_id: int | None, *, with_actions: bool = False
) -> tuple[Counter[str], bool]:
    """Delete one batch of a session, or of all the owner's data. Needs the owner's lock.

    A session's actions go only `with_actions`. Returns how many rows of each model went, and whether
    more may be left.
    """
    made = StoredFile.objects.of(owner).filter(Q(session_id=session_id) if session_id else Q())
    deleted, more = files.destroy_batch(owner, made)
    if more:
        return deleted, True
    tables: list[QuerySet[Any]]
    if session_id is None:
        # Whatever hangs on turns and sessions goes with them, so the other tables have little left.
        models: dict[Any, None] = dict.fromkeys([Turn, Session, *user_data_models()])
        tables = [model.objects.of(owner) for model in models]
    else:
        tables = [
            Turn.objects.of(owner).filter(session_id=session_id),
            FileUse.objects.of(owner).filter(session_id=session_id),
            *([Action.objects.of(owner).filter(session_id=session_id)] if with_actions else []),
            Session.objects.of(owner).filter(id=session_id),
        ]
    size = max(conf().batch_size // ROWS_PER_TURN, 1)
    for rows in tables:
        batch = list(rows.order_by("-pk").values_list("pk", flat=True)[:size])
        deleted.update(rows.filter(pk__in=batch).only("pk").delete()[1])
        if len(batch) == size:
            return deleted, True
    return deleted, False


def user_data_models() -> list[type[UserData]]:
    return [model for model in apps.get_models() if issubclass(model, UserData)]


def purge_session(owner: Owner, session_id: int) -> None:
    """Destroy a hidden session, a short transaction at a time. Call it outside any transaction."""
    while True:
        with transaction_of(owner):
            more = purge_step(owner, session_id)
        if not more:
            break
        pause_between_batches()
    file_storage.remove_unused(subject=owner.id)


def pause_between_batches() -> None:
    # SQLite's other writers poll for the lock, and would never find it free.
    if connection.vendor == "sqlite":
        wal.checkpoint_if_due()
        time.sleep(conf().batch_pause_seconds)
