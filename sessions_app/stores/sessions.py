"""Finding and making sessions. Whatever is returned here has had its owner stamp checked."""

from django.db.models import QuerySet
from django.db.models.functions import Coalesce

from sessions_app import clock, codec
from sessions_app.models import Session, Turn
from sessions_app.scopes import Owner
from sessions_app.sql import turn_path
from sessions_app.sql.rows import insert


def checked(owner: Owner, session: Session) -> Session:
    codec.decode(owner, session.place("stamp"), session.stamp)
    return session


def visible(owner: Owner) -> QuerySet[Session]:
    return Session.objects.of(owner).filter(deleted_at=None)


def create(owner: Owner, agent: str, kind: str, key: str, metadata: bytes = b"{}") -> Session:
    session = Session(end_user_id=owner.id, tenant_id=owner.tenant_id, agent=agent, kind=kind, key=key)
    if kind == Session.Kind.CONVERSATION:
        session.metadata = codec.stored(owner, session, "metadata", metadata)
    session.stamp = codec.encode(owner, session.place("stamp"), b"")
    insert(session)
    return session


def conversations(owner: Owner, key: str, agent: str | None) -> list[Session]:
    """The caller's conversations under this id: one for each agent, unless `agent` says which."""
    return [
        checked(owner, row)
        for row in turn_path.conversations(owner, key)
        if not agent or row.agent in (agent, "")
    ]


def assign(owner: Owner, session: Session, agent: str) -> None:
    """Give a conversation that was created ahead to its agent."""
    session.agent = agent
    session.stamp = codec.encode(owner, session.place("stamp"), b"")
    session.save(update_fields=["agent", "stamp"])


def list_as_conversation(owner: Owner, session: Session, head: Turn | None) -> None:
    """Let the caller find a chain that they replay, of which their client keeps no id."""
    if session.kind == Session.Kind.CHAIN and not turn_path.conversations(owner, session.key):
        session.kind, session.replayed = Session.Kind.CONVERSATION, True
        session.head_id = head.id if head else None
        session.stamp = codec.encode(owner, session.place("stamp"), b"")
        session.metadata = codec.stored(owner, session, "metadata", b"{}")
        session.save(update_fields=["kind", "replayed", "head", "stamp", "metadata"])


def mark_changed(owner: Owner, session_id: int) -> None:
    """Tell pruning to look at this session."""
    Session.objects.of(owner).filter(id=session_id).update(changed_at=Coalesce("changed_at", clock.now()))


def note_turn(owner: Owner, turn: Turn, *, is_head: bool) -> None:
    """Record that a turn has ended in its session."""
    turn_path.note_turn(owner, turn.session_id, turn.id if is_head else None, clock.activity())
