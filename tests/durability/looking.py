"""Searches stored bytes for content, compressed or not."""

import re
from contextlib import suppress

from backports import zstd

_FRAME = re.compile(re.escape(bytes.fromhex("28b52ffd")))


def in_the_clear(wanted, stored):
    """Those of `wanted` that are in `stored`, as they are, in hexadecimal, or inside a zstd frame."""
    unpacked = [stored]
    for start in _FRAME.finditer(stored):
        with suppress(zstd.ZstdError):
            unpacked.append(zstd.ZstdDecompressor().decompress(stored[start.start() :][: 2**20], 2**24))
    return [one for one in wanted if any(one in data or one.hex().encode() in data for data in unpacked)]
