"""The stored format: everything that a branch of a session knows, with the graph's values still encoded."""

from collections.abc import Collection, Iterator
from typing import Any

from langgraph.checkpoint.base import writes_sort_key
from langgraph.constants import START
from msgspec import Struct, field

CODEC = "langgraph-1"
# A value as the serializer gives it: the name of its encoding, and its bytes.
Blob = tuple[str, bytes]


class Value(Struct, array_like=True, tag="value"):
    blob: Blob


class Transcript(Struct, array_like=True, tag="transcript"):
    """A TranscriptChannel's message ids and messages. Each checkpoint has them all, so none can conflict."""

    id: str
    entries: list[tuple[str, Blob]]


class Write(Struct, array_like=True):
    task_path: str
    task_id: str
    position: int
    channel: str
    blob: Blob


class History(Struct):
    """What a DeltaChannel is rebuilt from: its last whole value, and the writes since."""

    seed: Value | Transcript | None = None
    writes: list[Write] = []


class Step(Struct):
    """One of LangGraph's checkpoints."""

    id: str
    parent: str | None
    # The checkpoint of the outermost graph under which a subgraph wrote this one.
    root: str | None
    values: dict[str, Value | Transcript]
    versioned: list[str]
    header: Blob
    metadata: Blob
    writes: list[Write] = []
    # Stands in for ancestors that were dropped.
    inherited: dict[str, History] = {}

    def ordered_writes(self) -> list[Write]:
        return sorted(self.writes, key=lambda w: writes_sort_key(w.task_path, w.task_id, w.position))


class Line(Struct):
    """The checkpoints of one thread and namespace, in the order of writing. It is never empty."""

    thread: str
    namespace: str
    steps: dict[str, Step] = {}

    @property
    def latest(self) -> Step:
        return next(reversed(self.steps.values()))

    def history(self, step: Step, channel: str) -> History:
        newest_first = []
        for ancestor in self._lineage(step):
            if ancestor is not step:
                newest_first.append([w for w in ancestor.ordered_writes() if w.channel == channel])
                if channel in ancestor.values:
                    oldest = History(ancestor.values[channel])
                    break
            oldest = ancestor.inherited.get(channel, History())
        return History(oldest.seed, oldest.writes + [w for some in reversed(newest_first) for w in some])

    def drop(self, ids: Collection[str]) -> None:
        """Delete steps. Without what their children inherit here, a DeltaChannel would read as empty."""
        for step in self.steps.values():
            if step.parent in ids and step.id not in ids:
                rebuilt = [name for name in step.versioned if name not in step.values and name != START]
                step.inherited = {name: self.history(step, name) for name in rebuilt}
        self.steps = {step.id: step for step in self.steps.values() if step.id not in ids}

    def keep_latest(self) -> None:
        self.drop(self.steps.keys() - {self.latest.id})

    def transcript(self, near: str | None, transcript_id: str, head: int) -> list[tuple[str, Blob]]:
        """The first `head` entries, as the step `near` has them if it has any."""
        for step in sorted(self.steps.values(), key=lambda step: step.id != near):
            for value in (*step.values.values(), *(history.seed for history in step.inherited.values())):
                if isinstance(value, Transcript) and value.id == transcript_id and len(value.entries) >= head:
                    return value.entries[:head]
        raise ValueError(f"The transcript {transcript_id} does not have {head} entries.")

    def _lineage(self, step: Step | None) -> Iterator[Step]:
        while step:
            yield step
            step = self.steps.get(step.parent or "")


class Call(Struct):
    """A tool call that a model has made since the graph was last at its end."""

    name: str
    arguments: dict[str, Any]
    shown: bool = False
    # Kept since a step that pauses again has not written it to the messages yet.
    result: str | None = None
    approved: bool = False
    # Set while its result waits to enter the conversation's messages, from a subgraph.
    unshown: bool = False

    @property
    def closed(self) -> bool:
        return self.shown and self.result is not None


class Ref(Struct, frozen=True):
    """Ties an approval or question to its interrupt, which may ask for several approvals."""

    interrupt: str
    part: int = 0
    call_id: str | None = None


class Reply(Struct):
    """What became of an approval or question."""

    ref: Ref
    # The approval's own id. A question has none.
    approval_id: str | None = None
    name: str = ""
    arguments: dict[str, Any] = {}
    approved: bool = False
    # An answer, the reason for a denial, or what is known of a run that used this up.
    text: str | None = None
    used_up: bool = False


class Breakpoint(Struct):
    """A stop at interrupt_before or interrupt_after, for which LangGraph records no interrupt."""

    id: str
    arguments: dict[str, Any]


class Notes(Struct):
    """What the adapter must remember beside the graph's state."""

    # The ids of the host's items that the graph has been given or has produced, in order.
    items: list[str] = []
    # Those that the graph removed from its messages, or changed.
    withheld: list[str] = []
    # The ids of messages that were not sent, since the graph paused before a hook had seen them.
    unsent: list[str] = []
    calls: dict[str, Call] = {}
    # Replies that cannot be acted on until other pauses have theirs.
    held: list[Reply] = []
    breakpoint: Breakpoint | None = None
    # The id of the message that holds a request's instructions.
    instructions: str | None = None
    # How far the turn had come, should it crash and run again.
    input_given: bool = False
    concluded: bool = False

    @property
    def open_calls(self) -> dict[str, Call]:
        return {call_id: call for call_id, call in self.calls.items() if call.result is None}


class Snapshot(Struct):
    lines: list[Line] = []
    notes: Notes = field(default_factory=Notes)
