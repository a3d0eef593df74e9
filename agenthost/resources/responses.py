"""What a caller can do to a stored response. Each function is one transaction."""

from agenthost.agents.turn import Identity
from agenthost.protocol.errors import ApiError, invalid, not_found
from agenthost.protocol.ids import RESPONSE_ID
from agenthost.protocol.response import Response
from agenthost.resources import deleting
from agenthost.resources.paging import Branch, Listed, Page, read_items
from agenthost.runtime import callers, commit, direct_callers, failures, following, stored
from sessions_app.models import EndUser, Turn
from sessions_app.scopes import Owner
from sessions_app.stores import decisions, turns


def retrieve(identity: Identity, response_id: str) -> Response:
    user, turn = find(identity, response_id)
    return direct_callers.shown(identity, turn.session.agent, stored.response(user.as_owner(), turn))


def input_items(identity: Identity, response_id: str, page: Page) -> Listed:
    user, turn = find(identity, response_id)
    is_conversation = turn.moves_head and not turn.session.replayed
    found = read_items(Branch(user.as_owner(), turn.session_id, turn.parent_id, is_conversation, turn), page)
    return found._replace(
        rows=[direct_callers.shown(identity, turn.session.agent, one) for one in found.rows]
    )


def find_stream(identity: Identity, response_id: str) -> tuple[Owner, Turn]:
    user, turn = find(identity, response_id)
    if not turn.background:
        raise invalid("stream", "works only for a response that was created with background=true")
    if not following.can_replay(user.as_owner(), turn):
        message = "This response's events have expired. Retrieve it without 'stream'."
        raise ApiError(400, "stream_expired", message, param="stream")
    return user.as_owner(), turn


def cancel(identity: Identity, response_id: str) -> Response:
    user, turn = find(identity, response_id, lock=True)
    if not turn.background:
        message = "Only a background response can be cancelled. Close the connection to stop any other."
        raise ApiError(400, "not_cancellable", message, param="response_id")
    if turn.ended and turn.status != Turn.Status.CANCELLED:
        raise ApiError(
            400, "not_cancellable", f"This response is already {turn.status}.", param="response_id"
        )
    owner = user.as_owner()
    is_queued = turn.lease is None and not turn.ended
    unused = decisions.give_back(owner, turn, turn.open_approvals or ()) if is_queued else []
    response = stored.response(owner, turn) if turn.ended else commit.abort(owner, turn, failures.CANCELLED)
    decisions.drop(owner, unused, "cancelled")
    return direct_callers.shown(identity, turn.session.agent, response)


def delete(identity: Identity, response_id: str) -> tuple[Owner, int | None]:
    """Blank a response. If it was its chain's last, returns the hidden session that is now to be purged."""
    user, turn = find(identity, response_id, lock=True)
    emptied = deleting.response(user, turn)
    return user.as_owner(), emptied.id if emptied else None


def find(identity: Identity, response_id: str, *, lock: bool = False) -> tuple[EndUser, Turn]:
    """One of the caller's responses, or a 404."""
    user = callers.existing(identity, lock=lock)
    valid = RESPONSE_ID.fullmatch(response_id)
    turn = turns.by_response_id(user.as_owner(), response_id) if user and valid else None
    if user is None or turn is None:
        raise not_found("response")
    return user, turn
