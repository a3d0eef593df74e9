"""`turn.state` between turns. A small one is in its turn's row. A large one is stored as a checkpoint."""

import json
from typing import Any, NamedTuple

from checkpoints_app import deltas, store
from checkpoints_app.deltas import Payload
from checkpoints_app.models import STATE
from sessions_app import budget, codec
from sessions_app.models import Turn
from sessions_app.scopes import Owner

LARGE_BYTES = 4096
# Stored like any other state, so that a value that was cut to nothing is noticed.
EMPTY = b"{}"


class Loaded(NamedTuple):
    state: dict[str, Any]
    # Set if the state is a large one.
    large_state: Payload | None
    checkpoint: Payload | None


def inherit(owner: Owner, turn: Turn, source: Turn | None) -> None:
    """Start an unsaved turn from the state and checkpoint that `source` ended on, or from none."""
    state = EMPTY
    if source:
        budget.need(codec.plain_size(source.state))
        turn.state_checkpoint, turn.checkpoint = source.state_checkpoint, source.checkpoint
        state = b"" if source.state_checkpoint else codec.decode(owner, source.place("state"), source.state)
    turn.state = codec.stored(owner, turn, "state", state)


def load(owner: Owner, turn: Turn, checkpoint: int | None) -> Loaded:
    is_branch = max(checkpoint or 0, turn.state_checkpoint or 0) < turn.session.checkpoint_count
    large = store.load(owner, turn.session_id, turn.state_checkpoint, is_branch=is_branch)
    state = json.loads(_json(owner, turn, large) or EMPTY)
    return Loaded(state, large, store.load(owner, turn.session_id, checkpoint, is_branch=is_branch))


def as_json(owner: Owner, turn: Turn) -> bytes:
    """Empty if the turn has no state."""
    return _json(owner, turn, store.load(owner, turn.session_id, turn.state_checkpoint))


def prepare(before: Payload | None, state: bytes) -> Payload:
    """For a large state. It needs no transaction."""
    return before if before and before.data == state else deltas.prepare(before, STATE, state)


def save(owner: Owner, turn: Turn, state: bytes | Payload) -> dict[str, Any]:
    """Returns the values for the turn's row. Needs the run's lease."""
    if isinstance(state, bytes):
        return {"state": codec.stored(owner, turn, "state", state), "state_checkpoint": None}
    return {"state": b"", "state_checkpoint": store.position_of(owner, turn, state)}


def _json(owner: Owner, turn: Turn, large: Payload | None) -> bytes:
    if large and large.codec != STATE:
        raise codec.Tampered
    return large.data if large else codec.read(owner, turn, "state")
