"""Encodes a graph's values, and builds only allowed types when it decodes them."""

from collections.abc import Iterable
from typing import Any

import ormsgpack
from langgraph.checkpoint.serde import jsonplus

from agenthost import ApprovalRequest, File
from agenthost.adapters.langgraph.private import SAFE_MSGPACK_TYPES

TypeName = tuple[str, ...]
_NAMELESS = (jsonplus.EXT_NUMPY_ARRAY, jsonplus.EXT_DELTA_SNAPSHOT, jsonplus.EXT_TRANSCRIPT_REF)


def type_name(kind: type) -> TypeName:
    return (kind.__module__, kind.__name__)


class StrictSerializer(jsonplus.JsonPlusSerializer):
    """Refuses to write what it would not build again.

    LangGraph alone accepts any type, and a turn later hands the graph a dict in its place.
    """

    def __init__(self, allowed: Iterable[TypeName] = ()) -> None:
        self._allowed = SAFE_MSGPACK_TYPES | {type_name(ApprovalRequest), type_name(File), *allowed}
        super().__init__(allowed_msgpack_modules=self._allowed)

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        encoding, data = super().dumps_typed(obj)
        if encoding == "msgpack" and (refused := _types_in(data) - self._allowed):
            module, name = min(refused)
            raise TypeError(
                f"The graph's state holds a {module}.{name}, which checkpoints may not. "
                f"Name it in the state's schema, or register the graph with allowed_types=[{name}]."
            )
        return encoding, data


def _types_in(data: bytes) -> set[TypeName]:
    found: set[TypeName] = set()

    def note(code: int, extension: bytes) -> None:
        parts = ormsgpack.unpackb(extension, ext_hook=note, option=ormsgpack.OPT_NON_STR_KEYS)
        if code not in _NAMELESS:
            found.add((parts[0], parts[1]))

    ormsgpack.unpackb(data, ext_hook=note, option=ormsgpack.OPT_NON_STR_KEYS)
    return found
