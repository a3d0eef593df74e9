"""Digests of a transcript, which are equal however a client has reshaped it on the way back.

Every client keeps the user's and the assistant's text, attachments, and its own functions' calls and outputs.
Those make the visible digest. Reasoning, server-run tools and approvals make the hidden one.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from typing import Any

from agenthost.protocol.items import Item, is_from_agent, is_pause, pause_answered_by, text_of
from agenthost.protocol.wire import encode

# Marks a pause that its client was shown after its own turn, whose transcript then lacks it.
SHOWN_LATE = "shown_late"
_SOURCES = ("image_url", "file_id", "file_data", "file_url", "filename", "input_audio")


class Transcript:
    """A chain of digests that items are added to, in order.

    All that the agent produced between two of the client's entries is one link, since clients join its
    messages and move its calls behind them.
    """

    __slots__ = ("_keyed", "_link", "_reply", "hidden", "names_approvals")

    def __init__(
        self, keyed: Callable[[bytes], str], visible: str = "", hidden: str = "", *, names_approvals: bool
    ) -> None:
        """`names_approvals` is true for a client that is shown them as text, and so keeps their ids."""
        self._keyed, self._link, self.hidden = keyed, visible, hidden
        self.names_approvals = names_approvals
        # The running hashes of the open link's text, calls and pauses.
        self._reply: dict[int, Any] = {}

    @property
    def visible(self) -> str:
        if not self._reply:
            return self._link
        parts = b"".join([b"%d%b" % (kind, self._reply[kind].digest()) for kind in sorted(self._reply)])
        return self._keyed(b"%b reply %b" % (self._link.encode(), parts))

    def after(self, items: Iterable[Item]) -> "Transcript":
        """A copy with these items added."""
        copy = Transcript(self._keyed, self._link, self.hidden, names_approvals=self.names_approvals)
        copy._reply = {kind: running.copy() for kind, running in self._reply.items()}
        for item in items:
            copy.add(item)
        return copy

    def add(self, item: Item) -> None:
        match item["type"]:
            case _ if SHOWN_LATE in item:
                pass
            case "message" if item["role"] == "assistant":
                words, thoughts = _said(item)
                self._add_to_reply(0, words)
                if unseen := thoughts + [
                    one for part in item["content"] for one in part.get("annotations", ())
                ]:
                    self._hide({"unseen": unseen})
            case "function_call" if is_pause(item):
                self._add_to_reply(2, item["call_id"].encode())
            case "function_call":
                self._add_to_reply(1, encode([item["call_id"], item["name"], _canonical(item["arguments"])]))
            case "message" | "function_call_output":
                self._link = self._keyed(b"%b entry %b" % (self.visible.encode(), _entry(item)))
                self._reply = {}
            case "mcp_approval_request":
                self._hide(item)
                self._add_to_reply(2, item["id"].encode() if self.names_approvals else b"")
            case _:
                self._hide(item | {"id": None})

    def _add_to_reply(self, kind: int, data: bytes) -> None:
        if data and kind in self._reply:
            self._reply[kind].update(data)
        elif data:
            self._reply[kind] = hashlib.sha256(data)

    def _hide(self, item: Item) -> None:
        self.hidden = self._keyed(b"%b hidden %b" % (self.hidden.encode(), encode(sorted(item.items()))))


def is_visible(item: Item) -> bool:
    return item["type"] in ("message", "function_call", "function_call_output")


def starts_a_link(items: Sequence[Item]) -> bool:
    """Whether nothing in `items` would join the agent's reply before them."""
    return bool(items) and is_visible(items[0]) and not is_from_agent(items[0])


def is_system(item: Item) -> bool:
    return item.get("role") in ("system", "developer")


def preamble_of(items: Iterable[Item]) -> list[Item]:
    """The leading system and developer messages, which count as instructions and not as history."""
    return list(takewhile(is_system, items))


def without_preamble(items: list[Item]) -> list[Item]:
    return items[len(preamble_of(items)) :]


def _said(item: Item) -> tuple[bytes, list[Any]]:
    """A message's text, and the reasoning that some clients put into it or take out of it as tagged text.

    The text has no white space, since each client joins messages in its own way.
    """
    text, thoughts = "".join([part.get("text") or part.get("refusal", "") for part in item["content"]]), []
    if "<think>" in text:
        first, *rest = text.split("<think>")
        pieces = [piece.rpartition("</think>") for piece in rest]
        text, thoughts = first + "".join(one[2] for one in pieces), [one[0] for one in pieces]
    return text.encode().translate(None, b" \t\r\n"), thoughts


def _entry(item: Item) -> bytes:
    """The answer to a question counts as a message, which is how a chat window sends it."""
    parts = item.get("content") or item.get("output")
    files = [part for part in parts if "text" not in part] if isinstance(parts, list) else []
    sender = "user" if pause_answered_by(item) else item.get("role") or ["call", item["call_id"]]
    sources = files and [[part.get(key) for key in _SOURCES] for part in files]
    return encode([sender, text_of(item).strip(), sources])


def _canonical(arguments: str) -> str:
    """Clients parse arguments and write them again, and to JavaScript 1 is 1.0."""
    try:
        return json.dumps(json.loads(arguments, parse_int=float), sort_keys=True)
    except (ValueError, RecursionError):
        return arguments
