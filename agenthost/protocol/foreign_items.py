"""Items that only another provider can have made or can read. A history that began there still holds them."""

import re
from typing import Any

from agenthost.protocol.errors import ApiError
from agenthost.protocol.ids import COMPACTION_MARK
from agenthost.protocol.items import Item

_CALLS = (
    "apply_patch",
    "clock",
    "computer",
    "custom_tool",
    "local_shell",
    "shell",
    "video_metadata",
    "video_read",
)
KINDS = frozenset(
    {
        *(f"{tool}_call{end}" for tool in _CALLS for end in ("", "_output")),
        *(f"{tool}_call" for tool in ("code_interpreter", "file_search", "image_generation", "web_search")),
        *("tool_search_call", "tool_search_output", "program", "program_output", "mcp_list_tools"),
        *("additional_tools", "configuration_update", "current_time_reminder", "reasoning_deadline"),
        "compaction_trigger",
    }
)
_OWN_REASONING_ID = re.compile(r"rs_[0-9a-f]{32}")
_INDEXED = re.compile(r"(input|items)\[(\d+)\](.*)")


class Remaining(list[Item]):
    """The items that are left once some have been skipped, and the index at which each was sent."""

    def __init__(self, items: list[Item], indexes: list[int]) -> None:
        super().__init__(items)
        self.indexes = indexes


def is_foreign(sent: dict[str, Any]) -> bool:
    match sent.get("type"):
        case "reasoning":  # The host never encrypts its own.
            item_id = str(sent.get("id") or "")
            return bool(
                sent.get("encrypted_content") or (item_id and not _OWN_REASONING_ID.fullmatch(item_id))
            )
        case "compaction":
            return not str(sent.get("encrypted_content")).startswith(COMPACTION_MARK)
        case str(kind):
            return kind in KINDS
    return False


def as_sent(error: ApiError, items: list[Item]) -> ApiError:
    """An error about one of `items`, with the index that it had in the request."""
    named = _INDEXED.fullmatch(error.param or "")
    if not (named and isinstance(items, Remaining) and int(named[2]) < len(items)):
        return error
    return error.about(f"{named[1]}[{items.indexes[int(named[2])]}]{named[3]}")
