"""What a caller can do to a conversation. Each function is one transaction."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from agenthost.agents.turn import Identity
from agenthost.protocol.errors import invalid, not_found
from agenthost.protocol.ids import CONVERSATION_ID, new_id
from agenthost.protocol.items import Item, asked_id, pause_answered_by
from agenthost.protocol.transcripts import preamble_of
from agenthost.protocol.wire import encode
from agenthost.resources import deleting
from agenthost.resources.paging import Branch, Listed, Page, read_items, with_source
from agenthost.runtime import (
    access,
    admission,
    callers,
    compaction_items,
    direct_callers,
    file_uses,
    input_files,
    inputs,
    pauses,
    records,
    replays,
    stored,
)
from agenthost.runtime.history import History
from sessions_app import budget, clock, models
from sessions_app.models import EndUser, Session, Turn
from sessions_app.scopes import Owner
from sessions_app.stores import approvals, deletion, sessions, turns

Conversation = dict[str, Any]


@dataclass(frozen=True)
class Address:
    """A conversation as its caller names it. `agent` is needed only when two agents have the id."""

    identity: Identity
    key: str
    agent: str | None = None


def create(
    identity: Identity, metadata: dict[str, str], items: list[Item], allowed: Collection[str] = ()
) -> Conversation:
    owner = callers.locked(identity).as_owner()
    session = sessions.create(owner, "", Session.Kind.CONVERSATION, new_id("conv"), encode(metadata))
    if items:
        _append(identity, owner, session, items, allowed)
    return as_object(owner, session)


def retrieve(address: Address) -> Conversation:
    user, session = find(address)
    return as_object(user.as_owner(), session)


def update(address: Address, metadata: dict[str, str]) -> Conversation:
    user, session = find(address, lock=True)
    deletion.replace_metadata(user.as_owner(), session, encode(metadata), held=bool(user.held_since))
    return as_object(user.as_owner(), session)


def delete(address: Address, *, uploads: bool = False) -> tuple[Owner, int]:
    """Hide a conversation, and return the session that is now to be purged."""
    user, session = find(address, lock=True)
    own_uploads = file_uses.uploads_only_in(user.as_owner(), session.id) if uploads else []
    deleting.session(user, session)
    for file_id in own_uploads:
        deleting.file(user, file_id)
    return user.as_owner(), session.id


def list_items(address: Address, page: Page) -> Listed:
    user, session = find(address)
    found = read_items(_branch(user.as_owner(), session), page)
    return found._replace(
        rows=[direct_callers.shown(address.identity, session.agent, one) for one in found.rows]
    )


def add_items(address: Address, items: list[Item], allowed: Collection[str] = ()) -> list[Item]:
    user, session = find(address, lock=True)
    if turns.unfinished(user.as_owner()).filter(session_id=session.id, moves_head=True).exists():
        raise admission.conversation_locked()
    added = _append(address.identity, user.as_owner(), session, items, allowed)
    marked = (with_source(item, stored.Source.CLIENT.value) for item in added)
    return [direct_callers.shown(address.identity, session.agent, item) for item in marked]


def retrieve_item(address: Address, item_id: str) -> Item:
    user, session = find(address)
    row = _find_item(user.as_owner(), session, item_id)
    item = with_source(stored.item(user.as_owner(), row), row.source)
    return direct_callers.shown(address.identity, session.agent, item)


def delete_item(address: Address, item_id: str) -> Conversation:
    user, session = find(address, lock=True)
    owner, row = user.as_owner(), _find_item(user.as_owner(), session, item_id)
    deleting.item(user, Turn.objects.of(owner).only("session_id", "response_id").get(id=row.turn_id), row)
    return as_object(owner, session)


def add_turn(
    owner: Owner,
    session: Session,
    parent: Turn | None,
    history: History,
    items: list[Item],
    *,
    is_head: bool,
    as_text: bool = False,
    **digests: Any,
) -> Turn:
    """Store items as a turn that runs no agent."""
    turn = admission.child_of(owner, session, parent)
    transcript = replays.transcript_of(owner, parent, history, items, as_text=as_text)
    vars(turn).update(digests, transcript_digest=transcript.visible or None, hidden_digest=transcript.hidden)
    if parent is None:
        turn.preamble_digest = replays.preamble_digest(owner, preamble_of(items))
    turn.history_bytes = history.size + sum(len(encode(item)) for item in items)
    turn.status, turn.ran, turn.kept, turn.finished_at = Turn.Status.COMPLETED, False, True, clock.now()
    turn.save()
    stored.add_items(owner, turn, stored.Source.CLIENT, items)
    file_uses.record(owner, turn, input_files.ids_in(items))
    sessions.note_turn(owner, turn, is_head=is_head)
    return turn


def _append(
    identity: Identity, owner: Owner, session: Session, sent: list[Item], allowed: Collection[str]
) -> list[Item]:
    """`allowed` is for `access.require`."""
    compaction_items.refuse(sent, "items")
    items = inputs.resolve_references(owner, sent, "items", as_sent=sent)
    head = turns.by_id(owner, session.head_id) if session.head_id else None
    history = History(owner, head)
    shown = approvals.by_ids(owner, [id_ for item in items if (id_ := asked_id(item))])
    pending = {id_: row for id_, row in shown.items() if not row.decided_at and not row.item_deleted}
    pauses.check_arguments(owner, items, pending, "items")
    if identity.direct and not session.agent and (agent := records.agent_behind(owner, items)):
        sessions.assign(owner, session, agent)  # What one agent said must not pass for another's words.
    if session.agent:
        access.require(owner, session.agent, allowed)
    items = direct_callers.checked(
        identity, owner, session.agent, items, "items", history=history, as_sent=sent
    )
    answered = approvals.by_ids(owner, [id_ for item in items if (id_ := pause_answered_by(item))])
    if any(row.decided_at is None for row in answered.values()):
        raise invalid("items", "cannot answer an approval. Send the answer as the input of a response")
    fresh = inputs.new_to(history, items, as_sent=sent)
    input_files.check(identity, owner, fresh, "items", as_sent=sent, replayed=False)
    add_turn(owner, session, head, history, fresh, is_head=True)
    return fresh or items


def find(address: Address, *, lock: bool = False) -> tuple[EndUser, Session]:
    user = callers.existing(address.identity, lock=lock)
    valid = CONVERSATION_ID.fullmatch(address.key)
    found = sessions.conversations(user.as_owner(), address.key, address.agent) if user and valid else []
    if user is None or not found:
        raise not_found("conversation")
    if len(found) > 1:
        raise admission.ambiguous(found, "agent")
    return user, found[0]


def _branch(owner: Owner, session: Session) -> Branch:
    return Branch(owner, session.id, session.head_id, is_conversation=not session.replayed)


def _find_item(owner: Owner, session: Session, item_id: str) -> models.Item:
    if (row := _branch(owner, session).find(item_id)) and not row.deleted:
        budget.need(row.size)
        return row
    raise not_found("item")


def as_object(owner: Owner, session: Session) -> Conversation:
    return {
        "id": session.key,
        "created_at": session.created_at,
        "metadata": stored.metadata(owner, session),
        "agent": session.agent or None,
    }
