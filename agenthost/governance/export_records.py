"""What an export says of each kind of row. Lists are iterators, to be read once and in order."""

import base64
import json
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from django.db.models import Model, OuterRef, Subquery
from msgspec import Raw

from agenthost.governance import audit_log
from agenthost.governance.scanning import Scan
from agenthost.protocol import sse
from agenthost.runtime import states, stored
from checkpoints_app import store
from checkpoints_app.models import STATE, Checkpoint
from sessions_app import audit, codec
from sessions_app.ledger.outbox import REPLAYER
from sessions_app.models import (
    Approval,
    AuditEntry,
    EndUser,
    EventBatch,
    Feedback,
    FormerMetadata,
    HeldContent,
    Item,
    Memory,
    Session,
    Turn,
    TurnSteps,
    UserData,
    UserUsage,
)
from sessions_app.models.usage import COUNTS
from sessions_app.scopes import Owner
from sessions_app.stores import memory, steps
from sessions_app.stores.events import opened as opened_events

Record = dict[str, Any]
UNREADABLE = {"unreadable": True}
# The details of an audit entry that a person may read. Any other might name an operator.
_OWN_DETAILS = frozenset(
    {"agent", "agent_version", "approval", "cause", "code", "count", "decided_at", "decider", "deleted"}
    | {"delivery", "erasure", "fact", "file", "hold", "memory", "scope", "session", "tool", "turn"}
)


def user(row: EndUser) -> Record:
    return {
        "tenant": row.tenant.name,
        "user_id": row.user_id or None,
        "subject": row.id,
        **_columns(row, "created_at", "suspended", "held_since", "erasing"),
    }


def audit_entry(row: AuditEntry) -> Record:
    """What was done and when. Who did it and why is the operators' own."""
    return audit_log.as_dict(row) | {
        "actor": row.actor if row.actor in (audit.SYSTEM, audit.END_USER, REPLAYER) else "operator",
        "details": {name: value for name, value in row.details.items() if name in _OWN_DETAILS},
        "reason": None,
    }


def usage(owner: Owner) -> list[Record]:
    rows = UserUsage.objects.of(owner).order_by("day", "agent")
    return [_columns(row, "day", "agent", *COUNTS) for row in rows]


