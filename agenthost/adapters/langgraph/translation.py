"""Turns a graph's stream into the host's outputs."""

import json
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolMessage
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.outputs import LLMResult

from agenthost.adapters.langgraph import messages
from agenthost.adapters.langgraph.interrupts import as_json
from agenthost.adapters.langgraph.snapshot import Call, Reply
from agenthost.agents.outputs import Incomplete, MessageBreak, Output, Reasoning, ToolCall, Usage
from agenthost.protocol.wire import json_text, well_formed

_CUT_SHORT = {
    "length": Incomplete(),
    "max_tokens": Incomplete(),
    "max_output_tokens": Incomplete(),
    "content_filter": Incomplete("content_filter"),
}


class Watcher(BaseCallbackHandler):
    """Catches what the stream lacks: the usage of untold model calls, and results before their node ends."""

    run_inline = True

    def __init__(self) -> None:
        self.caught: deque[Usage | ToolMessage] = deque()
        self.tools_by_task: Counter[str] = Counter()

    def on_llm_end(self, response: LLMResult, **_: Any) -> None:
        for choices in response.generations:
            message = getattr(choices[0], "message", None) if choices else None
            if used := getattr(message, "usage_metadata", None):
                read, written = used.get("input_token_details", {}), used.get("output_token_details", {})
                usage = Usage(
                    used["input_tokens"],
                    used["output_tokens"],
                    cached_tokens=read.get("cache_read") or 0,
                    cache_write_tokens=read.get("cache_creation") or 0,
                    reasoning_tokens=written.get("reasoning") or 0,
                )
                self.caught.append(usage)

    def on_tool_start(self, *_: Any, metadata: dict[str, Any] | None = None, **__: Any) -> None:
        self.tools_by_task[(metadata or {}).get("langgraph_checkpoint_ns", "").rpartition(":")[2]] += 1

    def on_tool_end(self, output: Any, **_: Any) -> None:
        if isinstance(output, ToolMessage):
            self.caught.append(output)


@dataclass(eq=False)
class _Speech:
    """One message on its way to the user."""

    # The task that it comes from, after those around it: "node:task id|inner node:task id".
    task: str
    # LangGraph sends one metadata object with every chunk of a model call, whose ids may differ.
    source: object = None
    chunks: list[AIMessageChunk] = field(default_factory=list)
    unsent: deque[Output] = field(default_factory=deque)
    ends_message: bool = True
    begun: bool = False
    ended: bool = False


