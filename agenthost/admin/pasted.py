"""An id as it arrives from a log, a chat or a piece of JSON."""

import re

from agenthost.protocol.hidden_text import is_hidden

_AROUND = " \"'`“”„‘’«»‹›<>[](){},;:.…\\*"


def readings(text: str) -> list[str]:
    """What may be meant, the most literal first. A user id can hold any of the marks around another id."""
    plain = "".join(char for char in " ".join(text.split()) if not is_hidden(char))
    unquoted = re.sub(r"^[\"'`“‘](.*)[\"'`”’][,;.]?$", r"\1", plain)
    found = dict.fromkeys([text.strip(), unquoted, plain.strip(_AROUND)])
    return [one for one in found if one and "\0" not in one]


def parts(text: str) -> list[str]:
    """The id at the end of a URL, of a session's address or of a label, and one that was wrapped."""
    last = re.split(r"[/:= ]", text.rstrip("/"))[-1].strip(_AROUND)
    found = dict.fromkeys([last, last.removeprefix("c-"), text.replace(" ", "")])
    return [one for one in found if one and one != text]
