"""Sends a graph's messages one after another, also when nodes write them at the same time."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.messages.ai import add_ai_message_chunks

from agenthost import MessageBreak, Output, Replacement
from agenthost.adapters import Item
from agenthost.adapters.langgraph import contents


@dataclass(eq=False)
class Outgoing:
    """One message on its way to the user."""

    # The task that it comes from, after those around it: "node:task id|inner node:task id".
    task: str = ""
    # LangGraph sends one metadata object with every chunk of a model call, whose ids may differ.
    source: object = None
    chunks: list[AIMessageChunk] = field(default_factory=list)
    unsent: deque[Output] = field(default_factory=deque)
    ends_message: bool = True
    ended: bool = False
    in_text: bool = False
    # Where its items start and stop in the turn's output.
    start: int | None = None
    stop: int | None = None
    # An earlier message, and the text that is to stand in its place.
    replaces: "tuple[Outgoing, str] | None" = None

    def joined(self) -> AIMessage:
        return add_ai_message_chunks(*self.chunks)

    def send_last_chunk(self) -> None:
        for piece in contents.streamed(self.chunks[-1], self.joined):
            if self.in_text and not isinstance(piece, str):
                self.unsent += contents.last_citations(self.joined())
            self.in_text = isinstance(piece, str)
            self.unsent.append(piece)


class Outbox:
    def __init__(self, output: Callable[[], list[Item]]) -> None:
        self.waiting: list[Outgoing] = []
        self._output = output

    def queue(self, *outputs: Output, ends_message: bool = True) -> Outgoing:
        outgoing = Outgoing(unsent=deque(outputs), ends_message=ends_message, ended=True)
        self.waiting += [outgoing] if outputs else []
        return outgoing

    def replace(self, earlier: Outgoing, text: str) -> None:
        self.waiting.append(Outgoing(replaces=(earlier, text), ended=True))

    def ready(self) -> Iterator[Output]:
        while True:
            self.waiting = [o for o in self.waiting if _has_output(o) or o.start is not None or not o.ended]
            begun = (one for one in self.waiting if one.start is not None)
            outgoing = next(begun, None) or next(filter(_has_output, self.waiting), None)
            if outgoing is None:
                return
            if outgoing.replaces:
                outgoing.unsent, outgoing.replaces = deque(self._replacing(*outgoing.replaces)), None
            if outgoing.start is None:
                outgoing.start = len(self._output())
            while outgoing.unsent:
                yield outgoing.unsent.popleft()
            if not outgoing.ended:
                return
            self.waiting.remove(outgoing)
            if outgoing.ends_message:
                yield MessageBreak()
            outgoing.stop = len(self._output())

    def _replacing(self, earlier: Outgoing, text: str) -> list[Output]:
        items = self._output()[earlier.start : earlier.stop] if earlier.stop else []
        ids = [item["id"] for item in items if item["type"] == "message"]
        return [Replacement(text if key == ids[-1] else "", item_id=key) for key in ids] or [text]


def _has_output(outgoing: Outgoing) -> bool:
    return bool(outgoing.unsent or outgoing.replaces)
