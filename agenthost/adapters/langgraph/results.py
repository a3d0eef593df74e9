"""Follows tool calls, and shows each result only once the graph's own code can have changed it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from langchain_core.messages import AIMessage, ToolMessage

from agenthost import ToolCall
from agenthost.adapters.langgraph import contents
from agenthost.adapters.langgraph.interrupts import as_json
from agenthost.adapters.langgraph.snapshot import Call, Reply
from agenthost.adapters.langgraph.visibility import Visibility


@dataclass
class _Held:
    message: ToolMessage
    # The task that wrote it to a graph's messages. None while it is only what a tool has returned.
    task: str | None


class Results:
    """A result is held until a model is shown it, something later has to be sent, or the run stops."""

    def __init__(self, visibility: Visibility, calls: dict[str, Call]) -> None:
        # The approvals that the graph was resumed with, until each has its result.
        self.awaited: list[Reply] = []
        # The ids of the calls whose results this turn has shown.
        self.shown: set[str] = set()
        self._visibility, self._calls = visibility, calls
        self._held: dict[str, _Held] = {}

    @property
    def settled(self) -> bool:
        return not self.awaited and not self._held

    def awaits(self, call_id: str) -> bool:
        """Whether the user is to be shown this call's result, and has not been."""
        call = self._calls.get(call_id)
        is_open = call is not None and call.shown and (call.result is None or call.unshown)
        return is_open or any(reply.ref.call_id == call_id for reply in self.awaited)

    def note_calls(self, message: AIMessage, *, shown: bool) -> None:
        for call in message.tool_calls:
            noted, made = self._calls.get(call["id"] or ""), Call(call["name"], as_json(call["args"]), shown)
            # A model may use an id again, and a subgraph returns the calls that have been followed inside it.
            if noted and (noted.name, noted.arguments) == (made.name, made.arguments) and not noted.closed:
                noted.shown = noted.shown or shown
            else:
                self._calls[call["id"] or ""] = made

    def take(self, message: ToolMessage, task: str | None = None) -> None:
        call, held = self._calls.get(message.tool_call_id), self._held.get(message.tool_call_id)
        if call is None or (call.result is not None and not call.unshown):
            return
        if not call.shown and not self._approval(message):
            call.result, call.unshown = contents.result_text(message), True
        elif task or not (held and held.task):
            self._held[message.tool_call_id] = _Held(message, task)

    def take_rewritten(self, message: ToolMessage, task: str) -> None:
        if (held := self._held.get(message.tool_call_id)) and held.message.id in (None, message.id):
            self._held[message.tool_call_id] = _Held(message, task)

    def withhold(self, message_id: str | None, task: str) -> None:
        """A node has removed this message, or all of them. The call is still shown, without its result."""
        for held in self._held.values():
            in_its_graph = held.task and held.task.startswith(task.rpartition("|")[0])
            if in_its_graph and message_id in (None, held.message.id):
                held.message = held.message.model_copy(update={"content": ""})

    def given_to_model(self, given: Iterable[ToolMessage]) -> Iterator[ToolCall]:
        for message in given:
            held = self._held.get(message.tool_call_id)
            if not held or not held.task:
                self.take(message)
            if message.tool_call_id in self._held:
                yield self._release(message.tool_call_id)

    def after(self, task: str) -> Iterator[ToolCall]:
        """In an agent without hooks nothing else can change a result, so it does not wait for other tools."""
        seen = self._visibility
        if seen.is_agents(task, "tools") and not (seen.may_change_result(task) or seen.hooks_after(task)):
            yield from (self._release(key) for key, held in [*self._held.items()] if held.task == task)

    def before_output_of(self, task: str) -> Iterator[ToolCall]:
        for call_id, held in [*self._held.items()]:
            if held.task and (
                not self._visibility.may_change_result(held.task)
                or held.task.rpartition("|")[0] == task.rpartition("|")[0]
            ):
                yield self._release(call_id)

    def at_stop(self, *, early: bool) -> Iterator[ToolCall]:
        """What a pause or failure has kept from its hooks is not shown, until a later turn runs them."""
        for call_id, held in [*self._held.items()]:
            if held.task is None:
                is_final = self._visibility.trusts_raw_results
            else:
                is_final = not (early and self._visibility.may_change_result(held.task))
            if is_final:
                yield self._release(call_id)
        self._held.clear()

    def _approval(self, message: ToolMessage) -> Reply | None:
        return next((reply for reply in self.awaited if reply.ref.call_id == message.tool_call_id), None)

    def _release(self, call_id: str) -> ToolCall:
        message, call = self._held.pop(call_id).message, self._calls[call_id]
        text, approval = contents.result_text(message), self._approval(message)
        call.result, call.approved, call.unshown = text, approval is not None, False
        self.shown.add(call_id)
        if approval:
            self.awaited.remove(approval)
        about, failed = approval or call, message.status == "error"
        return ToolCall(
            about.name,
            about.arguments,
            None if failed else text,
            error=text if failed else None,
            approval_id=approval.approval_id if approval else None,
            attachments=contents.attachments(message),
        )
