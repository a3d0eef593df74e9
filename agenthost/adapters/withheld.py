"""The items that an agent took out of its own history, or changed, as a filter or a redaction does.

They must stay out when that history has to be built from the host's items again.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from agenthost.agents.turn import Turn
from agenthost.protocol.items import Item

_NOTE = "withheld"
_CONTENT_KEYS = ("text", "refusal", "image_url", "file_data", "file_url", "file_id", "data")


def withheld_before_deletion(turn: Turn) -> list[str]:
    """The ids that were withheld in the turns whose checkpoints a deletion took."""
    return [item_id for notes in turn.missed_notes or () for item_id in notes.get(_NOTE, ())]


def note_withheld(turn: Turn, items: Sequence[Item], messages: Any) -> list[str]:
    """Record and return the ids of the `items` that `messages`, as JSON values, do not hold word for word."""
    strings = set(_strings(messages))
    joined = "\0".join(strings)
    ids = [
        item["id"] for item in items if not all(text in strings or text in joined for text in _content(item))
    ]
    if ids:
        turn.notes.setdefault(_NOTE, []).extend(ids)
    return ids


def without_ids(items: Iterable[Item], ids: Iterable[str]) -> list[Item]:
    withheld = set(ids)
    return [item for item in items if item["id"] not in withheld]


def _content(item: Item) -> list[str]:
    """A function call has none, since it is shown only with its result."""
    shown: Any = (
        item.get("content")
        or item.get("output")
        or item.get("reason")
        or item.get("error", {}).get("content")
    )
    shown = [{"text": shown}] if isinstance(shown, str) else shown if isinstance(shown, list) else []
    parts = [
        part.get("input_audio", part)
        for part in (*shown, *item.get("attachments", ()))
        if isinstance(part, dict)
    ]
    return [value for part in parts for key, value in part.items() if key in _CONTENT_KEYS]


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _strings(member)
