"""A LangGraph checkpoint saver on `turn.checkpoints`."""

import builtins
import copy
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Self, cast

import msgspec
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    PendingWrite,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from agenthost.adapters import Checkpoints
from agenthost.adapters.langgraph import private
from agenthost.adapters.langgraph.snapshot import CODEC, Line, Snapshot, Step, Transcript, Value, Write


class Saver(BaseCheckpointSaver[int]):
    """Works on one branch's snapshot in memory, and `save` stores that whole.

    Thread ids and namespaces are only keys inside the snapshot, so none leads out of the caller's session.
    """

    def __init__(self, checkpoints: Checkpoints, serde: SerializerProtocol, snapshot: Snapshot) -> None:
        super().__init__(serde=serde)
        self.notes = snapshot.notes
        self._checkpoints = checkpoints
        self._lines = {(line.thread, line.namespace): line for line in snapshot.lines}
        # LangGraph may hand over a task's writes before the checkpoint that they belong to.
        self._early_writes: dict[tuple[str, str, str], builtins.list[Write]] = {}
        # A sync node runs its subgraphs in a thread.
        self._lock = threading.RLock()

    @classmethod
    async def open(cls, checkpoints: Checkpoints, serde: SerializerProtocol) -> Self:
        data = await checkpoints.latest_bytes(CODEC)
        return cls(checkpoints, serde, msgspec.msgpack.decode(data, type=Snapshot) if data else Snapshot())

    async def save(self, label: str = "") -> None:
        with self._lock:
            data = msgspec.msgpack.encode(Snapshot([*self._lines.values()], self.notes))
        await self._checkpoints.save_bytes(CODEC, data, label=label)

    def rename_main_thread(self, thread_id: str) -> None:
        """The graph's thread, which was written first, goes on under this id."""
        old = next((line.thread for line in self._lines.values() if not line.namespace), thread_id)
        for line in self._lines.values():
            line.thread = thread_id if line.thread == old else line.thread
        self._lines = {(line.thread, line.namespace): line for line in self._lines.values()}

    def compact(self) -> None:
        """Keep only what a run can go on from. Earlier turns have snapshots of their own."""
        with self._lock:
            for key, line in [*self._lines.items()]:
                # With a task's id in its namespace, a subgraph is of use only during that task's step.
                if ":" in line.namespace and not self._is_current(line):
                    del self._lines[key]
                else:
                    line.keep_latest()

    def open_writes(
        self, thread_id: str, *channels: str, within: Callable[[str], bool] = lambda _: True
    ) -> builtins.list[PendingWrite]:
        """The writes of the step that the graph and its subgraphs are in. Only `channels` are decoded.

        `within` chooses among their namespaces.
        """
        with self._lock:
            return [
                (w.task_id, w.channel, self.serde.loads_typed(w.blob) if w.channel in channels else None)
                for line in self._lines.values()
                if line.thread == thread_id and self._is_current(line) and within(line.namespace)
                for w in line.latest.ordered_writes()
            ]

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        with self._lock:
            line, step = self._find(config)
            return self._tuple(line, step) if step else None

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        asked = config["configurable"] if config else {}
        with self._lock:
            found = [
                self._tuple(line, step)
                for line in self._lines.values()
                if str(asked.get("thread_id", line.thread)) == line.thread
                and asked.get("checkpoint_ns") in (None, line.namespace)
                for step in reversed(line.steps.values())
                if asked.get("checkpoint_id") in (None, step.id)
                and (before is None or step.id < before["configurable"]["checkpoint_id"])
            ]
        wanted = (filter or {}).items()
        return islice((one for one in found if all(one.metadata.get(k) == v for k, v in wanted)), limit)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        parent_id = config["configurable"].get("checkpoint_id")
        with self._lock:
            line, parent = self._find(config)
            before = parent.values if parent and parent_id else {}
            step = Step(
                id=checkpoint["id"],
                parent=parent_id,
                root=metadata.get("parents", {}).get(""),
                values={
                    name: before[name]
                    if name in before and name not in new_versions
                    else self._encode(line, parent_id, value)
                    for name, value in checkpoint["channel_values"].items()
                },
                versioned=[*checkpoint["channel_versions"]],
                header=self.serde.dumps_typed({**checkpoint, "channel_values": {}}),
                metadata=self.serde.dumps_typed(metadata),
                writes=self._early_writes.pop((*_key(config), checkpoint["id"]), []),
            )
            line.steps.setdefault(step.id, step)
            self._lines[_key(config)] = line
        return _address(line, step.id)

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        new = [
            Write(task_path, task_id, WRITES_IDX_MAP.get(name, index), name, self.serde.dumps_typed(value))
            for index, (name, value) in enumerate(writes)
        ]
        with self._lock:
            _, step = self._find(config)
            place = (*_key(config), config["configurable"]["checkpoint_id"])
            stored = step.writes if step else self._early_writes.setdefault(place, [])
            slots = {(write.task_id, write.position): write for write in stored}
            # A task's output is written once. Its interrupt, answers and error replace the earlier ones.
            slots |= {
                (task_id, w.position): w for w in new if w.position < 0 or (task_id, w.position) not in slots
            }
            stored[:] = slots.values()

    def get_transcript(self, *, config: RunnableConfig, ref: private.TranscriptRef) -> private.Transcript:
        with self._lock:
            line, step = self._find(config)
            stored = line.transcript(step.id if step else None, *ref)
        entries = [
            private.TranscriptEntry(seq, message_id, self.serde.loads_typed(blob))
            for seq, (message_id, blob) in enumerate(stored, 1)
        ]
        return private.Transcript(ref.transcript_id, entries, has_later_entries=False)

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        found: dict[str, DeltaChannelHistory] = {name: {"writes": []} for name in channels}
        with self._lock:
            line, step = self._find(config)
            histories = {name: line.history(step, name) for name in channels} if step else {}
        for name, history in histories.items():
            found[name]["writes"] = self._decode_writes(history.writes)
            if history.seed:
                found[name]["seed"] = self._decode(history.seed)
        return found

    def delete_thread(self, thread_id: str) -> None:
        self.prune([thread_id], strategy="delete")

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        with self._lock:
            for key, line in [*self._lines.items()]:
                runs = {s.id: self.serde.loads_typed(s.metadata).get("run_id") for s in line.steps.values()}
                line.drop({step_id for step_id, run_id in runs.items() if run_id in run_ids})
                if not line.steps:
                    del self._lines[key]

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        with self._lock:
            for line in [line for line in self._lines.values() if line.thread == source_thread_id]:
                copied = Line(target_thread_id, line.namespace, copy.deepcopy(line.steps))
                self._lines[target_thread_id, line.namespace] = copied

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        if strategy not in ("keep_latest", "delete"):
            raise ValueError(f"The strategy is 'keep_latest' or 'delete', not {strategy!r}.")
        with self._lock:
            for key in [key for key in self._lines if key[0] in thread_ids]:
                if strategy == "delete":
                    del self._lines[key]
                else:
                    self._lines[key].keep_latest()

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self.get_tuple(config)

    async def alist(self, config: RunnableConfig | None, **conditions: Any) -> AsyncIterator[CheckpointTuple]:
        for found in self.list(config, **conditions):
            yield found

    async def aput(self, *arguments: Any, **named: Any) -> RunnableConfig:
        return self.put(*arguments, **named)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        self.put_writes(config, writes, task_id, task_path)

    async def aget_transcript(self, **arguments: Any) -> private.Transcript:
        return self.get_transcript(**arguments)

    async def aget_delta_channel_history(self, **arguments: Any) -> Mapping[str, DeltaChannelHistory]:
        return self.get_delta_channel_history(**arguments)

    async def adelete_thread(self, thread_id: str) -> None:
        self.delete_thread(thread_id)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        self.delete_for_runs(run_ids)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        self.copy_thread(source_thread_id, target_thread_id)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        self.prune(thread_ids, strategy=strategy)

    def _find(self, config: RunnableConfig) -> tuple[Line, Step | None]:
        """The step that `config` names, or else its line's latest."""
        if (line := self._lines.get(_key(config))) is None:
            return Line(*_key(config)), None
        step_id = config["configurable"].get("checkpoint_id")
        return line, line.steps.get(step_id) if step_id else line.latest

    def _is_current(self, line: Line) -> bool:
        outermost = self._lines.get((line.thread, ""), line)
        return line is outermost or line.latest.root == outermost.latest.id

    def _tuple(self, line: Line, step: Step) -> CheckpointTuple:
        values = {name: self._decode(value) for name, value in step.values.items()}
        return CheckpointTuple(
            config=_address(line, step.id),
            checkpoint=cast(Checkpoint, self.serde.loads_typed(step.header) | {"channel_values": values}),
            metadata=self.serde.loads_typed(step.metadata),
            parent_config=_address(line, step.parent) if step.parent else None,
            pending_writes=self._decode_writes(step.ordered_writes()),
        )

    def _encode(self, line: Line, parent_id: str | None, value: Any) -> Value | Transcript:
        if isinstance(value, private.TranscriptRef):
            return Transcript(value.transcript_id, line.transcript(parent_id, *value))
        if not isinstance(value, private.TranscriptWrite):
            return Value(self.serde.dumps_typed(value))
        source = value.parent_transcript_id or value.transcript_id
        earlier = line.transcript(parent_id, source, value.base) if value.base else []
        added = [(entry.message_id, self.serde.dumps_typed(entry.value)) for entry in value.entries]
        return Transcript(value.transcript_id, earlier + added)

    def _decode(self, value: Value | Transcript) -> Any:
        if isinstance(value, Transcript):
            return private.TranscriptRef(value.id, len(value.entries))
        return self.serde.loads_typed(value.blob)

    def _decode_writes(self, writes: Sequence[Write]) -> builtins.list[PendingWrite]:
        return [(write.task_id, write.channel, self.serde.loads_typed(write.blob)) for write in writes]


def _key(config: RunnableConfig) -> tuple[str, str]:
    return str(config["configurable"]["thread_id"]), config["configurable"].get("checkpoint_ns", "")


def _address(line: Line, step_id: str) -> RunnableConfig:
    return {
        "configurable": {"thread_id": line.thread, "checkpoint_ns": line.namespace, "checkpoint_id": step_id}
    }
