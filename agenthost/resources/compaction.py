"""`POST /responses/compact`: stores a history, and gives one item that stands for it."""

from collections import Counter
from dataclasses import replace
from typing import Any

from agenthost.agents.adapter import Inspection
from agenthost.agents.turn import Identity
from agenthost.protocol.errors import invalid
from agenthost.protocol.ids import new_id
from agenthost.protocol.request import ResponseRequest
from agenthost.protocol.response import usage_object
from agenthost.resources.conversations import add_turn
from agenthost.runtime import callers, compaction_items, placement
from sessions_app import clock
from sessions_app.stores import sessions


def compact(
    identity: Identity, agent: str, inspection: Inspection, request: ResponseRequest
) -> dict[str, Any]:
    """One transaction."""
    if request.conversation:
        raise invalid("conversation", "cannot be compacted, since its client never sends its history")
    if not request.store:
        raise invalid("store", "must be true, since a compaction item points at stored history")
    user = callers.locked_for(identity, agent)
    owner = user.as_owner()
    place = placement.find(identity, owner, agent, inspection, replace(request, runs=False))
    if place.replies.pending:
        raise invalid("input", "cannot answer a pause here. Send the answer as the input of a response")
    if place.parent is None and not place.items:
        raise invalid("input", "must hold at least one item")
    sessions.list_as_conversation(owner, place.session, place.parent)
    turn = place.parent
    if turn is None or place.items:
        turn = add_turn(
            owner,
            place.session,
            place.parent,
            place.history,
            place.items,
            is_head=place.session.replayed,
            as_text=request.delivery.pauses_as_text,
            **place.digests,
        )
    return {
        "id": new_id("resp"),
        "object": "response.compaction",
        "created_at": int(clock.now().timestamp()),
        "output": [compaction_items.pointing_at(owner, turn)],
        "usage": usage_object(Counter()),
    }
