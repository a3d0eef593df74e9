"""Turns what a run has collected into the one value that is stored as its steps."""

from collections.abc import Collection
from typing import NamedTuple

from agenthost.agents.steps import StepLog
from agenthost.protocol.wire import encode
from sessions_app.models import Turn
from sessions_app.scopes import Owner, enter
from sessions_app.sql import turn_path
from sessions_app.stores import memory, steps, turns

# Instructions of this many characters are stored once for their session.
_SHARED_FROM = 2048


class Packed(NamedTuple):
    body: bytes
    shared: bytes
    # The keys of the memories that its instructions may quote.
    memories: Collection[str] = ()


def pack(log: StepLog | None, trace_id: int, exception: str, memories: Collection[str]) -> Packed:
    """`exception` is the agent's own, where the turn's row does not get it."""
    found, texts = log.as_json() if log else ([], [])
    body = {
        "trace_id": f"{trace_id:032x}" if trace_id else None,
        "steps": found,
        "omitted": log.omitted if log else 0,
        "exception": exception or None,
    }
    instructions = {"instructions": texts}
    # Stored apart, they can be deleted with a memory while the tracebacks stay.
    if (texts and memories) or sum(map(len, texts)) >= _SHARED_FROM:
        return Packed(encode(body), encode(instructions), tuple(memories))
    return Packed(encode(body | instructions), b"")


def store(owner: Owner, turn: Turn, packed: Packed) -> None:
    """Needs the owner's lock. This turn or another may have deleted a memory since it was read."""
    is_forgotten = packed.memories and not memory.has_all(owner, turn.session.agent, packed.memories)
    shared = b"" if is_forgotten else packed.shared
    steps.add(owner, turn, packed.body, shared, from_memory=bool(packed.memories))


def keep_late(owner: Owner, turn: Turn, packed: Packed) -> None:
    """For a run that does not commit its turn. A deletion may be what ended it, and must not be undone."""
    enter(owner)
    held = turn_path.lock_for_writing(owner)
    row = None if held is None else turns.by_id(owner, turn.id)
    if row is None or row.response_id != turn.response_id:  # Row ids are given again after a restore.
        return
    deleted_at = row.deleted_at or row.session.deleted_at or row.session.last_deletion_at
    if held or deleted_at is None or deleted_at < row.created_at:
        store(owner, turn, packed)
