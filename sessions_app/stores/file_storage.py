"""Where a file's encrypted chunks are: in the database, or in the storage that AGENTHOST_FILE_STORAGE names.

A storage may be slow, so it is never called on a thread that requests share for the database.
"""

import logging
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from django.core.files.base import ContentFile
from django.core.files.storage import Storage, storages
from django.db.models import Q, QuerySet

from sessions_app import clock, codec, cursors
from sessions_app.conf import conf
from sessions_app.models import FileChunk, StorageObject
from sessions_app.models.files import chunk_place
from sessions_app.scopes import Owner
from sessions_app.sql import rows
from sessions_app.stores import files

logger = logging.getLogger(__name__)
REMOVED_AT_ONCE = 50
# Chunks pass the ORM by, which sends PostgreSQL their hexadecimal text and leaves it in reference cycles.
_SELECT_CHUNK = (
    "SELECT encrypted_body FROM sessions_app_filechunk"
    " WHERE end_user_id = %s AND file_id = %s AND position = %s"
)


class StorageFailed(Exception):
    """The storage is down or misconfigured. The cause is in the log."""


class ObjectLost(StorageFailed):
    """The storage answers, and has no such object."""


class Chunk(NamedTuple):
    """A piece of a file as the database has it: its encrypted bytes, or where they are."""

    place: str
    stored: codec.Bytes | StorageObject

    def read(self, owner: Owner) -> bytes:
        if not isinstance(self.stored, StorageObject):
            return codec.decode(owner, self.place, self.stored)
        with _using(self.stored) as storage, storage.open(self.stored.name) as file:
            value = file.read(2 * files.CHUNK_BYTES)
        return codec.decode(owner, self.place, value)


def chunk(owner: Owner, file_id: str, position: int) -> Chunk:
    """Of a file that the caller has found among the owner's."""
    found = cursors.fetch(_SELECT_CHUNK, owner.id, file_id, position, binary=True)
    stored = (
        found[0][0] if found else StorageObject.objects.filter(file_id=file_id, position=position).first()
    )
    if stored is None:
        raise codec.Tampered
    return Chunk(chunk_place(file_id, position), stored)


def insert(owner: Owner, file_id: str, position: int, value: bytes) -> None:
    rows.insert(FileChunk(end_user_id=owner.id, file_id=file_id, position=position, body=value))


def chunk_count(size: int) -> int:
    return -(-size // files.CHUNK_BYTES)


def announce(file_id: str, position: int) -> StorageObject:
    """Record an object that is about to be saved, under a name that says nothing."""
    name = secrets.token_hex(16)
    return StorageObject.objects.create(
        file_id=file_id,
        position=position,
        storage=conf().file_storage,
        name=f"agenthost/{name[:2]}/{name}",
        saving_until=files.writing_deadline(),
    )


def save(row: StorageObject, value: bytes) -> None:
    with _using(row) as storage:
        row.name = storage.save(row.name, ContentFile(value))


def confirm(row: StorageObject) -> None:
    """Record that the save is over. If the file went meanwhile, the object is now due for removal."""
    if not StorageObject.objects.filter(id=row.id).update(name=row.name, saving_until=None):
        StorageObject.objects.create(position=row.position, storage=row.storage, name=row.name)


def unused(**which: object) -> QuerySet[StorageObject]:
    return StorageObject.objects.filter(file_id=None, **which)


def removable(**which: object) -> list[StorageObject]:
    """One batch of the unused objects that can no longer be on their way."""
    arrived = Q(saving_until=None) | ~Q(saving_until__range=(clock.now(), files.writing_deadline()))
    return list(unused(**which).filter(arrived).order_by("id")[:REMOVED_AT_ONCE])


def remove(objects: list[StorageObject]) -> None:
    for row in objects:
        with _using(row) as storage, suppress(FileNotFoundError):
            storage.delete(row.name)


def forget(objects: list[StorageObject]) -> None:
    StorageObject.objects.filter(id__in=[row.id for row in objects]).delete()


def remove_unused(**which: object) -> bool:
    """Returns whether none is left. What a failing storage keeps waits for the next prune."""
    for storage in set(unused(**which).values_list("storage", flat=True).distinct()):
        with suppress(StorageFailed):
            while objects := removable(storage=storage, **which):
                remove(objects)
                forget(objects)
    return not unused(**which).exists()


@contextmanager
def _using(row: StorageObject) -> Iterator[Storage]:
    try:
        yield storages[row.storage]
    except Exception as error:  # Each backend has errors of its own.
        logger.error("The file storage %r failed at %s.", row.storage, row.name, exc_info=error)
        raise (ObjectLost if isinstance(error, FileNotFoundError) else StorageFailed) from error
