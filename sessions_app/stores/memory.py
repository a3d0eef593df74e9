"""What an agent remembers of a user, across sessions."""

import json
from collections.abc import Collection, Sequence
from itertools import chain
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet

from sessions_app import clock, codec
from sessions_app.conf import conf
from sessions_app.models import Memory
from sessions_app.scopes import Owner
from sessions_app.stores import steps

FEW_FOLDERS = 8


def entries(owner: Owner, agent: str, key: str | None = None) -> list[tuple[str, Any]]:
    """Every key and value, or just the one under `key`."""
    return sorted((opened(owner, row) for row in _rows(owner, agent, key)), key=lambda entry: entry[0])


def newest(
    owner: Owner, agent: str, folder: Sequence[str], before: int | None, limit: int
) -> list[tuple[int, str, Any]]:
    """The position, key and value of the newest entries that may be in `folder` or below it."""
    rows, prefix = _rows(owner, agent, None), _folder(owner, folder)
    older = (rows if before is None else rows.filter(id__lt=before)).order_by("-id")
    if prefix and (folders := _few_folders(rows, prefix)) is not None:
        # An index lists each folder's newest, however much else has been stored since.
        ids = (older.filter(folder=one).values_list("id", flat=True)[:limit] for one in [None, *folders])
        found = rows.filter(id__in=sorted(chain(*ids), reverse=True)[:limit])
    else:
        found = older.filter(Q(folder=None) | Q(folder__startswith=prefix))[:limit]
    return [(row.id, *opened(owner, row)) for row in sorted(found, key=lambda row: -row.id)]


def replace(
    owner: Owner, agent: str, key: str, entry: bytes | None, folder: Sequence[str], *, held: bool
) -> None:
    """Drop the value under `key`, and store `entry` if there is one. Needs the owner's lock."""
    if held:
        _rows(owner, agent, key).update(deleted_at=clock.now())
    elif _rows(owner, agent, key).delete()[0] and entry is None:
        steps.forget_memory(owner, agent)
    if entry is not None:
        row = Memory(
            end_user_id=owner.id,
            agent=agent,
            key_digest=key_digest(owner, agent, key),
            folder=_folder(owner, folder),
        )
        row.entry = codec.stored(owner, row, "entry", entry)
        row.save()


def destroy_hidden(owner: Owner) -> None:
    """Destroy what was replaced or deleted under a hold."""
    rows = Memory.objects.of(owner)
    hidden = rows.filter(deleted_at__isnull=False)
    current = rows.filter(agent=OuterRef("agent"), key_digest=OuterRef("key_digest"), deleted_at=None)
    for agent in set(hidden.filter(~Exists(current)).values_list("agent", flat=True)):
        steps.forget_memory(owner, agent)
    hidden.delete()


def has_all(owner: Owner, agent: str, keys: Collection[str]) -> bool:
    """Counts those that a hold keeps."""
    wanted, size = [key_digest(owner, agent, key) for key in keys], conf().batch_size
    digests = Memory.objects.of(owner).filter(agent=agent).values_list("key_digest", flat=True)
    batches = (wanted[start : start + size] for start in range(0, len(wanted), size))
    return all(set(digests.filter(key_digest__in=batch)) == set(batch) for batch in batches)


def opened(owner: Owner, row: Memory) -> tuple[str, Any]:
    """Its key and value."""
    key, value = json.loads(codec.decode(owner, row.place("entry"), row.entry))
    if key_digest(owner, row.agent, key) != row.key_digest:
        raise codec.Tampered
    return key, value


def key_digest(owner: Owner, agent: str, key: str) -> str:
    return codec.digest(owner, "memory", agent, key)


def _rows(owner: Owner, agent: str, key: str | None) -> QuerySet[Memory]:
    rows = Memory.objects.of(owner).filter(agent=agent, deleted_at=None)
    return rows if key is None else rows.filter(key_digest=key_digest(owner, agent, key))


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


def _folder(owner: Owner, labels: Sequence[str]) -> str:
    return "".join(codec.digest(owner, "folder", label)[:4] for label in labels[:16])
