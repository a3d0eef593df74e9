"""A compaction item points at the stored turn that ends a history. Only its user's key opens it."""

import base64

from agenthost.protocol.errors import ApiError, invalid
from agenthost.protocol.ids import COMPACTION_MARK, new_id
from agenthost.protocol.items import Item
from sessions_app import codec
from sessions_app.models import Turn
from sessions_app.scopes import Owner
from sessions_app.stores import sessions

_PLACE = "compaction"


def pointing_at(owner: Owner, turn: Turn) -> Item:
    sealed = base64.urlsafe_b64encode(codec.encode(owner, _PLACE, turn.response_id.encode()))
    return {"type": "compaction", "id": new_id("cmp"), "encrypted_content": COMPACTION_MARK + sealed.decode()}


def last_in(owner: Owner, agent: str, items: list[Item]) -> tuple[Turn, int] | None:
    """The turn that the last compaction item stands for, and the index of the item after it."""
    index = max((at for at, item in enumerate(items) if item["type"] == "compaction"), default=None)
    if index is None:
        return None
    try:
        sealed = base64.urlsafe_b64decode(items[index]["encrypted_content"].removeprefix(COMPACTION_MARK))
        response_id = codec.decode(owner, _PLACE, sealed).decode()
    except (ValueError, codec.Tampered):
        response_id = ""
    rows = Turn.objects.of(owner).filter(session__agent=agent, session__deleted_at=None)
    if (turn := rows.filter(response_id=response_id).select_related("session").first()) is None:
        message = "This compaction item is of another user or agent, or its history has been deleted."
        raise ApiError(400, "compaction_not_found", message, param="input")
    sessions.checked(owner, turn.session)
    return turn, index + 1


def refuse(items: list[Item], param: str) -> None:
    if any(item["type"] == "compaction" for item in items):
        raise invalid(param, "holds a compaction item, which cannot be added to another history")
