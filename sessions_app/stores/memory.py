"""What an agent remembers of a user, across sessions."""

import hashlib
import json
from collections.abc import Sequence
from itertools import chain
from typing import Any

from django.db.models import Q, QuerySet
from django.utils import timezone

from sessions_app import seals
from sessions_app.models import Memory
from sessions_app.scopes import Owner

FEW_FOLDERS = 8


def entries(owner: Owner, agent: str, key: str | None = None) -> list[tuple[str, Any]]:
    """Every key and value, or just the one under `key`."""
    return sorted((_opened(owner, row) for row in _rows(owner, agent, key)), key=lambda entry: entry[0])


def newest(
    owner: Owner, agent: str, folder: Sequence[str], before: int | None, limit: int
) -> list[tuple[int, str, Any]]:
    """The position, key and value of the newest entries that may be in `folder` or below it."""
    rows, prefix = _rows(owner, agent, None), _folder(folder)
    older = (rows if before is None else rows.filter(id__lt=before)).order_by("-id")
    if prefix and (folders := _few_folders(rows, prefix)) is not None:
        # An index lists each folder's newest, however much else has been stored since.
        ids = (older.filter(folder=one).values_list("id", flat=True)[:limit] for one in [None, *folders])
        found = rows.filter(id__in=sorted(chain(*ids), reverse=True)[:limit])
    else:
        found = older.filter(Q(folder=None) | Q(folder__startswith=prefix))[:limit]
    return [(row.id, *_opened(owner, row)) for row in sorted(found, key=lambda row: -row.id)]


def replace(
    owner: Owner, agent: str, key: str, entry: bytes | None, folder: Sequence[str], *, held: bool
) -> None:
    """Drop the value under `key`, and store `entry` if there is one. Needs the owner's lock."""
    if held:
        _rows(owner, agent, key).update(deleted_at=timezone.now())
    else:
        _rows(owner, agent, key).delete()
    if entry is not None:
        sealed = seals.seal(_place(owner, agent, _digest(key)), entry)
        Memory(
            end_user_id=owner.id, agent=agent, key_digest=_digest(key), entry=sealed, folder=_folder(folder)
        ).save()


def _rows(owner: Owner, agent: str, key: str | None) -> QuerySet[Memory]:
    rows = Memory.objects.of(owner).filter(agent=agent, deleted_at=None)
    return rows if key is None else rows.filter(key_digest=_digest(key))


def _few_folders(rows: QuerySet[Memory], prefix: str) -> list[str] | None:
    """The folders that start so, or None if there are too many to read one by one."""
    # Digests are hexadecimal, so "g" comes after all that follows the prefix.
    names = rows.filter(folder__lt=prefix + "g").order_by("folder").values_list("folder", flat=True)
    found: list[str] = []
    while name := (names.filter(folder__gt=found[-1]) if found else names.filter(folder__gte=prefix)).first():
        if len(found) == FEW_FOLDERS:
            return None
        found.append(name)
    return found


def _opened(owner: Owner, row: Memory) -> tuple[str, Any]:
    key, value = json.loads(seals.unseal(_place(owner, row.agent, row.key_digest), row.entry))
    return key, value


def _folder(labels: Sequence[str]) -> str:
    return "".join(_digest(label)[:4] for label in labels[:16])


def _place(owner: Owner, agent: str, digest: str) -> seals.Place:
    return (owner.tenant, owner.user_id, agent, "memory", digest)


def _digest(key: str) -> str:
    return hashlib.sha256(json.dumps(key).encode()).hexdigest()
