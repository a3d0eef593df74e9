"""What an export says of each kind of row. Lists are iterators, to be read once and in order."""

import base64
import json
from collections.abc import Iterator
from functools import partial
from typing import Any

from django.db.models import Model, OuterRef, Subquery
from msgspec import Raw

from agenthost.governance.scanning import Scan
from agenthost.runtime import states, stored
from checkpoints_app import store
from checkpoints_app.models import STATE, Checkpoint
from sessions_app import codec
from sessions_app.models import (
    Approval,
    EndUser,
    EventBatch,
    FormerMetadata,
    Item,
    Memory,
    Session,
    Turn,
    UserData,
)
from sessions_app.scopes import Owner
from sessions_app.stores import memory

Record = dict[str, Any]


def user(row: EndUser) -> Record:
    return {
        "tenant": row.tenant.name,
        "user_id": row.user_id or None,
        "subject": row.id,
        **_columns(row, "created_at", "suspended", "held_since", "erasing", "tokens_day", "tokens_used"),
    }


def sessions(owner: Owner) -> Iterator[tuple[Session, Record]]:
    """Each session, hidden ones included, with its turns and all that hangs on them."""
    turns = Scan(Turn.objects.of(owner), "session_id")
    replaced = Scan(FormerMetadata.objects.of(owner), "session_id")
    items, approvals, checkpoints, events = (
        Scan[Any](model.objects.of(owner), "turn__session_id", "turn_id")
        for model in (Item, Approval, Checkpoint, EventBatch)
    )

    def turns_of(session: Session, newest: int | None) -> Iterator[Record]:
        for turn in turns.under(session.id):
            key = (session.id, turn.id)
            yield {
                **_turn(owner, turn),
                "items": map(partial(_item, owner), items.under(*key)),
                "approvals": map(partial(_approval, owner), approvals.under(*key)),
                "checkpoints": map(partial(_checkpoint, owner, session, newest), checkpoints.under(*key)),
                "events": (_text(owner, batch, "frames") for batch in events.under(*key)),
            }

    saved = (
        Checkpoint.objects.of(owner)
        .filter(session_id=OuterRef("id"))
        .exclude(codec=STATE)
        .order_by("-position")
    )
    rows = Session.objects.of(owner).annotate(newest=Subquery(saved.values("position")[:1]))
    for session in Scan(rows).under():
        record = {
            "address": session.address(owner.user_id),
            **_columns(session, "id", "agent", "kind", "key", "created_at", "active_at", "deleted_at"),
            "metadata": stored.field(owner, session, "metadata"),
            "former_metadata": map(partial(_former_metadata, owner), replaced.under(session.id)),
            "head": session.head_id,
            "turns": turns_of(session, session.newest),  # type: ignore[attr-defined]
        }
        yield session, record


def memories(owner: Owner) -> Iterator[tuple[str, Iterator[Record]]]:
    """Each agent that remembers something, with its entries."""
    rows = Memory.objects.of(owner)
    agents = list(rows.order_by("agent").values_list("agent", flat=True).distinct())
    for agent in agents:
        yield agent, map(partial(_memory, owner), Scan(rows.filter(agent=agent)).under())


def _former_metadata(owner: Owner, row: FormerMetadata) -> Record:
    return {"metadata": _json(owner, row, "metadata"), "replaced_at": row.replaced_at}


def _turn(owner: Owner, row: Turn) -> Record:
    return {
        **_columns(row, "id", "response_id", "status", "ran", "stored", "background", "kept", "expired"),
        **_columns(row, "created_at", "finished_at", "deleted_at", "input_tokens", "output_tokens"),
        **_columns(row, "stale_since", "notes"),
        "parent": row.parent_id,
        "call_id": row.call_id or None,
        "request": stored.request(owner, row),
        "ending": stored.field(owner, row, "ending"),
        "exception": _text(owner, row, "exception") or None,
        "state": Raw(states.as_json(owner, row) or b"null"),
        "checkpoint": row.checkpoint,
        "handover": _json(owner, row, "handover"),
    }


def _item(owner: Owner, row: Item) -> Record:
    return {"id": row.public_id, **_columns(row, "source", "deleted"), "item": _json(owner, row, "body")}


def _approval(owner: Owner, row: Approval) -> Record:
    return {
        "id": row.public_id,
        **_columns(row, "status", "created_at", "decided_at"),
        "decided_by": row.decided_by_id,
        **{name: _json(owner, row, name) for name in ("item", "ref", "result")},
    }


def _checkpoint(owner: Owner, session: Session, newest: int | None, row: Checkpoint) -> Record:
    """Decoding every snapshot of a growing state would take quadratic space, so most stay differences."""
    record = _columns(row, "position", "parent", "bases", "codec", "size", "created_at")
    record["label"] = _text(owner, row, "label")
    if not row.bases or row.position == newest:
        payload = store.load(owner, session.id, row.position)
        return record | _snapshot(payload.data if payload else b"")
    return record | {
        "encoding": "zstd-base64",
        "data": base64.b64encode(codec.read(owner, row, "payload")).decode(),
    }


def _snapshot(data: bytes) -> Record:
    try:
        return {"encoding": "utf-8", "data": data.decode()}
    except UnicodeDecodeError:
        return {"encoding": "base64", "data": base64.b64encode(data).decode()}


def _memory(owner: Owner, row: Memory) -> Record:
    # Through json, since an agent's text may hold half a surrogate pair, which msgspec refuses.
    key, value = (Raw(json.dumps(part)) for part in memory.opened(owner, row))
    return {"key": key, "value": value, **_columns(row, "updated_at", "deleted_at")}


def _columns(row: Model, *names: str) -> Record:
    return {name: getattr(row, name) for name in names}


def _json(owner: Owner, row: UserData, field: str) -> Raw:
    return Raw(codec.read(owner, row, field) or b"null")


def _text(owner: Owner, row: UserData, field: str) -> str:
    return codec.read(owner, row, field).decode(errors="replace")
