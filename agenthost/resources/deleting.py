"""What a user deletes. Each deletion is audited, so that the ledger can repeat it after a restore.

Each function needs the user's lock. A session that is returned is hidden, and now has to be purged.
"""

import hashlib
from typing import Any

from agenthost.runtime import commit, file_uses, rewinding, stored
from sessions_app import audit
from sessions_app.models import Approval, EndUser, Item, Session, Turn
from sessions_app.stores import deletion, feedback, files


def session(user: EndUser, row: Session, *, actor: str = audit.END_USER) -> Session:
    _hide(user, row)
    file_uses.after_hiding(user)
    _record("delete.session", user, actor, session=row.id, session_uid=row.uid)
    return row


def response(user: EndUser, turn: Turn, *, actor: str = audit.END_USER) -> Session | None:
    """The last response of a chain takes its session with it."""
    owner = user.as_owner()
    commit.cancel_running(owner, id=turn.id)
    deletion.hide_turn(owner, turn)
    others = Turn.objects.of(owner).filter(session_id=turn.session_id, ran=True, stored=True, deleted_at=None)
    is_named = turn.session.kind == Session.Kind.CONVERSATION and not turn.session.replayed
    if remains := is_named or others.exists():
        rewinding.after_deletion(user, turn.session_id, turn.id)
    else:
        _hide(user, turn.session)
    file_uses.after_hiding(user)
    _record("delete.response", user, actor, session=turn.session_id, turn=turn.id, turn_uid=uid_of(turn))
    return None if remains else turn.session


def item(user: EndUser, turn: Turn, row: Item, *, actor: str = audit.END_USER) -> None:
    deletion.hide_item(
        user.as_owner(), turn.session_id, row, stored.item_unless_altered(user.as_owner(), row)
    )
    rewinding.after_deletion(user, turn.session_id, turn.id)
    about = {"session": turn.session_id, "turn": turn.id, "turn_uid": uid_of(turn), "item_uid": item_uid(row)}
    _record("delete.item", user, actor, **about)


def rating(user: EndUser, turn: Turn, *, actor: str = audit.END_USER) -> bool:
    """False if the turn has none."""
    if found := feedback.remove(user.as_owner(), turn.id, held=user.held_since is not None):
        _record("delete.feedback", user, actor, session=turn.session_id, turn=turn.id, turn_uid=uid_of(turn))
    return found


def file(user: EndUser, file_id: str, *, actor: str = audit.END_USER) -> None:
    files.hide(user.as_owner(), public_id=file_id)
    file_uses.after_hiding(user)
    _record("delete.file", user, actor, file_uid=file_uid(file_id))


def file_uid(file_id: str) -> str:
    return hashlib.sha256(file_id.encode()).hexdigest()[:32]


def uid_of(turn: Turn) -> str:
    """Row ids are used again after a restore, and a response's id must not outlast its user."""
    return hashlib.sha256(turn.response_id.encode()).hexdigest()[:32]


def item_uid(row: Item) -> str:
    return hashlib.sha256(f"{row.source}/{row.public_id}".encode()).hexdigest()[:32]


def _hide(user: EndUser, row: Session) -> None:
    commit.cancel_running(user.as_owner(), session_id=row.id)
    deletion.hide_session(user.as_owner(), row.id, Approval.Decider.DELETION)


def _record(action: str, user: EndUser, actor: str, **details: Any) -> None:
    if "session" in details:
        agents = Session.objects.of(user.as_owner()).values_list("agent", flat=True)
        details["agent"] = agents.get(id=details["session"])
    audit.record(action, actor=actor, tenant=user.tenant.name, subject=user.id, **details)
