"""Characters that cannot be seen, or that reorder the text around them, for whoever decides on that text."""

import json
import re

# Python calls these printable, but they draw nothing: fillers, variation selectors and blank Braille.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)


def is_hidden(char: str) -> bool:
    return char != "\n" and (not char.isprintable() or bool(_BLANK.match(char)))


def escaped(text: str) -> str:
    """Each such character is written as JSON's escape for it."""
    if text.replace("\n", "").isprintable() and not _BLANK.search(text):
        return text
    return "".join(json.dumps(char)[1:-1] if is_hidden(char) else char for char in text)
