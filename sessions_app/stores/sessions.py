"""Finding and making sessions. Whatever is returned here has had its owner stamp checked."""

from django.db.models import QuerySet
from django.db.models.functions import Coalesce
from django.utils import timezone

from sessions_app import seals, sql
from sessions_app.models import Session, Turn
from sessions_app.scopes import Owner


def place(owner: Owner, session: Session, *what: str | int) -> seals.Place:
    """Where a sealed value belongs: its partition, its session, and what it is."""
    return (owner.tenant, owner.user_id, session.agent, session.kind, session.key, *what)


def checked(owner: Owner, session: Session) -> Session:
    seals.unseal(place(owner, session, "stamp"), session.stamp)
    return session


def visible(owner: Owner) -> QuerySet[Session]:
    return Session.objects.of(owner).filter(deleted_at=None)


def create(owner: Owner, agent: str, kind: str, key: str, metadata: bytes = b"{}") -> Session:
    session = Session(
        end_user_id=owner.id, tenant_id=owner.tenant_id, agent=agent, kind=kind, key=key, metadata=metadata
    )
    session.stamp = seals.seal(place(owner, session, "stamp"))
    sql.insert(session)
    return session


def conversations(owner: Owner, key: str, agent: str | None) -> list[Session]:
    """The caller's conversations under this id: one for each agent, unless `agent` says which."""
    return [
        checked(owner, row) for row in sql.conversations(owner, key) if not agent or row.agent in (agent, "")
    ]


def assign(owner: Owner, session: Session, agent: str) -> None:
    """Give a conversation that was created ahead to its agent."""
    session.agent = agent
    session.stamp = seals.seal(place(owner, session, "stamp"))
    session.save(update_fields=["agent", "stamp"])


def mark_changed(owner: Owner, session_id: int) -> None:
    """Tell pruning to look at this session."""
    Session.objects.of(owner).filter(id=session_id).update(changed_at=Coalesce("changed_at", timezone.now()))


def note_turn(owner: Owner, turn: Turn, *, is_head: bool) -> None:
    """Record that a turn has ended in its session."""
    sql.note_turn(owner, turn.session_id, turn.id if is_head else None, timezone.now())
