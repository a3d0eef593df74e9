"""Turns a graph's stream into the host's outputs."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, RemoveMessage, ToolMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Overwrite

from agenthost import Citation, File, Incomplete, Output, Progress, Reasoning, ToolCall, Turn, Usage
from agenthost.adapters import json_text
from agenthost.adapters.langgraph import contents, messages
from agenthost.adapters.langgraph.interrupts import as_json
from agenthost.adapters.langgraph.outbox import Outbox, Outgoing
from agenthost.adapters.langgraph.results import Results
from agenthost.adapters.langgraph.snapshot import Notes
from agenthost.adapters.langgraph.visibility import HOOKS, Visibility
from agenthost.adapters.langgraph.watcher import GivenToModel, Watcher

_CUT_SHORT = {
    "length": Incomplete(),
    "max_tokens": Incomplete(),
    "max_output_tokens": Incomplete(),
    "content_filter": Incomplete("content_filter"),
}


@dataclass
class _Sent:
    """A message whose text the user has been sent."""

    task: str
    key: object
    text: str
    outgoing: Outgoing
    has_calls: bool


class Translation:
    """One turn's output."""

    def __init__(self, visibility: Visibility, notes: Notes, turn: Turn) -> None:
        self.results = Results(visibility, notes.calls)
        self.watcher = Watcher(self.results.awaits, turn)
        self.cut_short: Incomplete | None = None
        # True once a node may have removed or changed one of the conversation's messages.
        self.rewrote = False
        self._visibility, self._notes, self._sees_results = visibility, notes, turn.caller.sees_results
        self._outbox = Outbox(lambda: turn.output)
        self._sent: list[_Sent] = []
        # What was streamed by models whose text may not be for the user, by text.
        self._held_chunks: dict[str, list[AIMessageChunk]] = {}
        # The conversation's messages. This holds on to each, since one without an id is known by its address.
        self._seen: dict[object, object] = {}
        # New messages that a hook may yet replace, with their tasks, and the hooks that have not run since.
        self._before_hooks: dict[object, tuple[str, AIMessage]] = {}
        self._hooks_to_come: set[str] = set()

    @property
    def settled(self) -> bool:
        """True if going on from here after a crash would lose no text and repeat no approved tool."""
        waiting = self._before_hooks or any(outgoing.ended for outgoing in self._outbox.waiting)
        return self.results.settled and not waiting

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
                self._end_task(task, data["id"], data["result"])
                if not data["interrupts"] and not data["error"]:
                    self._hooks_to_come.discard(data["name"])
                    self._show_after_hooks(task)
        elif mode == "updates" and "__metadata__" in data:
            # A node that the cache stands in for leaves no other trace in the stream.
            for name, update in data.items():
                self._take_update("|".join((*namespace, name)), update)
        elif mode == "custom":
            yield from self._take_custom(data)
        yield from self._outbox.ready()

    def finish(self, *, paused: bool = False, failed: bool = False) -> Iterator[Output]:
        yield from self._caught()
        for outgoing in self._outbox.waiting:
            self._end(outgoing)
        if not failed and not (paused and self._hooks_to_come):
            self._show_after_hooks()
        self._outbox.queue(*self.results.at_stop(early=paused or failed))
        self._notes.unsent = [message.id for _, message in self._before_hooks.values() if message.id]
        self._before_hooks.clear()
        yield from self._outbox.ready()

    def _caught(self) -> Iterator[Output]:
        while self.watcher.caught:
            one = self.watcher.caught.popleft()
            if isinstance(one, Usage):
                yield one
            elif any(reply.ref.call_id == one.tool_call_id for reply in self.results.awaited):
                self.results.take(one)

    def _start_task(self, task: str, name: str, given: list[Any]) -> None:
        if self._visibility.named is None and not self._visibility.shows(task):
            return
        self.mark_seen(given)
        is_hook = name.endswith(HOOKS)
        for message in messages.parse(given) if self._notes.unsent and is_hook else ():
            if message.id in self._notes.unsent and isinstance(message, AIMessage):
                self._before_hooks[message.id] = task, message
        if is_hook:
            self._notes.unsent = []
        else:
            self._show_after_hooks(task.rpartition("|")[0])

    def _take_message(self, message: BaseMessage, metadata: Mapping[str, Any]) -> None:
        task = metadata["langgraph_checkpoint_ns"]
        if not isinstance(message, AIMessageChunk):
            # LangGraph reports here whatever message a model or a node returns, under any key.
            is_heard = self._visibility.named is not None and self._visibility.streams(task)
            if is_heard and isinstance(message, AIMessage):
                self._take_update(task, {messages.KEY: message})
            elif _identity(message) not in self._seen:
                self._note_inner(message, None)
            return
        streams = self._visibility.streams(task)
        outgoing = next((o for o in self._outbox.waiting if o.source is metadata and not o.ended), None)
        if outgoing is None:
            self._outbox.queue(*(self.results.before_output_of(task) if streams else ()))
            self._outbox.waiting.append(outgoing := Outgoing(task, metadata))
        outgoing.chunks.append(message)
        if streams:
            self.mark_seen([message])
            outgoing.send_last_chunk()
        if message.chunk_position == "last":
            self._end(outgoing)

    def _take_update(self, task: str, update: Any) -> None:
        is_shown, in_conversation = self._visibility.shows(task), self._visibility.in_conversation(task)
        withholds = isinstance(update, Mapping) and messages.may_withhold(update, self._seen)
        self.rewrote = self.rewrote or (withholds and in_conversation)
        written = messages.in_state(update)
        if in_conversation:
            self._take_replacements(written)
        if isinstance(update, Mapping) and isinstance(update.get(messages.KEY), Overwrite):
            self._remove(task, None, withholds=withholds)
        for value in written:
            key = _identity(value)
            is_new = key not in self._seen or key in self._before_hooks
            for message in messages.parse([value]):
                if isinstance(message, RemoveMessage):
                    self._remove(
                        task, None if key == REMOVE_ALL_MESSAGES else message.id, withholds=withholds
                    )
                elif not is_new:
                    if isinstance(message, ToolMessage):
                        self.results.take_rewritten(message, task)
                elif is_shown:
                    self.mark_seen([value])
                    self._enter(task, key, message)
                else:
                    self._note_inner(message, task)

    def _remove(self, task: str, message_id: str | None, *, withholds: bool) -> None:
        """None stands for all messages."""
        for gone in [message_id] if message_id else [*self._before_hooks]:
            if gone in self._before_hooks and self._visibility.shows(task):
                del self._before_hooks[gone], self._seen[gone]  # The same update may write it again.
        if withholds:
            self.results.withhold(message_id, task)

    def _take_replacements(self, written: list[Any]) -> None:
        """A node that is no hook may still rewrite a reply, or put another in the last one's place."""
        if not self._sent:
            return
        by_key = {sent.key: sent for sent in self._sent}
        last, is_removed = self._sent[-1], False
        for value in written:
            key = _identity(value)
            for message in messages.parse([value]) if key in by_key or key not in self._seen else ():
                if isinstance(message, RemoveMessage):
                    is_removed = is_removed or (key == last.key and not last.has_calls)
                elif isinstance(message, AIMessage) and key in by_key:
                    self._replace(by_key[key], message)
                elif isinstance(message, AIMessage) and is_removed and message.text:
                    self._replace(last, message)
                    self.mark_seen([value])
                    self.results.note_calls(message, shown=True)
                    last.key, is_removed = key, False

    def _replace(self, sent: _Sent, message: AIMessage) -> None:
        if message.text != sent.text:
            sent.text, self.rewrote = message.text, True
            self._outbox.replace(sent.outgoing, str(message.text))

    def _enter(self, task: str, key: object, message: BaseMessage) -> None:
        if isinstance(message, AIMessage) and (hooks := self._visibility.hooks_after(task)):
            if not self._before_hooks:
                self._hooks_to_come = {name for name in hooks if not name.endswith("after_agent")}
            self._before_hooks[key] = task, message
            self.results.note_calls(message, shown=True)
            return
        self._before_hooks.pop(key, None)
        if isinstance(message, AIMessage):
            self._show(task, message)
        elif isinstance(message, ToolMessage):
            self.results.take(message, task)

    def _show_after_hooks(self, namespace: str | None = None) -> None:
        """Send the messages whose hooks have run: those of one graph, or all."""
        for key, (task, message) in [*self._before_hooks.items()]:
            if namespace in (None, task.rpartition("|")[0]):
                del self._before_hooks[key]
                self._show(task, message)

    def _show(self, task: str, message: AIMessage) -> None:
        earlier = self._sent_within(task)
        # A node often wraps what its model has just streamed in a message of its own.
        if same := next((sent for sent in earlier if sent.text == message.text), None):
            same.key, outgoing = _identity(message), None
            self._outbox.queue(*contents.files_in(message))
        elif earlier and earlier[-1].outgoing.chunks and self._visibility.is_agents(task, "model"):
            # Middleware around the call has changed what the model streamed.
            self._replace(earlier[-1], message)
            earlier[-1].key, outgoing = _identity(message), None
            self._outbox.queue(*contents.files_in(message))
        else:
            pieces = self._as_streamed(message)
            self._outbox.queue(*(self.results.before_output_of(task) if pieces else ()))
            outgoing = self._outbox.queue(*pieces)
        self._note(task, message, outgoing)

    def _as_streamed(self, message: AIMessage) -> list[Output]:
        """The message, in the pieces in which its model sent it if it is just that."""
        whole, chunks = contents.whole(message), self._held_chunks.pop(message.text, [])
        is_text = all(isinstance(one, str | Citation) for one in whole)
        if not chunks or not message.text or not is_text or contents.attachments(message):
            return whole
        return [*filter(None, (str(c.text) for c in chunks)), *(c for c in whole if isinstance(c, Citation))]

    def _take_custom(self, event: Any) -> Iterator[Output]:
        if isinstance(event, GivenToModel):
            self._outbox.queue(*self.results.given_to_model(event.results))
        elif isinstance(event, File | Reasoning | ToolCall | Usage):
            if isinstance(event, ToolCall):
                call = (event.name, event.arguments)
                self.results.awaited = [r for r in self.results.awaited if (r.name, r.arguments) != call]
            self._outbox.queue(event, ends_message=False)
        elif isinstance(event, Progress):
            yield event
        elif self._sees_results:  # Tools write these, and may put in what their results would show.
            data = None
            with suppress(TypeError, ValueError):
                data = as_json(event)
            yield from () if data is None else [Progress(data)]

    def _end_task(self, task: str, task_id: str, update: Mapping[str, Any]) -> None:
        for outgoing in self._outbox.waiting:
            if task_id in outgoing.task:
                self._end(outgoing)
        self._take_update(task, update)
        self._outbox.queue(*self.results.after(task))
        if (structured := update.get("structured_response")) is not None and self._visibility.shows(task):
            value = as_json(structured)
            texts = [sent.text for sent in self._sent_within(task)]
            texts += [message.text for _, message in self._before_hooks.values()]
            if not any(_is_json_of(text, value) for text in texts):
                self._take_update(task, {messages.KEY: AIMessage(json_text(value))})

    def _end(self, outgoing: Outgoing) -> None:
        if outgoing.ended:
            return
        outgoing.ended, message = True, outgoing.joined()
        if self._visibility.streams(outgoing.task):
            outgoing.unsent += contents.ending(message, in_text=outgoing.in_text)
            self._note(outgoing.task, message, outgoing)
        else:
            self._held_chunks[message.text] = outgoing.chunks
            self.results.note_calls(message, shown=False)

    def _note_inner(self, message: BaseMessage, task: str | None) -> None:
        """Follow the tool calls of a message that is not, or not yet, part of the conversation."""
        if isinstance(message, ToolMessage):
            self.results.take(message, task)
        elif isinstance(message, AIMessage):
            self.results.note_calls(message, shown=False)

    def _note(self, task: str, message: AIMessage, outgoing: Outgoing | None) -> None:
        self.results.note_calls(message, shown=True)
        if message.text and outgoing:
            self._sent.append(
                _Sent(task, _identity(message), message.text, outgoing, bool(message.tool_calls))
            )
        if about := message.response_metadata:
            details = about.get("incomplete_details") or {}
            reason = details.get("reason") or about.get("finish_reason") or about.get("stop_reason")
            self.cut_short = _CUT_SHORT.get(str(reason).lower())
            if about.get("stop_reason") == "refusal":  # Anthropic's word for its content filter.
                self.cut_short = _CUT_SHORT["content_filter"]

    def _sent_within(self, task: str) -> list[_Sent]:
        task_id = task.rpartition(":")[2]
        return [sent for sent in self._sent if task_id in sent.task]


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
