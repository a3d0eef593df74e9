"""Turns a graph's stream into the host's outputs."""

import json
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, RemoveMessage, ToolMessage
from langchain_core.messages.ai import add_ai_message_chunks
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from agenthost import Incomplete, MessageBreak, Output, Reasoning, ToolCall, Usage
from agenthost.adapters import json_text, well_formed
from agenthost.adapters.langgraph import messages
from agenthost.adapters.langgraph.interrupts import as_json
from agenthost.adapters.langgraph.snapshot import Call, Notes, Reply
from agenthost.adapters.langgraph.visibility import HOOKS, Visibility
from agenthost.adapters.langgraph.watcher import Watcher

_CUT_SHORT = {
    "length": Incomplete(),
    "max_tokens": Incomplete(),
    "max_output_tokens": Incomplete(),
    "content_filter": Incomplete("content_filter"),
}


@dataclass(eq=False)
class _Outgoing:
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

    def __init__(self, visibility: Visibility, notes: Notes) -> None:
        self.watcher = Watcher()
        # The approvals that the graph was resumed with, until each has its result.
        self.awaiting_result: list[Reply] = []
        self.cut_short: Incomplete | None = None
        # True once a node may have removed or changed one of the conversation's messages.
        self.rewrote = False
        self._visibility, self._notes, self._calls = visibility, notes, notes.calls
        self._outgoing: list[_Outgoing] = []
        self._sent: list[tuple[str, str]] = []
        # What was streamed by models whose text may not be for the user, by text.
        self._held_chunks: dict[str, list[AIMessageChunk]] = {}
        # The conversation's messages. This holds on to each, since one without an id is known by its address.
        self._seen: dict[object, object] = {}
        # New messages that a hook may yet replace, with their tasks, and the hooks that have not run since.
        self._before_hooks: dict[object, tuple[str, BaseMessage]] = {}
        self._hooks_to_come: set[str] = set()

    @property
    def settled(self) -> bool:
        """True if going on from here after a crash would lose no text and repeat no approved tool."""
        waiting = self._before_hooks or any(outgoing.ended for outgoing in self._outgoing)
        return not self.awaiting_result and not waiting

    def mark_seen(self, earlier: Iterable[Any]) -> None:
        """These messages are not new, even if a node or subgraph returns them."""
        self._seen |= {_identity(message): message for message in earlier}

    def take(self, namespace: tuple[str, ...], mode: str, data: Any) -> Iterator[Output]:
        yield from self._caught()
        if mode == "messages":
            self._take_message(*data)
        elif mode == "tasks":
            task = "|".join((*namespace, f"{data['name']}:{data['id']}"))
            if "input" in data:
                self._start_task(task, data["name"], messages.in_state(data["input"]))
            else:
                self._hooks_to_come -= set() if data["interrupts"] else {data["name"]}
                self._end_task(task, data["id"], data["result"])
        elif mode == "updates" and "__metadata__" in data:
            # A node that the cache stands in for leaves no other trace in the stream.
            for name, update in data.items():
                self._take_update("|".join((*namespace, name)), update)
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

    def finish(self, *, paused: bool = False, failed: bool = False) -> Iterator[Output]:
        yield from self._caught()
        for outgoing in self._outgoing:
            self._end(outgoing)
        if not failed and not (paused and self._hooks_to_come):
            self._show_after_hooks()
        self._notes.unsent = [message.id for _, message in self._before_hooks.values() if message.id]
        self._before_hooks.clear()
        yield from self._ready()

    def _start_task(self, task: str, name: str, given: list[Any]) -> None:
        if self._visibility.named is None and not self._visibility.shows(task):
            return
        self.mark_seen(given)
        is_hook = name.endswith(HOOKS)
        for message in messages.parse(given) if self._notes.unsent and is_hook else ():
            if message.id in self._notes.unsent:
                self._before_hooks[message.id] = task, message
        if is_hook:
            self._notes.unsent = []
        else:
            self._show_after_hooks(task.rpartition("|")[0])

    def _take_message(self, message: BaseMessage, metadata: Mapping[str, Any]) -> None:
        task = metadata["langgraph_checkpoint_ns"]
        if not isinstance(message, AIMessageChunk):
            # LangGraph reports here whatever message a model or a node returns, under any key.
            if self._visibility.named is not None:
                self._take_update(task, {messages.KEY: message})
            else:
                self._note_inner(message)
            return
        outgoing = next((one for one in self._outgoing if one.source is metadata and not one.ended), None)
        if outgoing is None:
            self._outgoing.append(outgoing := _Outgoing(task, metadata))
        outgoing.chunks.append(message)
        if self._visibility.streams(task):
            self.mark_seen([message])
            outgoing.unsent += _pieces(message, outgoing.chunks)
        if message.chunk_position == "last":
            self._end(outgoing)

    def _take_update(self, task: str, update: Any) -> None:
        is_shown = self._visibility.shows(task)
        if isinstance(update, Mapping) and self._visibility.in_conversation(task):
            self.rewrote = self.rewrote or messages.may_withhold(update, self._seen)
        for value in messages.in_state(update):
            key = _identity(value)
            if key in self._seen and key not in self._before_hooks and not isinstance(value, RemoveMessage):
                continue
            for message in messages.parse([value]):
                if not is_shown:
                    self._note_inner(message)
                elif isinstance(message, RemoveMessage):
                    for gone in [*self._before_hooks] if key == REMOVE_ALL_MESSAGES else [key]:
                        if self._before_hooks.pop(gone, None):
                            del self._seen[gone]  # The same update may write it again.
                else:
                    self.mark_seen([value])
                    self._enter(task, key, message)

    def _enter(self, task: str, key: object, message: BaseMessage) -> None:
        if isinstance(message, AIMessage) and (hooks := self._visibility.hooks_after(task)):
            if not self._before_hooks:
                self._hooks_to_come = {name for name in hooks if not name.endswith("after_agent")}
            self._before_hooks[key] = task, message
            self._note_calls(message, shown=True)
        else:
            self._before_hooks.pop(key, None)
            self._show(task, message)

    def _show_after_hooks(self, namespace: str | None = None) -> None:
        """Send the messages whose hooks have run: those of one graph, or all."""
        for key, (task, message) in [*self._before_hooks.items()]:
            if namespace in (None, task.rpartition("|")[0]):
                del self._before_hooks[key]
                self._show(task, message)

    def _show(self, task: str, message: BaseMessage) -> None:
        if isinstance(message, ToolMessage):
            self._queue(*self._tool_result(message))
        elif isinstance(message, AIMessage):
            # A node often wraps what its model has just streamed in a message of its own.
            if message.text not in self._sent_within(task):
                self._queue(*self._as_streamed(message))
            self._note(task, message)

    def _as_streamed(self, message: AIMessage) -> list[Output]:
        """The message, in the pieces in which its model sent it if it is just that."""
        whole = list(_pieces(message, []))
        chunks = self._held_chunks.pop(message.text, [])
        pieces = [piece for chunk in chunks for piece in _pieces(chunk, chunks)]
        return pieces if pieces and all(isinstance(piece, str) for piece in whole + pieces) else whole

    def _take_custom(self, output: Reasoning | ToolCall | Usage) -> None:
        if isinstance(output, ToolCall):
            call = (output.name, output.arguments)
            self.awaiting_result = [r for r in self.awaiting_result if (r.name, r.arguments) != call]
        self._queue(output, ends_message=False)

    def _end_task(self, task: str, task_id: str, update: Mapping[str, Any]) -> None:
        for outgoing in self._outgoing:
            if task_id in outgoing.task:
                self._end(outgoing)
        self._take_update(task, update)
        if (structured := update.get("structured_response")) is not None and self._visibility.shows(task):
            value = as_json(structured)
            texts = [*self._sent_within(task), *(message.text for _, message in self._before_hooks.values())]
            if not any(_is_json_of(text, value) for text in texts):
                self._take_update(task, {messages.KEY: AIMessage(json_text(value))})

    def _end(self, outgoing: _Outgoing) -> None:
        if outgoing.ended:
            return
        outgoing.ended, message = True, add_ai_message_chunks(*outgoing.chunks)
        if self._visibility.streams(outgoing.task):
            self._note(outgoing.task, message)
        else:
            self._held_chunks[message.text] = outgoing.chunks
            self._note_calls(message, shown=False)

    def _note_inner(self, message: BaseMessage) -> None:
        """Follow the tool calls of a message that is not, or not yet, part of the conversation."""
        if isinstance(message, ToolMessage):
            self._queue(*self._tool_result(message))
        elif isinstance(message, AIMessage) and _identity(message) not in self._seen:
            self._note_calls(message, shown=False)

    def _note_calls(self, message: AIMessage, *, shown: bool) -> None:
        for call in message.tool_calls:
            noted, made = self._calls.get(call["id"] or ""), Call(call["name"], as_json(call["args"]), shown)
            # A model may use an id again, and a subgraph returns the calls that have been followed inside it.
            if noted and (noted.name, noted.arguments) == (made.name, made.arguments) and not noted.closed:
                noted.shown = noted.shown or shown
            else:
                self._calls[call["id"] or ""] = made

    def _note(self, task: str, message: AIMessage) -> None:
        self._note_calls(message, shown=True)
        if message.text:
            self._sent.append((task, message.text))
        if about := message.response_metadata:
            details = about.get("incomplete_details") or {}
            reason = details.get("reason") or about.get("finish_reason") or about.get("stop_reason")
            self.cut_short = _CUT_SHORT.get(str(reason).lower())

    def _tool_result(self, message: ToolMessage) -> Iterator[ToolCall]:
        call = self._calls.get(message.tool_call_id)
        if call is None or (call.result is not None and not call.unshown):
            return
        approval = next((r for r in self.awaiting_result if r.ref.call_id == message.tool_call_id), None)
        text = well_formed(str(message.text)) or (json_text(message.content) if message.content else "")
        output, error = (None, text) if message.status == "error" else (text, None)
        call.result, call.approved = text, approval is not None
        call.unshown = not approval and not call.shown
        if approval:
            self.awaiting_result.remove(approval)
            yield ToolCall(
                approval.name, approval.arguments, output, error=error, approval_id=approval.approval_id
            )
        elif call.shown:
            yield ToolCall(call.name, call.arguments, output, error=error)

    def _queue(self, *outputs: Output, ends_message: bool = True) -> None:
        self._outgoing.append(_Outgoing("", unsent=deque(outputs), ends_message=ends_message, ended=True))

    def _ready(self) -> Iterator[Output]:
        while True:
            self._outgoing = [one for one in self._outgoing if one.unsent or one.begun or not one.ended]
            waiting = (one for one in self._outgoing if one.unsent)
            outgoing = next((one for one in self._outgoing if one.begun), None) or next(waiting, None)
            if outgoing is None:
                return
            outgoing.begun = True
            while outgoing.unsent:
                yield outgoing.unsent.popleft()
            if not outgoing.ended:
                return
            self._outgoing.remove(outgoing)
            if outgoing.ends_message:
                yield MessageBreak()

    def _sent_within(self, task: str) -> list[str]:
        task_id = task.rpartition(":")[2]
        return [text for source, text in self._sent if task_id in source]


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
