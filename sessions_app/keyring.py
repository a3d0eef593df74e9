"""The stored keys, which the secret wraps. They wrap each user's own key, and sign the audit chain."""

import base64
import hmac
import json
import secrets
from collections.abc import Sequence
from datetime import datetime

from cryptography.exceptions import InvalidTag
from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from sessions_app import cursors
from sessions_app.conf import conf
from sessions_app.models import SealKey

Place = Sequence[str | int]
Keys = dict[int, bytes]

# By id and time of creation, which tell a new database's key from the same key under a new secret.
_opened: dict[tuple[int, datetime], bytes] = {}
_last_loaded: Keys = {}


class Tampered(Exception):
    """Stored bytes were altered, or belong to another row or user."""


class WrongSecret(ImproperlyConfigured):
    """The secret does not open the stored keys."""


def load() -> Keys:
    """The keys that the database has now. Whatever writes asks again, since it may have been made anew."""
    global _last_loaded
    keys = {}
    # By position, since `backup` and `migrate` also read 1.0.0's table, whose last column has another name.
    for key_id, wrapped, created_at in cursors.fetch(f"SELECT * FROM {SealKey._meta.db_table}"):
        if (key := _opened.get((key_id, created_at))) is None:
            key = _opened[key_id, created_at] = open_with_secret(bytes(wrapped))
        keys[key_id] = key
    if not keys:
        raise WrongSecret("This database has no stored key. Run `agenthost migrate`.")
    _last_loaded = keys
    return keys


def check_secret() -> None:
    """Raise WrongSecret unless the secret, or one of its fallbacks, opens the keys."""
    _opened.clear()
    load()


def open_with_secret(wrapped: bytes) -> bytes:
    try:
        return MultiFernet(_wrappers()).decrypt(wrapped)
    except InvalidToken:
        raise WrongSecret(
            "AGENTHOST_SECRET_KEY is not the secret that this database was written with. Set the right "
            "one, or to rotate it, list the old one in AGENTHOST_SECRET_KEY_FALLBACKS."
        ) from None


def create_first_key() -> None:
    if not SealKey.objects.exists():
        SealKey.objects.create(wrapped=_wrappers()[0].encrypt(secrets.token_bytes(32)))


def under_old_secrets() -> list[SealKey]:
    """The keys that the secret itself does not open."""
    rows = []
    for row in SealKey.objects.all():
        try:
            _wrappers()[0].decrypt(bytes(row.wrapped))
        except InvalidToken:
            rows.append(row)
    return rows


def rewrap(row: SealKey) -> None:
    row.wrapped = _wrappers()[0].encrypt(open_with_secret(bytes(row.wrapped)))
    row.save(update_fields=["wrapped"])


def encrypt(keys: Keys, place: Place, data: bytes) -> bytes:
    """The key's id (4 bytes), a nonce (12 bytes), and AES-GCM's output."""
    key_id, nonce = max(keys), secrets.token_bytes(12)
    return key_id.to_bytes(4) + nonce + _cipher(keys[key_id]).encrypt(nonce, data, json.dumps(place).encode())


def decrypt(place: Place, stored: bytes) -> bytes:
    try:
        return _decrypt(_last_loaded, place, stored)
    except Tampered:
        return _decrypt(load(), place, stored)


def signature(keys: Keys, place: Place, data: bytes, key_id: int | None = None) -> bytes:
    """The key's id (4 bytes) and an HMAC-SHA256."""
    key_id = max(keys) if key_id is None else key_id
    mac = hmac.new(keys[key_id], json.dumps(place).encode(), "sha256")
    mac.update(data)
    return key_id.to_bytes(4) + mac.digest()


def verify(keys: Keys, place: Place, data: bytes, claimed: bytes) -> bool:
    key_id = int.from_bytes(claimed[:4])
    return key_id in keys and hmac.compare_digest(signature(keys, place, data, key_id), claimed)


def derived_id(keys: Keys, *place: str | int) -> str:
    """An id that looks random, and is the same in every backup and copy of this database."""
    return signature(keys, ("id", *place), b"", min(keys))[-16:].hex()


def _decrypt(keys: Keys, place: Place, stored: bytes) -> bytes:
    try:
        cipher = _cipher(keys[int.from_bytes(stored[:4])])
        return cipher.decrypt(stored[4:16], stored[16:], json.dumps(place).encode())
    except (InvalidTag, KeyError, ValueError):
        raise Tampered from None


def _cipher(key: bytes) -> AESGCM:
    return AESGCM(hmac.digest(key, b"agenthost encryption", "sha256"))


def _wrappers() -> list[Fernet]:
    given = [conf().secret_key or settings.SECRET_KEY, *conf().secret_key_fallbacks]
    derived = (
        hmac.digest(secret.encode(), b"agenthost seal key", "sha256")
        for secret in (*given, *settings.SECRET_KEY_FALLBACKS)
    )
    return [Fernet(base64.urlsafe_b64encode(key)) for key in derived]
