"""A response with `store: false` that a WebSocket remembers, and how a turn goes on from it.

Its row is in the database, as that of any such turn. What it would have handed down is only here.
"""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

from agenthost.protocol.errors import ApiError
from agenthost.protocol.items import Item
from agenthost.protocol.request import ResponseRequest
from agenthost.protocol.wire import encode
from agenthost.runtime import opaque_ids, states
from checkpoints_app.deltas import Payload
from sessions_app import budget
from sessions_app.models import Session, Turn
from sessions_app.scopes import Owner
from sessions_app.stores import turns

# Takes a turn's history, its output, and the state and checkpoint that it ended on.
Keeper = Callable[[Iterable[bytes], list[Item], bytes, Payload | None], None]


@dataclass(frozen=True, kw_only=True, eq=False)
class Remembered:
    response_id: str
    agent: str
    turn_id: int
    session_id: int
    # It changes with each deletion in the session, which may have been of something that is held here.
    session_key: str
    history: list[bytes]
    hides_preamble: bool
    state: bytes = states.EMPTY
    checkpoint: Payload | None = None

    @property
    def size(self) -> int:
        chain = [self.checkpoint, *self.checkpoint.bases] if self.checkpoint else []
        checkpoints = sum(len(one.stored) for one in chain) + (chain[0].size if chain else 0)
        return sum(map(len, self.history)) + len(self.state) + checkpoints

    def is_current(self, session: Session) -> bool:
        return not session.deleted_at and opaque_ids.session_key(session) == self.session_key


@dataclass(frozen=True, slots=True)
class Link:
    """A request's tie to its connection's memory."""

    # Set if the request names it.
    earlier: Remembered | None
    keep: Callable[[Remembered], None]


def named_by(request: ResponseRequest) -> Remembered | None:
    link: Link | None = request.connection
    return link.earlier if link else None


def not_found(message: str = "No such previous response.") -> ApiError:
    return ApiError(400, "previous_response_not_found", message, param="previous_response_id")


def session_of(owner: Owner, agent: str, request: ResponseRequest, earlier: Remembered) -> Session:
    turn = turns.by_id(owner, earlier.turn_id)
    if turn is None or turn.session.agent != agent or not earlier.is_current(turn.session):
        raise not_found()
    if request.store:
        raise not_found("That response was not stored, so only a turn with store=false can continue it.")
    return turn.session


def start_from(earlier: Remembered, turn: Turn) -> states.Loaded:
    """For a turn that is not saved yet."""
    turn.parent_id = earlier.turn_id
    budget.need(len(earlier.state) + (earlier.checkpoint.size if earlier.checkpoint else 0))
    return states.Loaded(json.loads(earlier.state), None, earlier.checkpoint)


def keeper(
    request: ResponseRequest, turn: Turn, host_items: list[Item], items: list[Item], *, hides_preamble: bool
) -> Keeper | None:
    """None for a turn that is not to be remembered. The items are encoded now, before the agent has them."""
    link: Link | None = request.connection
    if link is None or request.store:
        return None
    started = Remembered(
        response_id=turn.response_id,
        agent=turn.session.agent,
        turn_id=turn.id,
        session_id=turn.session_id,
        session_key=opaque_ids.session_key(turn.session),
        history=[encode(item) for item in host_items + items],
        hides_preamble=hides_preamble,
    )
    return partial(_keep, link.keep, started)


def _keep(
    keep: Callable[[Remembered], None],
    started: Remembered,
    history: Iterable[bytes],
    output: list[Item],
    state: bytes,
    checkpoint: Payload | None,
) -> None:
    whole = [*history, *started.history, *map(encode, output)]
    keep(replace(started, history=whole, state=state, checkpoint=checkpoint))
