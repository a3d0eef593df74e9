"""What a caller can do to a conversation. Each function is one transaction."""

from dataclasses import dataclass
from typing import Any

from django.db.models import OuterRef, Q, Subquery
from django.utils import timezone

from agenthost.agents.turn import Identity
from agenthost.protocol.errors import ApiError, invalid, not_found
from agenthost.protocol.ids import CONVERSATION_ID, ITEM_ID, new_id
from agenthost.protocol.items import Item, asked_id, pause_answered_by, text_of
from agenthost.protocol.response import list_object
from agenthost.protocol.wire import encode
from agenthost.runtime import (
    admission,
    callers,
    commit,
    direct_callers,
    inputs,
    pauses,
    records,
    rewinding,
    stored,
)
from agenthost.runtime.paging import Page, page_of
from sessions_app import models
from sessions_app.models import EndUser, Session, Turn
from sessions_app.scopes import Owner
from sessions_app.stores import approvals, deletion, sessions, turns

PREVIEW_CHARACTERS = 120
Conversation = dict[str, Any]


@dataclass(frozen=True)
class Address:
    """A conversation as its caller names it. `agent` is needed only when two agents have the id."""

    identity: Identity
    key: str
    agent: str | None = None


def create(identity: Identity, metadata: dict[str, str], items: list[Item]) -> Conversation:
    owner = callers.locked(identity).as_owner()
    session = sessions.create(owner, "", Session.Kind.CONVERSATION, new_id("conv"), encode(metadata))
    if items:
        _append(identity, owner, session, items)
    return _object(session)


def retrieve(address: Address) -> Conversation:
    return _object(_find(address)[1])


def update(address: Address, metadata: dict[str, str]) -> Conversation:
    user, session = _find(address, lock=True)
    deletion.replace_metadata(user.as_owner(), session, encode(metadata), held=bool(user.held_since))
    return _object(session)


def delete(address: Address) -> tuple[Owner, int]:
    """Hide a conversation, and return the session that is now to be purged."""
    user, session = _find(address, lock=True)
    commit.cancel_running(user.as_owner(), session_id=session.id)
    deletion.hide_session(user.as_owner(), session.id)
    return user.as_owner(), session.id


def list_items(address: Address, page: Page) -> dict[str, Any]:
    user, session = _find(address)
    found = page_of(turns.branch_items(user.as_owner(), session.head_id), page)
    return direct_callers.shown(address.identity, session.agent, found)


def add_items(address: Address, items: list[Item]) -> dict[str, Any]:
    user, session = _find(address, lock=True)
    if turns.unfinished(user.as_owner()).filter(session_id=session.id, moves_head=True).exists():
        raise admission.conversation_locked()
    added = list_object(_append(address.identity, user.as_owner(), session, items))
    return direct_callers.shown(address.identity, session.agent, added)


def retrieve_item(address: Address, item_id: str) -> Item:
    user, session = _find(address)
    item = stored.decode(_find_item(user.as_owner(), session, item_id).body)
    return direct_callers.shown(address.identity, session.agent, item)


def delete_item(address: Address, item_id: str) -> Conversation:
    user, session = _find(address, lock=True)
    owner, row = user.as_owner(), _find_item(user.as_owner(), session, item_id)
    deletion.hide_item(owner, row, stored.decode(row.body))
    rewinding.after_deletion(user, session.id, row.turn_id)
    return _object(session)


def list_own(identity: Identity, agent: str | None, page: Page) -> dict[str, Any]:
    """The caller's conversations by last activity, each with what a sidebar needs."""
    user = callers.existing(identity)
    if user is None:
        if page.after:
            raise _bad_cursor()
        return list_object([])
    owner = user.as_owner()
    rows = sessions.visible(owner).filter(kind=Session.Kind.CONVERSATION)
    rows = rows.filter(agent__in=[agent, ""]) if agent else rows
    rows = rows.order_by(*(("active_at", "id") if page.ascending else ("-active_at", "-id")))
    if page.after:
        # Ids repeat across agents, so a cursor may add the agent: `support:conv_1`.
        cursor_agent, _, key = page.after.rpartition(":")
        cursor = rows.filter(key=key, **({"agent": cursor_agent} if cursor_agent else {})).last()
        if cursor is None:
            raise _bad_cursor()
        past = "gt" if page.ascending else "lt"
        tied = Q(active_at=cursor.active_at, **{f"id__{past}": cursor.id})
        rows = rows.filter(Q(**{f"active_at__{past}": cursor.active_at}) | tied)
    found = [sessions.checked(owner, row) for row in rows[: page.limit + 1]]
    return list_object(_summaries(owner, found[: page.limit]), has_more=len(found) > page.limit)


