"""What an agent remembers of a user, across sessions."""

import hashlib
import json
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone

from sessions_app import seals
from sessions_app.models import Memory
from sessions_app.scopes import Owner


def entries(owner: Owner, agent: str, key: str | None = None) -> list[tuple[str, Any]]:
    """Every key and value, or just the one under `key`."""
    rows = _rows(owner, agent, key)
    found = [json.loads(seals.unseal(_place(owner, agent, row.key_digest), row.entry)) for row in rows]
    return sorted(((key, value) for key, value in found), key=lambda entry: entry[0])


def encode(key: str, value: Any) -> bytes:
    return json.dumps([key, value], allow_nan=False).encode()


def replace(owner: Owner, agent: str, key: str, entry: bytes | None, *, held: bool) -> None:
    """Drop the value under `key`, and store `entry` if there is one. Needs the owner's lock."""
    if held:
        _rows(owner, agent, key).update(deleted_at=timezone.now())
    else:
        _rows(owner, agent, key).delete()
    if entry is not None:
        sealed = seals.seal(_place(owner, agent, _digest(key)), entry)
        Memory(end_user_id=owner.id, agent=agent, key_digest=_digest(key), entry=sealed).save()


def _rows(owner: Owner, agent: str, key: str | None) -> QuerySet[Memory]:
    rows = Memory.objects.of(owner).filter(agent=agent, deleted_at=None)
    return rows if key is None else rows.filter(key_digest=_digest(key))


def _place(owner: Owner, agent: str, digest: str) -> seals.Place:
    return (owner.tenant, owner.user_id, agent, "memory", digest)


def _digest(key: str) -> str:
    return hashlib.sha256(json.dumps(key).encode()).hexdigest()