class Records:
    """One owner's. A value that was altered in the database is replaced by UNREADABLE, and counted."""

    def __init__(self, owner: Owner) -> None:
        self.owner, self.unreadable = owner, 0

    def sessions(self) -> Iterator[tuple[Session, Record]]:
        """Each session, hidden ones included, with its turns and all that hangs on them."""
        owner = self.owner
        turns = Scan(Turn.objects.of(owner), "session_id")
        replaced = Scan(FormerMetadata.objects.of(owner), "session_id")
        items, approvals, checkpoints, events, held, attempts = (
            Scan[Any](model.objects.of(owner), "turn__session_id", "turn_id")
            for model in (Item, Approval, Checkpoint, EventBatch, HeldContent, TurnSteps)
        )
        ratings = Scan(Feedback.objects.of(owner), "turn__session_id", "turn_id")

        def turns_of(session: Session, newest: int | None) -> Iterator[Record]:
            for turn in turns.under(session.id):
                key = (session.id, turn.id)
                yield {
                    **self._turn(turn),
                    "held_content": next(iter([self._held(row) for row in held.under(*key)]), None),
                    "items": map(self._item, items.under(*key)),
                    "steps": (self._read(steps.opened, row, session.id) for row in attempts.under(*key)),
                    "approvals": map(self._approval, approvals.under(*key)),
                    "feedback": map(self._feedback, ratings.under(*key)),
                    "checkpoints": map(partial(self._checkpoint, newest), checkpoints.under(*key)),
                    "events": (self._read(_frames, batch) for batch in events.under(*key)),
                }

        saved = Checkpoint.objects.of(owner).filter(session_id=OuterRef("id")).exclude(codec=STATE)
        rows = Session.objects.of(owner).annotate(
            newest=Subquery(saved.order_by("-position").values("position")[:1])
        )
        for session in Scan(rows).under():
            record = {
                "address": session.address(owner.user_id),
                **_columns(session, "id", "agent", "kind", "key", "created_at", "active_at", "deleted_at"),
                "metadata": self._read(stored.metadata, session),
                "former_metadata": map(self._former_metadata, replaced.under(session.id)),
                "head": session.head_id,
                "turns": turns_of(session, session.newest),  # type: ignore[attr-defined]
            }
            yield session, record

    def memories(self) -> Iterator[tuple[str, Iterator[Record]]]:
        """Each agent that remembers something, with its entries."""
        rows = Memory.objects.of(self.owner)
        for agent in list(rows.order_by("agent").values_list("agent", flat=True).distinct()):
            yield agent, map(self._memory, Scan(rows.filter(agent=agent)).under())

    def _read(self, read: Callable[..., Any], *where: Any) -> Any:
        try:
            return read(self.owner, *where)
        except codec.Tampered:
            self.unreadable += 1
            return UNREADABLE

    def _former_metadata(self, row: FormerMetadata) -> Record:
        return {"metadata": self._read(_json, row, "metadata"), "replaced_at": row.replaced_at}

    def _turn(self, row: Turn) -> Record:
        return {
            **_columns(row, "id", "response_id", "status", "ran", "stored", "background", "kept", "expired"),
            **_columns(row, "created_at", "finished_at", "deleted_at", "input_tokens", "output_tokens"),
            **_columns(row, "agent_version", "stale_since", "notes"),
            "parent": row.parent_id,
            "call_id": row.call_id or None,
            "request": self._read(stored.request, row),
            "ending": self._read(stored.ending, row),
            "exception": self._read(_text, row, "exception") or None,
            "state": self._read(_state, row),
            "checkpoint": row.checkpoint,
            "handover": self._read(_json, row, "handover"),
        }

    def _held(self, row: HeldContent) -> Record:
        said = {name: self._read(_json, row, name) for name in ("request", "input", "output")}
        return {**said, "exception": self._read(_text, row, "exception") or None}

    def _item(self, row: Item) -> Record:
        return {
            "id": row.public_id,
            **_columns(row, "source", "deleted"),
            "item": self._read(_json, row, "body"),
        }

    def _approval(self, row: Approval) -> Record:
        return {
            "id": row.public_id,
            **_columns(row, "status", "created_at", "decided_at", "tool", "needs_reviewer", "not_run"),
            "decider": row.decider or None,
            "decided_by": row.decided_by_id,
            **{name: self._read(_json, row, name) for name in ("item", "ref", "result", "asker")},
        }

    def _feedback(self, row: Feedback) -> Record:
        comment = self._read(_text, row, "comment") or None
        return {**_columns(row, "rating", "created_at", "deleted_at"), "comment": comment}

    def _checkpoint(self, newest: int | None, row: Checkpoint) -> Record:
        return {
            **_columns(row, "position", "parent", "bases", "codec", "size", "created_at"),
            "label": self._read(_text, row, "label"),
            # Decoding every snapshot of a growing state would take quadratic space, so most stay differences.
            **self._read(_difference if row.bases and row.position != newest else _snapshot, row),
        }

    def _memory(self, row: Memory) -> Record:
        return {**self._read(_key_and_value, row), **_columns(row, "updated_at", "deleted_at")}


def _difference(owner: Owner, row: Checkpoint) -> Record:
    return {"encoding": "zstd-base64", "data": base64.b64encode(codec.read(owner, row, "payload")).decode()}


def _snapshot(owner: Owner, row: Checkpoint) -> Record:
    payload = store.load(owner, row.session_id, row.position)
    data = payload.data if payload else b""
    try:
        return {"encoding": "utf-8", "data": data.decode()}
    except UnicodeDecodeError:
        return {"encoding": "base64", "data": base64.b64encode(data).decode()}


def _key_and_value(owner: Owner, row: Memory) -> Record:
    # Through json, since an agent's text may hold half a surrogate pair, which msgspec refuses.
    key, value = (Raw(json.dumps(part)) for part in memory.opened(owner, row))
    return {"key": key, "value": value}


def _state(owner: Owner, row: Turn) -> Raw:
    return Raw(states.as_json(owner, row) or (b"{}" if row.kept else b"null"))


def _columns(row: Model, *names: str) -> Record:
    return {name: getattr(row, name) for name in names}


def _json(owner: Owner, row: UserData, field: str) -> Raw:
    return Raw(codec.read(owner, row, field) or b"null")


def _text(owner: Owner, row: UserData, field: str) -> str:
    return codec.read(owner, row, field).decode(errors="replace")


def _frames(owner: Owner, batch: EventBatch) -> str:
    return sse.frames(opened_events(owner, batch)).decode()
