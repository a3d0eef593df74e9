"""CSV that a spreadsheet opens without running or changing what users wrote."""

import csv
import io
import re
from collections.abc import Iterable
from typing import Any

from agenthost.protocol.wire import encode

# A spreadsheet runs a cell that starts so, also after blanks, and some split cells at a semicolon or tab.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[ \"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")
# It reads these as a number, a date or a time, and so would show "007" and "7" as one user.
_CONVERTED = re.compile(r"[$(]?[0-9.,]*[0-9][0-9.,]*([eE][+-]?[0-9]+)?[%)]?|[0-9]{1,4}([-:][0-9]{1,4}){1,2}")
_UNHARMED = re.compile(r"0|[1-9][0-9]{0,14}")


def lines(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    return text.getvalue().encode()


def name(text: str) -> str:
    """An id, behind an apostrophe if it would not stay as it is."""
    is_converted = _CONVERTED.fullmatch(text.strip()) and not _UNHARMED.fullmatch(text)
    return f"'{text}" if is_converted or text.startswith("'") else text


def _cell(value: Any) -> str:
    text = encode(value).decode() if isinstance(value, dict) else "" if value is None else str(value)
    return _FORMULA.sub(r"\1'", text)
