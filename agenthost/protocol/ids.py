"""Ids that the host mints, and the forms that it accepts."""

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


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(16)}"


def new_ids(prefix: str, count: int) -> list[str]:
    """With one call to the system, since each gives up the GIL."""
    digits = secrets.token_hex(16 * count)
    return [f"{prefix}_{digits[at : at + 32]}" for at in range(0, len(digits), 32)]


def new_partition() -> str:
    return secrets.token_hex(9)


def new_response_id(partition: str) -> str:
    return f"resp_{partition}{secrets.token_hex(16)}"


def partition_of(response_id: str) -> str:
    return response_id[5:23]
