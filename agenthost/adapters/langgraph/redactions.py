"""Remembers which words a graph took out of a message, so that they stay out after a deletion."""

from collections.abc import Iterable, Mapping

from agenthost import Turn
from agenthost.adapters import Item, text_of

_REDACTED = "redacted"


def note_redactions(turn: Turn, items: Iterable[Item], texts: Mapping[str, str]) -> None:
    """Record the words of these messages that are missing from the agent's own text under their id."""
    for item in items:
        if item["id"] in texts and item["type"] == "message":
            kept = set(texts[item["id"]].split())
            gone = [index for index, word in enumerate(text_of(item).split()) if word not in kept]
            turn.notes.setdefault(_REDACTED, {})[item["id"]] = gone


def redacted(turn: Turn, items: Iterable[Item], ids: Iterable[str]) -> list[Item]:
    """Like `without_ids`, but after a deletion a message that was only changed keeps its other words."""
    withheld = set(ids)
    gone = {
        key: set(its) for notes in turn.missed_notes or () for key, its in notes.get(_REDACTED, {}).items()
    }

    def rest_of(item: Item) -> Item:
        words = (
            "[REDACTED]" if index in gone[item["id"]] else word
            for index, word in enumerate(text_of(item).split())
        )
        return item | {"content": [{"type": "input_text", "text": " ".join(words)}]}

    shown = (item for item in items if item["id"] not in withheld or item["id"] in gone)
    return [rest_of(item) if item["id"] in gone else item for item in shown]
