"""Ids that the host mints, and the forms that it accepts."""

import os
import re
import secrets

CONVERSATION_ID = re.compile(r"[A-Za-z0-9_-]{1,128}")
RESPONSE_ID = re.compile(r"resp_[A-Za-z0-9]{50}")
# Visible ASCII: safe in a text column, a URL query and a log line.
ITEM_ID = re.compile(r"[!-~]{1,255}")
# Marks the call id of a question, so that ordinary function outputs need no look-up.
QUESTION_PREFIX = "ask"
# Starts the content of a compaction item that the host made.
COMPACTION_MARK = "ahc_"
_DRAWN_AT_ONCE = 128
_spare: list[str] = []
os.register_at_fork(after_in_child=_spare.clear)


def new_id(prefix: str) -> str:
    return f"{prefix}_{_random()}"


def new_partition() -> str:
    return _random()[:18]


def new_response_id(partition: str) -> str:
    return f"resp_{partition}{_random()}"


def partition_of(response_id: str) -> str:
    return response_id[5:23]


def _random() -> str:
    """32 hex digits. Many are drawn at once, since each call to the system gives up the GIL."""
    while True:
        try:
            return _spare.pop()
        except IndexError:
            _spare.extend(secrets.token_bytes(16 * _DRAWN_AT_ONCE).hex(" ", 16).split())
