"""A user's files: their rows, limits and destruction. Each function is part of one short transaction."""

import json
import re
import secrets
import unicodedata
from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Count, Q, QuerySet, Sum
from django.db.models.functions import Length

from sessions_app import clock, codec
from sessions_app.conf import conf
from sessions_app.models import FileChunk, FileUse, StorageObject, StoredFile, Turn
from sessions_app.scopes import Owner
from sessions_app.stores import owners

# Purposes. A draft expires unless a message names it, and is shown as user data, which typed clients know.
DRAFT, USER_DATA = "draft", "user_data"
FILE_ID = re.compile(r"file-[0-9a-f]{32}")
CHUNK_BYTES = 2**19
# What one transaction destroys.
BATCH_BYTES = 8 * CHUNK_BYTES
UNSTORED_SECONDS = 3600
MAX_NAME = 255
OCTET_STREAM = "application/octet-stream"
_MEDIA_TYPE = re.compile(r"[a-z0-9][a-z0-9!#$&^_.+-]{0,126}/[a-z0-9][a-z0-9!#$&^_.+-]{0,126}")
_DIRECTION_MARKS = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


class OverFileLimit(Exception):
    """`field` is the setting's name in Conf."""

    def __init__(self, field: str) -> None:
        self.field = field


class Abandoned(Exception):
    """A file that was being written has been deleted, or its writer was taken for dead."""


@dataclass(frozen=True, kw_only=True)
class FileInfo:
    id: str
    name: str
    media_type: str
    size: int
    purpose: str
    created_at: datetime
    expires_at: datetime | None


def visible(owner: Owner, *, direct: bool = False) -> QuerySet[StoredFile]:
    """`direct` is for a caller who is the end user themselves."""
    rows = _counted(owner).filter(complete=True)
    return rows.filter(tool_result=False) if direct else rows


def find(owner: Owner, public_id: str, *, direct: bool = False) -> StoredFile | None:
    is_valid = FILE_ID.fullmatch(public_id)
    return visible(owner, direct=direct).filter(public_id=public_id).first() if is_valid else None


def info(owner: Owner, row: StoredFile) -> FileInfo:
    name, media_type = json.loads(codec.decode(owner, row.place("about"), row.about))
    return FileInfo(
        id=row.public_id,
        name=name,
        media_type=media_type,
        size=row.size,
        purpose=USER_DATA if row.purpose == DRAFT else row.purpose,
        created_at=row.created_at,
        expires_at=row.expires_at,
    )


def plain_name(name: str) -> str:
    """Without folders, and without characters that control a terminal or the direction of text."""
    last = re.split(r"[/\\]", name.rstrip("/\\"))[-1]
    hidden = ("Cc", "Cs", "Zl", "Zp")
    shown = "".join(
        "_" if char in _DIRECTION_MARKS or unicodedata.category(char) in hidden else char for char in last
    ).strip()
    if len(shown) > MAX_NAME:
        shown = f"{shown[: MAX_NAME - 17]}…{shown[-16:]}"  # The end has the extension.
    return shown if shown.strip(".") else "file"


def plain_media_type(media_type: str) -> str:
    bare = media_type.partition(";")[0].strip().lower()
    return bare if _MEDIA_TYPE.fullmatch(bare) else OCTET_STREAM


def begin(owner: Owner, size: int, turn: Turn | None = None) -> StoredFile:
    """A file that nobody sees yet, with `size` bytes reserved. Needs the owner's lock."""
    _check_limits(owner, size, other_than="")
    now = clock.now()
    row = StoredFile(
        end_user_id=owner.id,
        tenant_id=owner.tenant_id,
        public_id=f"file-{int(now.timestamp() * 10**6):014x}{secrets.token_hex(9)}",
        created_at=now,
        size=size,
        expires_at=writing_deadline(),
    )
    if turn:
        row.session_id, row.turn_id, row.provisional = turn.session_id, turn.id, turn.stored
    row.save()
    return row


