"""JSON as it crosses the wire."""

import json
import math
from decimal import Decimal
from typing import Any

import msgspec

from agenthost.protocol.errors import ApiError, invalid

MAX_DEPTH = 64
_encoder = msgspec.json.Encoder()


def well_formed(text: str) -> str:
    """`text` with U+FFFD for each half of a surrogate pair, which no model client could send on."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def encode(value: Any) -> bytes:
    """JSON for a value whose strings are well formed."""
    return _encoder.encode(value)


def json_text(value: Any) -> str:
    """Well-formed JSON text for a value that came from an agent."""
    return well_formed(json.dumps(value, ensure_ascii=False, allow_nan=False, default=_plain))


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


def parse_body(body: bytes) -> dict[str, Any]:
    """A request's JSON object, made safe to store and to send on. An empty body is `{}`."""
    try:
        parsed = json.loads(body or b"{}")
    except RecursionError:
        raise _too_deep("body") from None
    except ValueError as error:
        raise ApiError(400, "invalid_json", f"The body is not valid JSON: {error}.", param="body") from None
    if not isinstance(parsed, dict):
        raise invalid("body", "must be a JSON object")
    names = {well_formed(key): value for key, value in parsed.items()}
    return {name: _cleaned(value, name[:64], MAX_DEPTH - 1) for name, value in names.items()}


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
