"""Stores each version of a payload as its difference from an earlier one.

Version n is compressed by zstd with version `n & (n - 1)` as its dictionary, so reading it takes
one step for each bit set in n, and a growing state costs n log n instead of n squared.
"""

import zstandard

# A smaller payload is stored whole: it would save little, and keep its base from being pruned.
SMALL = 1024


def bases_needed(version: int) -> int:
    return version.bit_count()


def compress(data: bytes, base: bytes) -> bytes:
    if not base:
        return zstandard.compress(data, 3)
    # The default tables index only the end of a large base: 200 bytes added to 4 MB would cost 3 MB.
    reach = min(max((len(base) + len(data)).bit_length(), 10), zstandard.WINDOWLOG_MAX)
    tables = min(max(len(base).bit_length() - 1, 10), 25)
    tuned = zstandard.ZstdCompressionParameters.from_level(
        3, source_size=len(data), dict_size=len(base), window_log=reach, hash_log=tables, chain_log=tables
    )
    return zstandard.ZstdCompressor(dict_data=_dictionary(base), compression_params=tuned).compress(data)


def decompress(stored: bytes, base: bytes) -> bytes:
    return zstandard.ZstdDecompressor(
        dict_data=_dictionary(base) if base else None, max_window_size=2**zstandard.WINDOWLOG_MAX
    ).decompress(stored)


def _dictionary(base: bytes) -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(base, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
