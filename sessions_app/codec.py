"""The one way in which users' content is stored: compressed, then encrypted with its owner's own key.

A value is a format byte, its plain size if it is compressed (4 bytes), a nonce (12 bytes), and AES-GCM's
output. The associated data is its place, so it opens only in the row and column that it was written for.
"""

import hashlib
import hmac
import json
import os
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from sessions_app import compression, keyring
from sessions_app.keyring import Tampered
from sessions_app.models import UserData
from sessions_app.scopes import Owner

__all__ = [
    "Tampered",
    "decode",
    "decode_joined",
    "digest",
    "encode",
    "has_key",
    "plain_size",
    "read",
    "short_digest",
    "stored",
]

Bytes = bytes | memoryview
PLAIN, COMPRESSED = b"\x01", b"\x02"
# A smaller value would gain little, and each call of zstd gives up the GIL.
COMPRESS_FROM = 1024
_PLAIN_BYTE = PLAIN[0]
_OVERHEAD = 1 + 12 + 16


class _UserKeys(NamedTuple):
    cipher: AESGCM
    for_digests: bytes


def new_user_key(keys: keyring.Keys, tenant: str, user_id: str) -> bytes:
    """A random key, wrapped so that it opens only for this user."""
    return keyring.encrypt(keys, ("user key", tenant, user_id), os.urandom(32))


def has_key(owner: Owner) -> bool:
    """False if the owner's key was altered, so that nothing can be read or written for them."""
    try:
        return bool(_keys_of(owner))
    except Tampered:
        return False


def encode(owner: Owner, place: str, data: bytes, *, compress: bool = True) -> bytes:
    header, bound_to, nonce = PLAIN, place.encode(), os.urandom(12)
    if compress and len(data) >= COMPRESS_FROM and len(smaller := compression.compress(data)) < len(data):
        header, data = COMPRESSED + len(data).to_bytes(4), smaller
        bound_to += header
    return b"".join((header, nonce, _keys_of(owner).cipher.encrypt(nonce, data, bound_to)))


def decode(owner: Owner, place: str, value: Bytes) -> bytes:
    """Raises Tampered unless this very value was written for this owner and place."""
    return decode_joined(owner, value, [(place.encode(), len(value))])[0]


def decode_joined(owner: Owner, values: Bytes, places: Iterable[tuple[bytes, int]]) -> list[bytes]:
    """Decode values that follow one another, given the place and length of each."""
    # Slicing a view costs more than copying a small value.
    data = bytes(values) if len(values) < 2**21 else memoryview(values)
    decrypt, end, found = _keys_of(owner).cipher.decrypt, 0, []
    try:
        for place, length in places:
            start, end = end, end + length
            if data[start] == _PLAIN_BYTE:
                found.append(decrypt(data[start + 1 : start + 13], data[start + 13 : end], place))
            else:
                header, nonce = data[start : start + 5], data[start + 5 : start + 17]
                found.append(compression.decompress(decrypt(nonce, data[start + 17 : end], place + header)))
    except (InvalidTag, IndexError, ValueError):
        raise Tampered from None
    return found


def plain_size(value: Bytes) -> int:
    """What decoding it would give, so that room can be made first."""
    return int.from_bytes(value[1:5]) if value[:1] == COMPRESSED else max(len(value) - _OVERHEAD, 0)


def stored(owner: Owner, row: UserData, field: str, data: bytes) -> bytes:
    """What to put into a row's encrypted field. No content is an empty value."""
    return encode(owner, row.place(field), data) if data else b""


def read(owner: Owner, row: UserData, field: str) -> bytes:
    value = getattr(row, field)
    return decode(owner, row.place(field), value) if value else b""


def digest(owner: Owner, *parts: str) -> str:
    """For finding equal content within one user's. Without their key, it cannot confirm a guess."""
    return hmac.digest(_keys_of(owner).for_digests, json.dumps(parts).encode(), "sha256").hex()


def short_digest(owner: Owner, data: bytes) -> str:
    """As `digest`, in half the length. Every turn takes several, and HMAC would give up the GIL for each."""
    return hashlib.blake2b(data, key=_keys_of(owner).for_digests, digest_size=16).hexdigest()


def _keys_of(owner: Owner) -> _UserKeys:
    return _unwrapped(owner.tenant, owner.user_id, owner.data_key)


@lru_cache(maxsize=256)
def _unwrapped(tenant: str, user_id: str, wrapped: bytes) -> _UserKeys:
    key = keyring.decrypt(("user key", tenant, user_id), wrapped)
    return _UserKeys(AESGCM(hmac.digest(key, b"content", "sha256")), hmac.digest(key, b"digests", "sha256"))
