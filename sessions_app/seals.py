"""Seals bind stored bytes to their owner and place. They prove origin, and do not encrypt.

A sealed value is the key's id (4 bytes), an HMAC-SHA256 (32 bytes), and the data.
"""

import base64
import hmac
import json
import secrets
from collections.abc import Sequence
from functools import cache

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from sessions_app.conf import conf
from sessions_app.models import SealKey

SIZE = 36
Place = Sequence[str | int]
Bytes = bytes | memoryview


class BrokenSeal(Exception):
    """Stored bytes were altered, or belong to someone else."""


class WrongSecret(ImproperlyConfigured):
    """The secret does not open the stored keys."""


def seal(place: Place, data: bytes = b"") -> bytes:
    return signature(place, data) + data


def unseal(place: Place, sealed: Bytes) -> bytes:
    data = bytes(sealed[SIZE:])
    if not verify(place, data, bytes(sealed[:SIZE])):
        raise BrokenSeal
    return data


def contents(sealed: Bytes) -> bytes:
    """The data without a check, for operators to read. Never decode it as anything but JSON."""
    return bytes(sealed[SIZE:])


def signature(place: Place, data: bytes, key_id: int | None = None) -> bytes:
    keys = _keys()
    key_id = max(keys) if key_id is None else key_id
    mac = hmac.new(keys[key_id], json.dumps(place).encode(), "sha256")
    mac.update(data)
    return key_id.to_bytes(4) + mac.digest()


def verify(place: Place, data: bytes, claimed: bytes) -> bool:
    key_id = int.from_bytes(claimed[:4])
    return key_id in _keys() and hmac.compare_digest(signature(place, data, key_id), claimed)


def create_first_key() -> None:
    if not SealKey.objects.exists():
        SealKey.objects.create(wrapped=_wrappers()[0].encrypt(secrets.token_bytes(32)))
    _keys.cache_clear()


def check_secret() -> None:
    """Raise WrongSecret unless the keys open, and rewrap those that needed a fallback."""
    _keys.cache_clear()
    _keys()
    current = _wrappers()[0]
    for row in SealKey.objects.all():
        try:
            current.decrypt(bytes(row.wrapped))
        except InvalidToken:
            row.wrapped = MultiFernet(_wrappers()).rotate(bytes(row.wrapped))
            row.save(update_fields=["wrapped"])


@cache
def _keys() -> dict[int, bytes]:
    wrappers = MultiFernet(_wrappers())
    try:
        keys = {row.id: wrappers.decrypt(bytes(row.wrapped)) for row in SealKey.objects.all()}
    except InvalidToken:
        raise WrongSecret(
            "AGENTHOST_SECRET_KEY is not the secret that this database was written with. Set the right "
            "one, or to rotate it, list the old one in AGENTHOST_SECRET_KEY_FALLBACKS."
        ) from None
    if not keys:
        raise WrongSecret("This database has no seal key. Run `agenthost migrate`.")
    return keys


def _wrappers() -> list[Fernet]:
    given = [conf().secret_key or settings.SECRET_KEY, *conf().secret_key_fallbacks]
    derived = (
        hmac.digest(secret.encode(), b"agenthost seal key", "sha256")
        for secret in (*given, *settings.SECRET_KEY_FALLBACKS)
    )
    return [Fernet(base64.urlsafe_b64encode(key)) for key in derived]
