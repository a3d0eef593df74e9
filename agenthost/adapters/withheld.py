"""The items that an agent took out of its own history, or changed, as a filter or a redaction does.

They must stay out when that history has to be built from the host's items again.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from agenthost.agents.turn import Turn
from agenthost.protocol.items import Item, text_of

_NOTE, _REDACTED = "withheld", "redacted"
_CONTENT_KEYS = ("text", "refusal", "image_url", "file_data", "file_url", "file_id")


def before_deletion(turn: Turn) -> list[str]:
    """The ids that were withheld in the turns whose checkpoints a deletion took."""
    return [item_id for notes in turn._missed_notes or () for item_id in notes.get(_NOTE, ())]


def note(turn: Turn, items: Sequence[Item], messages: Any) -> list[str]:
    """Record and return the ids of the `items` that `messages`, as JSON values, do not hold word for word."""
    strings = set(_strings(messages))
    joined = "\0".join(strings)
    ids = [
        item["id"] for item in items if not all(text in strings or text in joined for text in _content(item))
    ]
    if ids:
        turn._notes.setdefault(_NOTE, []).extend(ids)
    return ids


def note_redactions(turn: Turn, items: Iterable[Item], texts: Mapping[str, str]) -> None:
    """Record the words of these messages that are missing from the agent's own text under their id."""
    for item in items:
        if item["id"] in texts and item["type"] == "message":
            kept = set(texts[item["id"]].split())
            gone = [index for index, word in enumerate(text_of(item).split()) if word not in kept]
            turn._notes.setdefault(_REDACTED, {})[item["id"]] = gone


def redacted(turn: Turn, items: Iterable[Item], ids: Iterable[str]) -> list[Item]:
    """Like `without`, but after a deletion a message that was only changed keeps its other words."""
    withheld = set(ids)
    gone = {
        key: set(its) for notes in turn._missed_notes or () for key, its in notes.get(_REDACTED, {}).items()
    }

    def rest_of(item: Item) -> Item:
        words = (
            "[REDACTED]" if index in gone[item["id"]] else word
            for index, word in enumerate(text_of(item).split())
        )
        return item | {"content": [{"type": "input_text", "text": " ".join(words)}]}

    shown = (item for item in items if item["id"] not in withheld or item["id"] in gone)
    return [rest_of(item) if item["id"] in gone else item for item in shown]


def without(items: Iterable[Item], ids: Iterable[str]) -> list[Item]:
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
    if not isinstance(shown, list):
        return [shown] if isinstance(shown, str) else []
    parts = [part for part in shown if isinstance(part, dict)]
    return [value for part in parts for key, value in part.items() if key in _CONTENT_KEYS]


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _strings(member)