def extend(owner: Owner, public_id: str, size: int) -> StoredFile:
    """Note that its writer is alive, and has come to `size` bytes. Needs the owner's lock."""
    if (row := _counted(owner).filter(public_id=public_id, complete=False).first()) is None:
        raise Abandoned
    if size > row.size:
        _check_limits(owner, size, other_than=public_id)
    row.size, row.expires_at = max(size, row.size), writing_deadline()
    row.save(update_fields=["size", "expires_at"])
    return row


def finish(
    owner: Owner,
    public_id: str,
    size: int,
    *,
    name: str,
    media_type: str,
    purpose: str,
    seconds: int | None,
    tool_result: bool = False,
) -> FileInfo:
    """Make it visible, for this many seconds or for good. Needs the owner's lock."""
    row = extend(owner, public_id, size)
    row.size, row.purpose, row.complete = size, purpose, True
    row.tool_result = tool_result
    row.expires_at = row.created_at + timedelta(seconds=seconds) if seconds else None
    about = json.dumps([plain_name(name), plain_media_type(media_type)]).encode()
    row.about = codec.stored(owner, row, "about", about)
    row.save()
    return info(owner, row)


def writing_deadline() -> datetime:
    """A writer is heard from whenever data comes, so this covers a wait for data and one for a storage."""
    return clock.now() + timedelta(seconds=2 * conf().read_seconds + conf().lease_seconds)


def hide(owner: Owner, **which: Any) -> None:
    StoredFile.objects.of(owner).filter(deleted_at=None, **which).update(deleted_at=clock.now())


def gone() -> Q:
    """Files that their users no longer see, and that only a hold keeps."""
    return Q(deleted_at__isnull=False) | Q(expires_at__lte=clock.now())


def purge_step(owner: Owner) -> bool:
    """Destroy one batch of the owner's hidden files. True if more may be left."""
    if (user := owners.lock(owner)) is None:
        return False
    rows = StoredFile.objects.of(owner).filter(deleted_at__isnull=False)
    # A hold keeps no half of a file, which was never accepted.
    return destroy_batch(owner, rows.filter(complete=False) if user.held_since else rows)[1]


def destroy_batch(owner: Owner, rows: QuerySet[StoredFile]) -> tuple[Counter[str], bool]:
    """Delete some of these files. Needs the owner's lock. Returns the counts, and whether more may be left.

    What they have in a storage is left marked for `file_storage.remove_unused`.
    """
    most, deleted = max(conf().batch_size // 10, 1), Counter[str]()
    if not (ids := list(rows.order_by("id").values_list("public_id", flat=True)[:most])):
        return deleted, False
    hide(owner, public_id__in=ids)
    chunks, batch, size = FileChunk.objects.of(owner).filter(file_id__in=ids), [], 0
    for chunk_id, length in chunks.values_list("id", Length("body"))[:most]:
        if size < BATCH_BYTES:
            batch.append(chunk_id)
            size += length
    deleted.update(chunks.filter(id__in=batch).only("pk").delete()[1])
    if chunks.exists():
        return deleted, True
    deleted.update(FileUse.objects.of(owner).filter(file_id__in=ids).delete()[1])
    StorageObject.objects.filter(file_id__in=ids).update(file_id=None, subject=owner.id)
    deleted.update(StoredFile.objects.of(owner).filter(public_id__in=ids).only("pk").delete()[1])
    return deleted, len(ids) == most


def _counted(owner: Owner) -> QuerySet[StoredFile]:
    return StoredFile.objects.of(owner).exclude(gone())


def _check_limits(owner: Owner, size: int, *, other_than: str) -> None:
    if size > conf().max_file_bytes:
        raise OverFileLimit("max_file_bytes")
    others = _counted(owner).exclude(public_id=other_than)
    used = others.aggregate(count=Count("id"), bytes=Sum("size", default=0))
    if used["count"] >= conf().max_user_files:
        raise OverFileLimit("max_user_files")
    if used["bytes"] + size > conf().max_user_file_bytes:
        raise OverFileLimit("max_user_file_bytes")
