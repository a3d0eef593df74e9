"""Between wire objects and the rows that hold them."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from agenthost.protocol.items import Item
from agenthost.protocol.response import Response, new_response
from agenthost.protocol.wire import encode
from sessions_app import budget, models, seals, sql
from sessions_app.scopes import Owner
from sessions_app.stores import sessions, turns

Source = models.Item.Source


def decode(body: bytes | memoryview) -> Any:
    return msgspec.json.decode(body)


def decode_items(bodies: Iterable[bytes | memoryview]) -> list[Item]:
    items: list[Item] = decode(b"[%b]" % b",".join(bodies))
    return items


def add_items(owner: Owner, turn: models.Turn, source: str, items: Sequence[Item]) -> int:
    """Returns the bytes that they take."""
    rows = [(item["id"], encode(item)) for item in items] if turn.stored else []
    sql.insert_items(owner, turn, source, rows)
    return sum(len(body) for _, body in rows)


def own_items(owner: Owner, turn: models.Turn, source: str) -> list[Item]:
    return decode_items(turns.bodies(turns.own_items(owner, turn, source)))


def seal_state(owner: Owner, session: models.Session, state: bytes) -> bytes:
    return seals.seal(sessions.place(owner, session, "state"), state)


def open_state(owner: Owner, session: models.Session, sealed: bytes | memoryview) -> dict[str, Any]:
    if not sealed:
        return {}
    state: dict[str, Any] = json.loads(seals.unseal(sessions.place(owner, session, "state"), sealed))
    return state


def bare_response(turn: models.Turn, echo: dict[str, Any]) -> Response:
    created_at = int(turn.created_at.timestamp())
    return new_response(
        turn.response_id, turn.session.agent, created_at, echo, store=turn.stored, background=turn.background
    )


def response(owner: Owner, turn: models.Turn, *, counted: bool = True) -> Response:
    """The Response as it stands in the database. If `counted`, the caller's budget must have room for it."""
    budget.need(len(turn.request) if counted else 0)
    read = turns.counted_bodies if counted else turns.bodies
    output = decode_items(read(turns.own_items(owner, turn, Source.AGENT))) if turn.ended else []
    ending: dict[str, Any] = decode(turn.ending)
    return {**bare_response(turn, decode(turn.request)), "status": turn.status, "output": output, **ending}


def copy(value: Any) -> Any:
    """A deep copy of a JSON value."""
    return decode(encode(value))
