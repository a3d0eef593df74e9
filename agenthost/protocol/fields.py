"""Typed reading of a request's JSON, with errors that name the parameter."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from agenthost.protocol.errors import ApiError, invalid

_NAMES = {str: "a string", bool: "true or false", int: "an integer", list: "a list", dict: "an object"}


# Not frozen, which would double the cost of making one. A replay makes one for each message.
@dataclass(slots=True)
class Fields:
    """A JSON object and the path that leads to it. A null counts as absent."""

    values: dict[str, Any]
    path: str = ""

    @classmethod
    def of(cls, value: Any, path: str) -> "Fields":
        if not isinstance(value, dict):
            raise invalid(path, "must be an object")
        return cls(value, path)

    def name(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key

    def get(self, key: str, *kinds: type, default: Any = None) -> Any:
        value = self.values.get(key)
        if value is None:
            return default
        if type(value) not in kinds:
            raise invalid(self.name(key), "must be " + " or ".join(_NAMES[kind] for kind in kinds))
        return value

    def require(self, key: str, *kinds: type) -> Any:
        value = self.get(key, *kinds)
        if value is None:
            name = self.name(key)
            raise ApiError(400, "missing_required_parameter", f"'{name}' is required.", param=name)
        return value

    def child(self, key: str) -> "Fields":
        return Fields(self.get(key, dict, default={}), self.name(key))

    def children(self, key: str, most: int) -> list["Fields"]:
        members = self.get(key, list, default=[])
        if len(members) > most:
            raise invalid(self.name(key), f"has {len(members)} entries, and the limit is {most}")
        return [Fields.of(member, f"{self.name(key)}[{index}]") for index, member in enumerate(members)]

    def choice(self, key: str, choices: Collection[str], default: str | None = None) -> Any:
        value = self.get(key, str, default=default)
        if value is not None and value not in choices:
            raise invalid(self.name(key), f"must be one of {', '.join(choices)}")
        return value

    def number(self, key: str, least: float, most: float, *, whole: bool = False) -> Any:
        value = self.values.get(key)
        kinds = (int,) if whole else (int, float)
        if value is not None and not (type(value) in kinds and least <= value <= most):
            kind = "an integer" if whole else "a number"
            raise invalid(self.name(key), f"must be {kind} from {least} to {most}")
        return value

    def matching(self, key: str, pattern: re.Pattern[str]) -> str:
        value: str = self.require(key, str)
        if not pattern.fullmatch(value):
            raise invalid(self.name(key), f"must match {pattern.pattern}")
        return value


def present(**values: Any) -> dict[str, Any]:
    """The keywords that are not None."""
    return {key: value for key, value in values.items() if value is not None}
