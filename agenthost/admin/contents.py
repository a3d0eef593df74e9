"""What a revealed item says. Nothing is left out unless the page says so."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from django.template.defaultfilters import filesizeformat

from agenthost.admin.cited_files import RASTER_TYPES
from agenthost.agents.outputs import HOST_LABEL

# A transcript shows this many characters of a text. The turn's own page shows all.
MAX_CHARACTERS = 100_000
# An item's heading shows these, or they only link it to other items. Any other key is shown as content.
_IN_HEADING = {
    "type",
    "id",
    "role",
    "status",
    "phase",
    "name",
    "call_id",
    "approval_request_id",
    "approve",
    "needs_reviewer",
}
_CAPTIONS = {"content": "", "summary": "", "server_label": "Server"}
_ATTACHMENTS = {"input_image": "image", "input_file": "file", "input_audio": "audio"}
_DATA_URL = re.compile(r"data:([\w.+/-]{0,100})[^,]{0,200},")
_BASE64 = re.compile(r"[A-Za-z0-9+/=\s]+")


@dataclass(frozen=True)
class Block:
    caption: str
    text: str
    # How many more characters the text has.
    omitted: int = 0
    # A data URL that an <img> may show.
    image: str = ""
    # True for an attachment of which the turn's own page shows more.
    has_more: bool = False


def blocks(item: dict[str, Any], *, whole: bool) -> list[Block]:
    found: list[Block] = []
    for key, value in item.items():
        if key in _IN_HEADING or value in (None, "", []) or (key, value) == ("server_label", HOST_LABEL):
            continue
        caption = _CAPTIONS.get(key, key.replace("_", " ").capitalize())
        if key == "error" and isinstance(value, dict):
            value = value.get("content") or value
        if isinstance(value, list):
            found += _parts(caption, value, whole)
        else:
            found.append(block(caption, pretty(value), whole=whole))
    return found


def question(item: dict[str, Any], *, whole: bool) -> list[Block]:
    """What an agent asked, without the call that the host wraps it in."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        asked = json.loads(item["arguments"])["request"]
        return [block("" if isinstance(asked, str) else "Asked", pretty(asked), whole=whole)]
    return blocks(item, whole=whole)


def block(caption: str, text: str, *, whole: bool) -> Block:
    shown = text if whole else text[:MAX_CHARACTERS]
    return Block(caption, shown, omitted=len(text) - len(shown))


def pretty(value: Any) -> str:
    """A value as JSON that is easy to read, or a text that is no JSON as it is."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            parsed = json.loads(value, object_pairs_hook=_unrepeated, parse_float=_unrounded)
            if isinstance(parsed, dict | list):
                return pretty(parsed)
        return _sendable(value)
    line = json.dumps(value, ensure_ascii=False)
    text = line if len(line) <= 80 else json.dumps(value, indent=2, ensure_ascii=False)
    return _sendable(text)


def _unrepeated(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("Parsing would drop a key that comes twice.")
    return found


def _unrounded(text: str) -> float:
    if repr(number := float(text)) != text:
        raise ValueError("Parsing would change this number's digits.")
    return number


def _sendable(text: str) -> str:
    """Half a surrogate pair is valid in JSON, and so in an agent's memory, but not in UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def _parts(caption: str, parts: list[Any], whole: bool) -> Iterator[Block]:
    """Texts that follow one another make one block, so that they fold as one."""
    for is_attachment, run in groupby(parts, _is_attachment):
        if is_attachment:
            yield from (_attachment(part, whole) for part in run)
        elif text := "\n".join(map(_text, run)):
            yield block(caption, text, whole=whole)
    notes = (note for part in parts if isinstance(part, dict) for note in part.get("annotations") or ())
    if sources := "\n".join(map(_source, notes)):
        yield block("Sources", sources, whole=whole)


def _is_attachment(part: Any) -> bool:
    return isinstance(part, dict) and str(part.get("type")) in _ATTACHMENTS


def _text(part: Any) -> str:
    text = part.get("text", part.get("refusal")) if isinstance(part, dict) else None
    return _sendable(text) if isinstance(text, str) else pretty(part)


def _source(note: Any) -> str:
    names = [note.get(key) for key in ("title", "filename", "url")] if isinstance(note, dict) else []
    return _sendable(" ".join(str(name) for name in names if name)) or pretty(note)


def _attachment(part: dict[str, Any], whole: bool) -> Block:
    """An address is only ever text, since loading it would call out to it."""
    sound = part.get("input_audio") or {}
    given = str(
        part.get("image_url") or part.get("file_url") or part.get("file_data") or sound.get("data", "")
    )
    facts, image, has_more = [part.get("filename"), sound.get("format"), part.get("file_id")], "", False
    if start := _DATA_URL.match(given):
        is_base64 = start[0].endswith(";base64,")
        size = len(given) - start.end()
        facts += [start[1], filesizeformat(size * 3 // 4 if is_base64 else size)]
        has_more = is_base64 and start[1] in RASTER_TYPES
        image = given if whole and has_more and _BASE64.fullmatch(given, start.end()) else ""
    elif "image_url" in part or "file_url" in part:
        facts.append(given if whole else "sent as a link")
        has_more = True
    elif given:
        facts.append(filesizeformat(len(given) * 3 // 4))
    about = _sendable(", ".join(str(fact) for fact in facts if fact))
    named = block("", f"[{_ATTACHMENTS[part['type']]}] {about}", whole=whole)
    return Block("", named.text, named.omitted, image, has_more and not whole)
