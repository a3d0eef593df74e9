"""The plain agent on a host whose codec does nothing, to measure what the real one costs."""

import tests.bench.hosted.ours_plain  # noqa: F401
from sessions_app import codec


def split(owner, values, places):
    start, found = 0, []
    for _, length in places:
        found.append(values[start : (start := start + length)])
    return found


codec.encode = lambda owner, place, data, compress=True: data
codec.decode_joined = split
