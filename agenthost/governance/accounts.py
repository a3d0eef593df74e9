"""Erases the data of a project's deleted accounts. Each step may be repeated, or run twice at once."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from django.contrib.auth import get_user_model
from django.db import DatabaseError, InterfaceError, connections, router
from django.db.models import QuerySet

from agenthost.governance import erased_users, erasure, receipts
from agenthost.governance.errors import Refused
from agenthost.models import DeletedAccount
from agenthost.runtime import gate
from sessions_app import clock, database
from sessions_app.models import DEFAULT_TENANT, EndUser
from sessions_app.scopes import across_users

ACTOR, REASON = "django", "The account was deleted."
# A request or a task that was under way at the deletion may store a turn after the erasure.
LATE = timedelta(days=1)


def note_deletion(user_id: str, using: str) -> None:
    """In the transaction that deletes the account."""
    DeletedAccount.objects.using(using).create(user_id=user_id, digest=_digest(user_id))


def erase_noted() -> None:
    """Erase for each new note. One that fails stops no other, and its error is raised at the end."""
    failure: Exception | None = None
    if waiting := list(_notes().exclude(user_id="").order_by("id").values_list("id", "user_id")):
        gate.require()
    for note_id, user_id in waiting:
        try:
            _erase(note_id, user_id)
        except Exception as error:
            failure = failure or error
    if waiting:
        receipts.finish_soon(defer=False)
    if failure:
        raise failure


def clear_for_reuse(user_id: str, has_account: Callable[[], bool]) -> None:
    """Before a caller is served under this id, which a new account may have been given."""
    notes = list(_notes().filter(digest=_digest(user_id)))
    is_reused = bool(notes) and has_account()
    for note in notes:
        if note.user_id or is_reused:
            _erase(note.id, user_id)
            receipts.finish_soon(defer=False)
        if is_reused:  # What is stored from now on is the new account's.
            _notes().filter(id=note.id).delete()


def was_deleted(user_id: str) -> bool:
    """Lately, or with data that is not erased yet."""
    return _notes().filter(digest=_digest(user_id)).exists()


def needs_sweep() -> bool:
    try:
        with _closing():
            return _notes().exists()
    except (DatabaseError, InterfaceError):
        return True  # The sweep then fails and says so, and the rest of the prune goes on.


def sweep() -> None:
    """For a prune: what a crash or an outage has left, and what late turns have stored."""
    with _closing():
        erase_noted()
        now, noted = clock.now(), dict(_notes().values_list("digest", "id"))
        with across_users():
            recent = EndUser.objects.filter(tenant__name=DEFAULT_TENANT, created_at__gte=now - 2 * LATE)
            user_ids = list(recent.filter(erasing=False).values_list("user_id", flat=True))
        for user_id in user_ids:
            if note_id := noted.get(_digest(user_id)):
                _erase(note_id, user_id)
        _notes().filter(user_id="", deleted_at__lt=now - LATE).delete()


def _erase(note_id: int, user_id: str) -> None:
    with across_users():
        user = EndUser.objects.named(DEFAULT_TENANT, user_id).select_related("tenant").first()
    note = _notes().filter(id=note_id)
    # In this order. A new account is not served while the note exists, so the row is the old one's.
    if user and note.exists():
        try:
            erasure.erase_user(user.as_owner(), actor=ACTOR, reason=REASON, after_hold=True, defer=True)
        except Refused as refusal:
            if refusal.code != "not_found":  # Otherwise another process has just erased them.
                raise
    # A suspension ends with its account, whose id somebody else may be given.
    if note.exists() and (kept := erased_users.still_suspended(DEFAULT_TENANT, user_id)):
        erased_users.lift(kept, actor=ACTOR, reason=REASON)
    note.update(user_id="")


def _notes() -> QuerySet[DeletedAccount]:
    """Never from a replica, which may not have the newest."""
    return DeletedAccount.objects.using(router.db_for_write(get_user_model()))


@contextmanager
def _closing() -> Iterator[None]:
    """A task closes only agenthost's own connection, and the project's would go stale."""
    try:
        yield
    finally:
        theirs = connections[_notes().db]
        if theirs.alias != database.alias() and not theirs.in_atomic_block:
            theirs.close()


def _digest(user_id: str) -> str:
    return hashlib.sha256(user_id.encode()).hexdigest()
