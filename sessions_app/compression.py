"""zstd, for a value alone or as its difference from another."""

import sys

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_WIDEST_WINDOW = zstd.CompressionParameter.window_log.bounds()[1]


def compress(data: bytes, base: bytes = b"") -> bytes:
    if not base:
        return zstd.compress(data)
    # Without these, zstd matches only the end of a large base: 200 bytes added to 24 MB would cost 6 MB.
    options: dict[int, int] = {
        zstd.CompressionParameter.window_log: min(
            max((len(base) + len(data)).bit_length(), 10), _WIDEST_WINDOW
        ),
        zstd.CompressionParameter.enable_long_distance_matching: True,
    }
    return zstd.compress(data, options=options, zstd_dict=_as_prefix(base))


def decompress(stored: bytes, base: bytes = b"") -> bytes:
    options: dict[int, int] = {zstd.DecompressionParameter.window_log_max: _WIDEST_WINDOW}
    return zstd.decompress(stored, zstd_dict=_as_prefix(base) if base else None, options=options)


def _as_prefix(base: bytes) -> tuple[zstd.ZstdDict, int]:
    # zstd takes no dictionary under 8 bytes. Differences count back from its end, so padding changes none.
    return zstd.ZstdDict(base.rjust(8), is_raw=True).as_prefix
