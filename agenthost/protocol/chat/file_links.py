"""A reply's files as Markdown links after its text, which is all that a chat client shows."""

import re
from typing import Any

# The fragment names the message, which tells a replay from chats that have the same text and other files.
_LINK = re.compile(r"\[(?:[^\\\]\n]|\\.)*\]\(\S*/files/file-[0-9a-f]{32}/content#(msg_\w+)\)")
_STORED_ID = re.compile(r"msg_[0-9a-f]{32}")
_SPECIAL = re.compile(r"[\\`*_\[\]<>&!$|~]")
_LONGEST = 4096


def url_of(files_url: str, cited: dict[str, Any]) -> str:
    return f"{files_url}/{cited['file_id']}/content"


def link(files_url: str, cited: dict[str, Any], message_id: str) -> str:
    name = _SPECIAL.sub(r"\\\g<0>", cited["filename"])
    return f"[{name}]({url_of(files_url, cited)}#{message_id})"


def without_links(text: str) -> tuple[str, str | None]:
    """The text as the host has stored it, and the id of a message that it is from if its links give one."""
    end, message_id = len(text.rstrip()), None
    while text.endswith(")", 0, end):
        start = text.rfind("\n", 0, end) + 1
        if end - start > _LONGEST or not (found := _LINK.fullmatch(text, start, end)):
            break
        message_id, end = message_id or found[1], start
        while end and text[end - 1] in "\r\n":
            end -= 1
    if message_id is None:
        return text, None
    return text[:end], message_id if _STORED_ID.fullmatch(message_id) else None
