"""A branch's items as JSON, in which a turn can find a few without decoding the rest."""

from collections.abc import Iterable
from typing import Any, NotRequired, TypedDict

import msgspec

from agenthost.protocol.items import asked_id

_NAMES_FILE = b'"file_id":"file-'


class _Keys(TypedDict):
    type: str
    id: str
    call_id: NotRequired[str]


_decoder: msgspec.json.Decoder[Any] = msgspec.json.Decoder(_Keys)


class ItemIndex:
    """It only grows, so turns on any thread can share it. Each looks at as many items as are its own."""

    __slots__ = ("asking", "bodies", "first_with_id", "naming_files", "size")

    def __init__(self, bodies: Iterable[bytes] = ()) -> None:
        self.bodies: list[bytes] = []
        self.size = 0
        # These hold positions in `bodies`.
        self.first_with_id: dict[str, int] = {}
        self.asking: dict[str, list[int]] = {}
        self.naming_files: list[int] = []
        self.extend(bodies)

    def extend(self, bodies: Iterable[bytes]) -> None:
        for at, body in enumerate(bodies, len(self.bodies)):
            keys = _decoder.decode(body)
            self.bodies.append(body)
            self.size += len(body)
            self.first_with_id.setdefault(keys["id"], at)
            if asked := asked_id(keys):
                self.asking.setdefault(asked, []).append(at)
            if _NAMES_FILE in body:
                self.naming_files.append(at)
