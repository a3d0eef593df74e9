"""A caller's rating of one of their responses. Each function is one transaction."""

from typing import Any

from agenthost.agents.turn import Identity
from agenthost.protocol.errors import not_found
from agenthost.resources import deleting, responses
from sessions_app.models import Feedback
from sessions_app.stores import feedback


def give(identity: Identity, response_id: str, rating: str, comment: str) -> dict[str, Any]:
    user, turn = responses.find(identity, response_id, lock=True)
    row = feedback.replace(user.as_owner(), turn, rating, comment, held=user.held_since is not None)
    return _described(response_id, row, comment)


def retrieve(identity: Identity, response_id: str) -> dict[str, Any]:
    user, turn = responses.find(identity, response_id)
    row = feedback.current(user.as_owner()).filter(turn_id=turn.id).first()
    if row is None:
        raise not_found("feedback")
    return _described(response_id, row, feedback.comment(user.as_owner(), row))


def withdraw(identity: Identity, response_id: str) -> None:
    if not deleting.rating(*responses.find(identity, response_id, lock=True)):
        raise not_found("feedback")


def _described(response_id: str, row: Feedback, comment: str) -> dict[str, Any]:
    return {
        "response_id": response_id,
        "rating": row.rating,
        "comment": comment or None,
        "created_at": row.created_at,
    }
