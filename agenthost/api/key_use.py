"""Records when keys were last used. No request waits for that write, or fails with it."""

import time

from sessions_app import db
from sessions_app.stores import keys

# A process records a key's use at most once in this time.
INTERVAL_SECONDS = 600

_noted_at: dict[str, float] = {}


def note(key: str) -> None:
    """Only for a key that was accepted, so that strangers cannot fill the memory."""
    prefix, now = key[: keys.PREFIX_LENGTH], time.monotonic()
    if now >= _noted_at.get(prefix, float("-inf")) + INTERVAL_SECONDS:
        _noted_at[prefix] = now
        db.ahead(lambda: keys.mark_used(prefix), writing=True)
