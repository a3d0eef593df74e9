"""What a caller can do to their stored files. Each function is one transaction."""

from typing import Any

from agenthost.agents.turn import Identity
from agenthost.protocol.errors import invalid, not_found
from agenthost.resources import deleting
from agenthost.resources.paging import Listed, Page
from agenthost.runtime import callers
from sessions_app.models import EndUser, StoredFile
from sessions_app.scopes import Owner
from sessions_app.stores import files

# Each name has to be decrypted, on a thread that all users share.
PAGE_FILES = 1000


def list_own(identity: Identity, purpose: str | None, page: Page) -> Listed:
    """Ids rise with time, so a cursor still works once its file has been deleted."""
    user = callers.existing(identity)
    if page.after and not files.FILE_ID.fullmatch(page.after):
        raise invalid("after", "must be the id of a file")
    if user is None:
        return Listed([], False)
    owner, limit = user.as_owner(), min(page.limit, PAGE_FILES)
    rows = files.visible(owner, direct=identity.direct)
    if purpose:
        rows = rows.filter(purpose__in=[purpose, files.DRAFT] if purpose == files.USER_DATA else [purpose])
    if page.after:
        rows = rows.filter(**{"public_id__gt" if page.ascending else "public_id__lt": page.after})
    found = list(rows.order_by("public_id" if page.ascending else "-public_id")[: limit + 1])
    shown: list[Any] = [files.info(owner, row) for row in found[:limit]]
    return Listed(shown, len(found) > limit)


def retrieve(identity: Identity, file_id: str) -> tuple[Owner, files.FileInfo]:
    user, row = _find(identity, file_id)
    return user.as_owner(), files.info(user.as_owner(), row)


def delete(identity: Identity, file_id: str) -> Owner:
    """Hide a file. Returns its owner, whose files are now to be purged."""
    user, row = _find(identity, file_id, lock=True)
    deleting.file(user, row.public_id)
    return user.as_owner()


def _find(identity: Identity, file_id: str, *, lock: bool = False) -> tuple[EndUser, StoredFile]:
    user = callers.existing(identity, lock=lock)
    if user is None or (row := files.find(user.as_owner(), file_id, direct=identity.direct)) is None:
        raise not_found("file")
    return user, row
