"""A turn's rating. Each write needs the owner's lock, which makes two at once take turns."""

from django.db.models import QuerySet

from sessions_app import clock, codec
from sessions_app.models import Feedback, Turn
from sessions_app.scopes import Owner


def current(owner: Owner) -> QuerySet[Feedback]:
    return Feedback.objects.of(owner).filter(deleted_at=None)


def comment(owner: Owner, row: Feedback) -> str:
    return codec.read(owner, row, "comment").decode()


def replace(owner: Owner, turn: Turn, rating: str, text: str, *, held: bool) -> Feedback:
    remove(owner, turn.id, held=held)
    row = Feedback(
        end_user_id=owner.id,
        tenant_id=owner.tenant_id,
        turn=turn,
        agent=turn.session.agent,
        agent_version=turn.agent_version,
        rating=rating,
    )
    row.comment = codec.stored(owner, row, "comment", text.encode())
    row.save()
    return row


def remove(owner: Owner, turn_id: int, *, held: bool) -> bool:
    """False if the turn has no rating."""
    rows = current(owner).filter(turn_id=turn_id)
    return bool(rows.update(deleted_at=clock.now()) if held else rows.delete()[0])