def ambiguous(found: list[Session], param: str) -> ApiError:
    names = " or ".join(sorted(session.agent for session in found))
    message = f"Several agents have a conversation with this id. Add the parameter '{param}' with {names}."
    return ApiError(400, "ambiguous_conversation", message, param=param)


def _summaries(owner: Owner, found: list[Session]) -> list[Conversation]:
    ids = [session.id for session in found]
    opening = turns.visible_items(owner).filter(turn__session_id=OuterRef("id"), source=stored.Source.CLIENT)
    first_items = (
        sessions.visible(owner).filter(id__in=ids).values_list("id", Subquery(opening.values("body")[:1]))
    )
    previews = {id_: _preview(stored.decode(body)) for id_, body in first_items if body}
    unfinished = turns.unfinished(owner).filter(session_id__in=ids, moves_head=True)
    running = dict(unfinished.values_list("session_id", "response_id"))
    waiting = approvals.pending(owner).filter(session_id__in=ids).select_related("session").order_by("id")
    return [
        {
            **_object(session),
            "last_active_at": int(session.active_at.timestamp()),
            "preview": previews.get(session.id, ""),
            "running_response_id": running.get(session.id),
            "pending_approvals": [
                approvals.opened(owner, row, "item") for row in waiting if row.session_id == session.id
            ],
        }
        for session in found
    ]


def _preview(item: Item) -> str:
    return text_of(item)[:PREVIEW_CHARACTERS] if item["type"] == "message" else ""


def _bad_cursor() -> ApiError:
    return invalid("after", "names no conversation in this list")


def _append(identity: Identity, owner: Owner, session: Session, sent: list[Item]) -> list[Item]:
    """Add items as a turn that runs no agent."""
    items = inputs.resolve_references(owner, sent, "items")
    history = turns.history(owner, session.head_id)
    shown = approvals.by_ids(owner, [id_ for item in items if (id_ := asked_id(item))])
    pending = {id_: row for id_, row in shown.items() if not row.decided_at and not row.item_deleted}
    pauses.check_arguments(owner, items, pending, "items")
    if identity.direct and not session.agent and (agent := records.agent_behind(owner, items)):
        sessions.assign(owner, session, agent)  # What one agent said must not pass for another's words.
    items = direct_callers.checked(
        identity, owner, session.agent, items, "items", history=history, as_sent=sent
    )
    answered = approvals.by_ids(owner, [id_ for item in items if (id_ := pause_answered_by(item))])
    if any(row.decided_at is None for row in answered.values()):
        raise invalid("items", "cannot answer an approval. Send the answer as the input of a response")
    fresh = inputs.new_to(history, items, as_sent=sent)
    turn = admission.child_of(
        owner, session, turns.by_id(owner, session.head_id) if session.head_id else None
    )
    turn.status, turn.ran, turn.kept, turn.finished_at = Turn.Status.COMPLETED, False, True, timezone.now()
    turn.save()
    stored.add_items(owner, turn, stored.Source.CLIENT, fresh)
    sessions.note_turn(owner, turn, is_head=True)
    return fresh or items


def _find(address: Address, *, lock: bool = False) -> tuple[EndUser, Session]:
    user = callers.existing(address.identity, lock=lock)
    valid = CONVERSATION_ID.fullmatch(address.key)
    found = sessions.conversations(user.as_owner(), address.key, address.agent) if user and valid else []
    if user is None or not found:
        raise not_found("conversation")
    if len(found) > 1:
        raise ambiguous(found, "agent")
    return user, found[0]


def _find_item(owner: Owner, session: Session, item_id: str) -> models.Item:
    rows = turns.branch_items(owner, session.head_id).filter(deleted=False)
    if ITEM_ID.fullmatch(item_id) and (row := rows.filter(public_id=item_id).last()):
        return row
    raise not_found("item")


def _object(session: Session) -> Conversation:
    return {
        "id": session.key,
        "object": "conversation",
        "created_at": int(session.created_at.timestamp()),
        "metadata": stored.decode(session.metadata),
        "agent": session.agent or None,
    }
