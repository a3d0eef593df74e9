"""JSON as it crosses the wire."""

import json
import math
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec

from agenthost.protocol.errors import ApiError, invalid

MAX_DEPTH = 64
_MAYBE_NO_STRING_KEY = re.compile(r'"(-?[0-9][0-9.e+-]*|true|false|null)":')
_COUNTED_AT_ONCE = 2**16
_CHECKED_AT_ONCE = 2**20
# JSON for a value whose strings are well formed. The hook is for subclasses of str, as LangChain's texts are.
encode: Callable[[Any], bytes] = msgspec.json.Encoder(enc_hook=str.__str__).encode


def well_formed(text: str) -> str:
    """`text` with U+FFFD for each half of a surrogate pair, which no model client could send on."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def json_text(value: Any) -> str:
    """Well-formed JSON text for a value that came from an agent."""
    return well_formed(json.dumps(value, ensure_ascii=False, allow_nan=False, default=_plain))


def on_one_line(encoded: bytes) -> bytes:
    """JSON without the characters at which Python's `splitlines`, and so httpx, would break a line."""
    if not encoded.isascii():
        for character in "\x85\u2028\u2029":
            encoded = encoded.replace(character.encode(), b"\\u%04x" % ord(character))
    return encoded


def lossless_json(value: Any, what: str) -> bytes:
    """JSON for a value that an agent expects back as it was. Python would turn any key into a string."""
    text = json.dumps(value, allow_nan=False, separators=(",", ":"))
    waiting = [value] if _MAYBE_NO_STRING_KEY.search(text) else []
    while waiting:
        if isinstance(member := waiting.pop(), dict):
            for key in (key for key in member if not isinstance(key, str)):
                raise TypeError(f"{what} has a key of type {type(key).__name__}. JSON's keys are strings.")
            waiting += member.values()
        elif isinstance(member, list | tuple):
            waiting += member
    return text.encode()


def json_value(text: str) -> object:
    """Equal for two texts that are the same JSON value, in which 1 is 1.0 and not true. It can be hashed."""
    try:
        return _frozen(json.loads(text, parse_float=Decimal, parse_int=Decimal, parse_constant=str))
    except (ValueError, ArithmeticError, RecursionError):
        return ("not JSON", text)


def _frozen(value: Any) -> object:
    if isinstance(value, dict):
        return frozenset((key, _frozen(member)) for key, member in value.items())
    return tuple(map(_frozen, value)) if isinstance(value, list) else (type(value), value)


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    return msgspec.to_builtins(value, enc_hook=str)


def parse_body(body: bytes | bytearray, most_values: float = math.inf) -> dict[str, Any]:
    """A request's JSON object, made safe to store and to send on. An empty body is `{}`."""
    try:
        text = body.decode(json.detect_encoding(body), "surrogatepass")
        if len(text) > most_values and _has_more_values(text, most_values):
            message = f"The body holds more than the limit of {most_values} JSON values."
            raise ApiError(413, "request_too_large", message, param="body")
        # A function in Python lets other threads run between long numbers, which are slow to read.
        parsed = json.loads(text or "{}", parse_int=lambda digits: int(digits))
    except RecursionError:
        raise _too_deep("body") from None
    except ValueError as error:
        raise ApiError(400, "invalid_json", f"The body is not valid JSON: {error}.", param="body") from None
    if not isinstance(parsed, dict):
        raise invalid("body", "must be a JSON object")
    if len(body) <= _CHECKED_AT_ONCE and _is_clean(parsed):
        return parsed
    names = {well_formed(key): value for key, value in parsed.items()}
    return {name: _cleaned(value, name[:64], MAX_DEPTH - 1) for name, value in names.items()}


def _has_more_values(text: str, most: float) -> bool:
    """Counts without parsing, which for 16 MiB of `[],` would take seconds and most of a gigabyte."""
    count, in_string, carried = 0, False, ""
    for start in range(0, len(text), _COUNTED_AT_ONCE):
        piece = carried + text[start : start + _COUNTED_AT_ONCE]
        if "\\" in piece:
            piece = piece.replace("\\\\", "").replace('\\"', "")
        carried = "\\" if piece.endswith("\\") else ""
        parts = piece.split('"')
        outside = "".join(parts[in_string::2])
        # A valid text has a separator for every two strings, and an invalid one must not count for ever.
        count += max(outside.count(",") + outside.count("[") + outside.count("{"), len(parts) // 4)
        in_string ^= len(parts) % 2 == 0
        if count > most:
            return True
    return False


def _is_clean(parsed: dict[str, Any]) -> bool:
    """True if `_cleaned` would change and refuse nothing. This takes a sixth of its time."""
    level: list[Any] = [parsed]
    for _ in range(MAX_DEPTH):
        members = (one.values() if type(one) is dict else one for one in level)
        values = [value for some in members for value in some if type(value) is not str]
        if not all(math.isfinite(value) for value in values if type(value) is float):
            return False
        if not (level := [value for value in values if type(value) in (dict, list)]):
            with suppress(ValueError):  # For half of a surrogate pair.
                return bool(encode(parsed))
            break
    return False


def _cleaned(value: Any, param: str, depth: int) -> Any:
    if isinstance(value, str):
        return well_formed(value)
    if isinstance(value, float) and not math.isfinite(value):
        raise invalid(param, "holds a number that is not finite")
    if not isinstance(value, dict | list):
        return value
    if depth == 0:
        raise _too_deep(param)
    if isinstance(value, list):
        return [_cleaned(member, param, depth - 1) for member in value]
    return {well_formed(key): _cleaned(member, param, depth - 1) for key, member in value.items()}


def _too_deep(param: str) -> ApiError:
    return invalid(param, f"is nested more than {MAX_DEPTH} levels deep")
