"""The update that brings a graph's messages into line with the host's history and the new request."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any
from uuid import uuid4

from langchain_core.messages import BaseMessage, RemoveMessage, SystemMessage
from langgraph.types import Overwrite

from agenthost import Turn
from agenthost.adapters import (
    Item,
    denial,
    is_user_message,
    value_for,
    withheld_before_deletion,
    without_ids,
)
from agenthost.adapters.langgraph import messages
from agenthost.adapters.langgraph.redactions import redacted
from agenthost.adapters.langgraph.snapshot import Call, Notes, Reply

NO_RESULT = "This call was interrupted, and no result was recorded."
RESULT_HIDDEN = "This call was approved before, and does not run again."


def unseen(turn: Turn, notes: Notes) -> list[Item]:
    """This request's items, after any that were posted to the conversation or that predate the graph."""
    known = set(notes.items)
    # What became of the graph's own approvals reaches it through `results`.
    earlier = [item for item in turn.history if item.get("approval_request_id") not in known]
    return [item for item in redacted(turn, earlier, notes.withheld) + turn.input if item["id"] not in known]


async def mapped(turn: Turn, mapper: Callable[[Turn], Any], unseen: Sequence[Item]) -> Any:
    """The author's input, after the messages that a deletion made the graph miss, each mapped again."""
    view = replace(turn, missed_count=0) if turn.missed else turn
    given = await value_for(view, mapper)
    # A function that reads the history has caught up by itself.
    if view is turn or "history" in vars(view) or not isinstance(given, dict) or messages.KEY not in given:
        return given
    earlier, missed = [], {item["id"] for item in turn.missed}
    for from_user, items in groupby((item for item in unseen if item["id"] in missed), is_user_message):
        if not from_user:
            earlier += messages.from_items(list(items))
        for item in items if from_user else ():
            earlier += messages.in_state(await value_for(replace(view, input=[item]), mapper))
    return given | {messages.KEY: earlier + messages.in_state(given)}


def items_to_forget(turn: Turn, notes: Notes) -> set[str]:
    """The items that the graph must forget: beyond `history_limit`, or withheld in a turn that it missed."""
    allowed = without_ids(turn.history, withheld_before_deletion(turn)) + turn.input
    return set(notes.items) - {item["id"] for item in allowed}


def results(state: Any, notes: Notes, abandoned: Sequence[Reply], items: Sequence[Item]) -> list[BaseMessage]:
    """A result for each call that lacks one, and those of approved tools that the messages never saw."""
    calls, otherwise = dict(notes.calls), NO_RESULT
    for reply in abandoned:
        if notes.breakpoint and reply.ref.interrupt == notes.breakpoint.id:
            otherwise = outcome(reply)
        elif reply.approval_id:
            call = Call(reply.name, reply.arguments, result=outcome(reply), approved=reply.approved)
            calls[reply.ref.call_id or reply.approval_id] = call
    known = {key: call.result for key, call in calls.items() if call.result is not None}
    known |= messages.outputs_in(items)
    found = [messages.result(c, known.get(c["id"] or "", otherwise)) for c in messages.unanswered(state)]
    answered = messages.answered_in([*messages.in_state(state), *found])
    for call_id, call in calls.items():
        if call.approved and call_id not in answered:
            found += messages.exchange(call_id, call.name, call.arguments, call.result)
    return found


def outcome(reply: Reply) -> str:
    """What to say of a pause that will not be resumed."""
    if reply.used_up:
        return reply.text or ""
    return denial(reply.text) if reply.approval_id and not reply.approved else NO_RESULT


def outcome_for_user(turn: Turn, reply: Reply) -> str:
    return (
        RESULT_HIDDEN if reply.used_up and reply.approved and not turn.caller.sees_results else outcome(reply)
    )


def all_messages(turn: Turn, notes: Notes) -> Any:
    """All of the messages, for a reducer that cannot remove some."""
    items = without_ids(turn.history, notes.withheld) + turn.input
    notes.items = [item["id"] for item in items]
    return Overwrite(messages.from_items(items))


def removals(state: Any, notes: Notes, gone: set[str]) -> list[BaseMessage]:
    """Takes out the last request's instructions, and the messages of the items that are `gone`."""
    present = [message.id for message in messages.parse(messages.in_state(state)) if message.id]
    stale = {notes.instructions, *_messages_of(gone, notes.items, present)}
    notes.instructions, notes.items = None, [item_id for item_id in notes.items if item_id not in gone]
    return [RemoveMessage(id=message_id) for message_id in present if message_id in stale]


def instructions(turn: Turn, notes: Notes) -> list[BaseMessage]:
    if not turn.instructions:
        return []
    notes.instructions = str(uuid4())
    return [SystemMessage(turn.instructions, id=notes.instructions)]


def _messages_of(gone: set[str], items: list[str], present: list[str]) -> Iterator[str]:
    """What the graph wrote between two given messages goes as one, so that calls keep their results."""
    given, dropped_after, after = set(present) & set(map(messages.id_for, items)), set(), None
    for item_id in items:
        if messages.id_for(item_id) in given:
            after = messages.id_for(item_id)
            if item_id in gone:
                yield after
        elif item_id in gone and after:
            dropped_after.add(after)
    after = None
    for message_id in present:
        if message_id in given:
            after = message_id
        elif after in dropped_after:
            yield message_id
