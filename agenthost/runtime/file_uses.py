"""Which turns have had a file's content, so that deleting the file can take it out of an agent's reach."""

from collections import defaultdict
from collections.abc import Collection

from agenthost.runtime import commit, rewinding
from sessions_app.models import EndUser, FileUse, StoredFile, Turn
from sessions_app.scopes import Owner
from sessions_app.stores import files, sessions


def record(owner: Owner, turn: Turn, file_ids: Collection[str]) -> None:
    """For the first turn of a branch that has them. Needs the owner's lock."""
    if not file_ids:
        return
    named = files.visible(owner).filter(public_id__in=set(file_ids))
    named.filter(purpose=files.DRAFT).update(purpose=files.USER_DATA, expires_at=None)
    uses = [
        FileUse(end_user_id=owner.id, file_id=file_id, session_id=turn.session_id, turn_id=turn.id)
        for file_id in named.values_list("public_id", flat=True)
    ]
    FileUse.objects.of(owner).bulk_create(uses, ignore_conflicts=True)


def uploads_only_in(owner: Owner, session_id: int) -> list[str]:
    """The uploaded files that this session has had, and no other that the user can see."""
    uses = FileUse.objects.of(owner)
    here = uses.filter(session_id=session_id).values("file_id")
    others = sessions.visible(owner).exclude(id=session_id).values("id")
    shared = uses.filter(file_id__in=here, session_id__in=others).values("file_id")
    uploads = files.visible(owner).filter(public_id__in=here, session_id=None)
    return list(uploads.exclude(public_id__in=shared).values_list("public_id", flat=True))


def hide_expired(user: EndUser, session_id: int) -> bool:
    """For the files that a session has had, ahead of the next prune. True if that has set it back."""
    owner = user.as_owner()
    used = FileUse.objects.of(owner).filter(session_id=session_id).values("file_id")
    expired = StoredFile.objects.of(owner).filter(files.gone(), public_id__in=used, deleted_at=None)
    if not expired.exists():
        return False
    files.hide(owner, id__in=expired.values("id"))
    after_hiding(user)
    return True


def after_hiding(user: EndUser) -> None:
    """Set back every branch that has had a hidden file. In the transaction that hid it, under the lock."""
    owner = user.as_owner()
    hidden = StoredFile.objects.of(owner).filter(deleted_at__isnull=False).values("public_id")
    if used := set(FileUse.objects.of(owner).filter(file_id__in=hidden).values_list("file_id", flat=True)):
        _set_back(user, used)


def _set_back(user: EndUser, file_ids: Collection[str]) -> None:
    owner = user.as_owner()
    uses = FileUse.objects.of(owner).filter(file_id__in=file_ids)
    turn_ids: defaultdict[int, set[int]] = defaultdict(set)
    for session_id, turn_id in uses.values_list("session_id", "turn_id"):
        turn_ids[session_id].add(turn_id)
    commit.cancel_running(owner, id__in=uses.values("turn_id"))
    for session in sessions.visible(owner).filter(id__in=uses.values("session_id")).only("id"):
        rewinding.after_losing_a_file(user, session.id, turn_ids[session.id])
    uses.delete()