class Translation:
    """One turn's output. Messages that nodes write at the same time are sent one after another."""

    def __init__(self, nodes: Collection[str] | None, calls: dict[str, Call]) -> None:
        self.watcher = Watcher()
        # The approvals that the graph was resumed with, until each has its result.
        self.awaiting_result: list[Reply] = []
        self.cut_short: Incomplete | None = None
        self._nodes, self._calls = nodes, calls
        self._speeches: list[_Speech] = []
        self._said: list[tuple[str, str]] = []
        # Holds on to each message, since one without an id is known by its address.
        self._seen: dict[object, object] = {}

    @property
    def settled(self) -> bool:
        """True if going on from here after a crash would lose no text and repeat no approved tool."""
        return not self.awaiting_result and not any(speech.ended for speech in self._speeches)

    def overlook(self, earlier: Iterable[Any]) -> None:
        """These messages are not new, even if a node or subgraph returns them."""
        self._seen |= {_identity(message): message for message in earlier}

    def take(self, namespace: tuple[str, ...], mode: str, data: Any) -> Iterator[Output]:
        yield from self._caught()
        if mode == "messages":
            self._take_message(*data)
        elif mode == "tasks" and "input" in data:
            self.overlook(messages.in_state(data["input"]))
        elif mode == "updates" and "__metadata__" in data:
            # A node that the cache stands in for leaves no other trace in the stream.
            for name, update in data.items():
                self._take_update("|".join((*namespace, name)), update)
        elif mode == "tasks":
            self._end_task("|".join((*namespace, f"{data['name']}:{data['id']}")), data["id"], data["result"])
        elif mode == "custom" and isinstance(data, Reasoning | ToolCall | Usage):
            self._take_custom(data)
        yield from self._ready()

    def _caught(self) -> Iterator[Output]:
        while self.watcher.caught:
            one = self.watcher.caught.popleft()
            if isinstance(one, Usage):
                yield one
            elif any(reply.ref.call_id == one.tool_call_id for reply in self.awaiting_result):
                yield from self._tool_result(one)

    def finish(self) -> Iterator[Output]:
        yield from self._caught()
        for speech in self._speeches:
            self._end(speech)
        yield from self._ready()

    def _take_message(self, message: BaseMessage, metadata: Mapping[str, Any]) -> None:
        task = metadata["langgraph_checkpoint_ns"]
        if not isinstance(message, AIMessageChunk):
            self._take_update(task, {messages.KEY: message})
            return
        self.overlook([message])
        speech = next((one for one in self._speeches if one.source is metadata and not one.ended), None)
        if speech is None:
            self._speeches.append(speech := _Speech(task, metadata))
        speech.chunks.append(message)
        if self._shows(task):
            speech.unsent += _pieces(message, speech.chunks)
        if message.chunk_position == "last":
            self._end(speech)

    def _take_update(self, task: str, update: Any) -> None:
        for value in messages.in_state(update):
            if _identity(value) not in self._seen:
                self.overlook([value])
                for message in messages.understood([value]):
                    self._take_whole(task, message)

    def _take_whole(self, task: str, message: BaseMessage) -> None:
        if isinstance(message, ToolMessage):
            self._queue(*self._tool_result(message))
        elif isinstance(message, AIMessage):
            # A node often wraps what its model has just streamed in a message of its own.
            if self._shows(task) and message.text not in self._said_within(task):
                self._queue(*_pieces(message, []))
            self._note(task, message)

    def _take_custom(self, output: Reasoning | ToolCall | Usage) -> None:
        if isinstance(output, ToolCall):
            call = (output.name, output.arguments)
            self.awaiting_result = [r for r in self.awaiting_result if (r.name, r.arguments) != call]
        self._queue(output, ends_message=False)

    def _end_task(self, task: str, task_id: str, update: Mapping[str, Any]) -> None:
        for speech in self._speeches:
            if task_id in speech.task:
                self._end(speech)
        # LangGraph streams only message objects, and a node may return dicts or pairs.
        self._take_update(task, update)
        if (structured := update.get("structured_response")) is not None and self._shows(task):
            value = as_json(structured)
            if not any(_is_json_of(text, value) for text in self._said_within(task)):
                self._take_whole(task, AIMessage(json_text(value)))

    def _end(self, speech: _Speech) -> None:
        if not speech.ended:
            speech.ended = True
            self._note(speech.task, add_ai_message_chunks(*speech.chunks))

    def _note(self, task: str, message: AIMessage) -> None:
        shown = self._shows(task)
        for call in message.tool_calls:
            self._calls[call["id"] or ""] = Call(call["name"], as_json(call["args"]), shown)
        if shown and message.text:
            self._said.append((task, message.text))
        if shown and (about := message.response_metadata):
            details = about.get("incomplete_details") or {}
            reason = details.get("reason") or about.get("finish_reason") or about.get("stop_reason")
            self.cut_short = _CUT_SHORT.get(str(reason).lower())

    def _tool_result(self, message: ToolMessage) -> Iterator[ToolCall]:
        call = self._calls.get(message.tool_call_id)
        if call is None or call.result is not None:
            return
        approval = next((r for r in self.awaiting_result if r.ref.call_id == message.tool_call_id), None)
        text = well_formed(str(message.text)) or (json_text(message.content) if message.content else "")
        output, error = (None, text) if message.status == "error" else (text, None)
        call.result, call.approved = text, approval is not None
        if approval:
            self.awaiting_result.remove(approval)
            yield ToolCall(
                approval.name, approval.arguments, output, error=error, approval_id=approval.approval_id
            )
        elif call.shown:
            yield ToolCall(call.name, call.arguments, output, error=error)

    def _queue(self, *outputs: Output, ends_message: bool = True) -> None:
        self._speeches.append(_Speech("", unsent=deque(outputs), ends_message=ends_message, ended=True))

    def _ready(self) -> Iterator[Output]:
        while True:
            self._speeches = [one for one in self._speeches if one.unsent or one.begun or not one.ended]
            waiting = (one for one in self._speeches if one.unsent)
            speech = next((one for one in self._speeches if one.begun), None) or next(waiting, None)
            if speech is None:
                return
            speech.begun = True
            while speech.unsent:
                yield speech.unsent.popleft()
            if not speech.ended:
                return
            self._speeches.remove(speech)
            if speech.ends_message:
                yield MessageBreak()

    def _shows(self, task: str) -> bool:
        return self._nodes is None or any(part.partition(":")[0] in self._nodes for part in task.split("|"))

    def _said_within(self, task: str) -> list[str]:
        task_id = task.rpartition(":")[2]
        return [text for source, text in self._said if task_id in source]


def _pieces(message: AIMessage, chunks: list[AIMessageChunk]) -> Iterator[Output]:
    """What the user sees of a message, or of the last of its `chunks` so far."""
    block: Any
    for block in message.content_blocks:
        if block["type"] in ("text", "refusal") and (text := block.get(block["type"])):
            yield text
        elif block["type"] == "reasoning" and block.get("reasoning"):
            yield Reasoning(block["reasoning"])
        elif block["type"] == "server_tool_result":
            yield _providers_tool(block, add_ai_message_chunks(*chunks) if chunks else message)


def _providers_tool(result: dict[str, Any], message: AIMessage) -> ToolCall:
    """A tool that the model's provider ran, such as a web search."""
    blocks: list[Any] = message.content_blocks
    calls = (
        b
        for b in blocks
        if b["type"].startswith("server_tool_call") and b.get("id") == result["tool_call_id"]
    )
    call: dict[str, Any] = next(calls, {})
    name = call.get("extras", {}).get("tool_name") or call.get("name", "tool")
    arguments = call["args"] if isinstance(call.get("args"), dict) else {}
    error = (
        str(result.get("extras", {}).get("error", "The tool failed."))
        if result.get("status") == "error"
        else None
    )
    return ToolCall(name, arguments, result.get("output"), error=error)


def _identity(message: Any) -> object:
    return (message.get("id") if isinstance(message, dict) else getattr(message, "id", None)) or id(message)


def _is_json_of(text: str, value: Any) -> bool:
    """Also true if the model left out fields that have defaults."""
    try:
        parsed = json.loads(text)
    except ValueError:
        return False
    return parsed == value or (
        isinstance(parsed, dict) and isinstance(value, dict) and parsed.keys() <= value.keys()
    )
