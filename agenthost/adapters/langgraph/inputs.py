"""The update that brings a graph's messages into line with the host's history and the new request."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from langchain_core.messages import BaseMessage, RemoveMessage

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


async def mapped(
    turn: Turn, mapper: Callable[[Turn], Any], unseen: Sequence[Item], *, takes_one: bool
) -> Any:
    """The author's input, after the messages that the graph would miss, each mapped in its turn.

    Those are the ones from before a deletion, and all but the last if the function `takes_one`.
    """
    view = replace(turn, missed_count=0) if turn.missed else turn
    given = await value_for(view, mapper)
    has_messages = isinstance(given, dict) and messages.KEY in given
    last = next((item["id"] for item in reversed(turn.input) if is_user_message(item)), None)
    others = [item for item in turn.input if item["id"] != last] if takes_one and last else []
    # A function that reads the history has caught up by itself.
    missed = [] if view is turn or "history" in vars(view) else turn.missed
    if not has_messages or not (missed or others):
        return given
    earlier, ids = [], {item["id"] for item in missed + others}
    for from_user, items in groupby((item for item in unseen if item["id"] in ids), is_user_message):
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


def for_messages(
    turn: Turn,
    notes: Notes,
    channel: Any,
    state: Any,
    new: list[Any],
    gone: set[str],
    instructions: str | None,
) -> Any:
    """The update that adds `new`, removes the items that are `gone`, and keeps `instructions` in front."""
    first = [messages.instructions(instructions)] if instructions else []
    old, notes.instructions = notes.instructions, first[0].id if first else None
    if not (gone or old or first):
        return new
    present, can_remove = messages.in_state(state), messages.can_remove(channel)
    if gone and not can_remove:
        items = without_ids(turn.history, notes.withheld) + turn.input
        notes.items = [item["id"] for item in items]
        return messages.behind(first, channel, [], messages.from_items(items))
    ids = [message.id for message in messages.parse(present) if message.id]
    stale = set(_messages_of(gone, notes.items, ids))
    notes.items = [item_id for item_id in notes.items if item_id not in gone]
    removals = [RemoveMessage(id=message_id) for message_id in ids if message_id in stale]
    if can_remove and not first:
        return removals + [RemoveMessage(id=message_id) for message_id in ids if message_id == old] + new
    if can_remove and ids[:1] in ([], [notes.instructions]):
        return removals + first + new
    others = [one for one in present if not old or getattr(one, "id", None) != old]
    return messages.behind(first, channel, others, removals + new)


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
