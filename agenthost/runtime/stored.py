"""Between wire objects and the rows that hold them."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from django.db.models import QuerySet

from agenthost.protocol.items import Item
from agenthost.protocol.response import Response, new_response
from agenthost.protocol.wire import encode
from sessions_app import budget, codec, models
from sessions_app.scopes import Owner
from sessions_app.stores import turns

Source = models.Item.Source
# Clients send these again with each request.
_PROMPT_KEYS = ("instructions", "tools", "text")
_SHARED_FROM = 2048


def decode(body: bytes | memoryview) -> Any:
    return msgspec.json.decode(body)


def decode_items(bodies: Iterable[bytes | memoryview]) -> list[Item]:
    items: list[Item] = decode(b"[%b]" % b",".join(bodies))
    return items


def add_items(owner: Owner, turn: models.Turn, source: str, items: Sequence[Item]) -> int:
    """Returns the size of their JSON."""
    rows = [(item["id"], encode(item)) for item in items] if turn.stored else []
    turns.add_items(owner, turn, source, rows)
    return sum(len(body) for _, body in rows)


def own_items(owner: Owner, turn: models.Turn, source: str) -> list[Item]:
    return decode_items(turns.bodies(owner, turns.own_items(owner, turn, source)))


def item(owner: Owner, row: models.Item) -> Item:
    found: Item = decode(codec.decode(owner, row.place("body"), row.body))
    return found


def item_unless_altered(owner: Owner, row: models.Item) -> Item | None:
    """For deleting, which altered content must not prevent."""
    try:
        return item(owner, row)
    except codec.Tampered:
        return None


def metadata(owner: Owner, session: models.Session) -> dict[str, Any]:
    return {} if session.kind == models.Session.Kind.CHAIN else _object(owner, session, "metadata")


def ending(owner: Owner, turn: models.Turn) -> dict[str, Any]:
    """What a response gained as its turn ended."""
    has_one = turn.ending or (turn.ran and turn.ended and not turn.deleted_at)
    return _object(owner, turn, "ending") if has_one else {}


def _object(owner: Owner, row: models.UserData, name: str) -> dict[str, Any]:
    """An empty value has been cut, and is refused like any other change."""
    found: dict[str, Any] = decode(codec.decode(owner, row.place(name), getattr(row, name)))
    return found


def set_request(owner: Owner, turn: models.Turn, echo: dict[str, Any]) -> None:
    """On a turn that is about to be inserted."""
    body = encode(echo)
    prompt = {key: echo[key] for key in _PROMPT_KEYS if key in echo}
    if len(body) >= _SHARED_FROM and len(shared := encode(prompt)) >= _SHARED_FROM:
        turn.prompt = codec.digest(owner, "prompt", hashlib.sha256(shared).hexdigest())
        body = encode({key: value for key, value in echo.items() if key not in prompt})
        if not _prompts(owner, turn).exists():
            row = models.SharedPrompt(end_user_id=owner.id, session_id=turn.session_id, digest=turn.prompt)
            row.body = codec.stored(owner, row, "body", shared)
            row.save()
    turn.request = codec.stored(owner, turn, "request", body)


def request(owner: Owner, turn: models.Turn, *, counted: bool = False) -> dict[str, Any]:
    """What a response repeats of its request. If `counted`, the caller's budget must have room for it."""
    shared = _prompts(owner, turn).first() if turn.prompt else None
    if turn.prompt and not shared:
        raise codec.Tampered
    if counted:
        budget.need(codec.plain_size(turn.request) + codec.plain_size(shared.body if shared else b""))
    has_one = turn.request or (turn.ran and turn.stored and not turn.deleted_at)
    own = _object(owner, turn, "request") if has_one else {}
    return own | (_object(owner, shared, "body") if shared else {})


def _prompts(owner: Owner, turn: models.Turn) -> QuerySet[models.SharedPrompt]:
    return models.SharedPrompt.objects.of(owner).filter(session_id=turn.session_id, digest=turn.prompt or "")


def bare_response(turn: models.Turn, echo: dict[str, Any]) -> Response:
    created_at = int(turn.created_at.timestamp())
    return new_response(
        turn.response_id, turn.session.agent, created_at, echo, store=turn.stored, background=turn.background
    )


def response(owner: Owner, turn: models.Turn, *, counted: bool = True) -> Response:
    """The Response as it stands in the database. If `counted`, the caller's budget must have room for it."""
    echo, read = request(owner, turn, counted=counted), turns.counted_bodies if counted else turns.bodies
    output = decode_items(read(owner, turns.own_items(owner, turn, Source.AGENT))) if turn.ended else []
    return {
        **bare_response(turn, echo),
        "status": turn.status,
        "output": output,
        **ending(owner, turn),
    }


def copy(value: Any) -> Any:
    """A deep copy of a JSON value."""
    return decode(encode(value))
