"""Messages that a review kept from the agent, and that stay in their client's history.

The host's own turn may ask the user something, and a client that only replays has not seen that. Its next
message would deny it. So that message runs no turn: its answer is a note, and what the host's turn said.
"""

from itertools import groupby

from agenthost.protocol import pause_text
from agenthost.protocol.items import Item, asked_id, is_from_agent, is_pause, is_user_message
from agenthost.protocol.response import Response
from agenthost.protocol.transcripts import SHOWN_LATE
from agenthost.runtime import pause_errors, stored
from sessions_app.models import Approval, Turn
from sessions_app.scopes import Owner
from sessions_app.stores import approvals


def unseen(owner: Owner, seen: Turn, parent: Turn, seconds: int | None) -> list[Approval]:
    """What the turns from `seen` to `parent` have left open, if any of it is the user's to answer."""
    rows = approvals.by_ids(owner, () if parent.stale_since else parent.open_approvals or ()).values()
    asked = [row for row in rows if row.turn_id > seen.id]
    asked = [row for row in asked if not (row.decided_at or row.item_deleted or row.is_overdue(seconds))]
    return asked if any(not row.needs_reviewer for row in asked) else []


def answer(owner: Owner, parent: Turn, rows: list[Approval]) -> Response:
    """The response of the host's turn, as the answer to a message that it holds back."""
    response, note = stored.response(owner, parent), pause_text.held_message(rows[-1].public_id)
    said = [item for item in response["output"] if item["type"] == "message"]
    return response | {"output": [note, *said, *(approvals.opened(owner, row, "item") for row in rows)]}


def without_held(owner: Owner, agent: str, items: list[Item]) -> tuple[list[Item], set[str]]:
    """`items` as if no message had been held back, and the ids that their notes name.

    Of each answer only the pauses stay, so that the rest matches the turns that did run.
    """
    notes = {at: named for at, item in enumerate(items) if (named := pause_text.held_for(item))}
    if not notes:
        return items, set()
    own = {
        one for one, row in approvals.by_ids(owner, {*notes.values()}).items() if row.session.agent == agent
    }
    kept: list[Item] = []
    is_answer = False
    for at, item in enumerate(items):
        if notes.get(at) in own:
            while kept and (not is_from_agent(kept[-1]) or pause_errors.is_refusal(kept[-1])):
                kept.pop()
            is_answer = True
        elif not (is_answer := is_answer and is_from_agent(item)):
            kept.append(item)
        elif is_pause(item):
            kept.append(item | {SHOWN_LATE: True})
    return kept, own


def without_refused(owner: Owner, agent: str, items: list[Item]) -> list[Item]:
    """For an agent that takes one message at a time: of those that follow a review's pause, only the last.

    The others were refused while it waited, with the advice to send them again.
    """
    rows = approvals.by_ids(owner, {asked_id(item) or "" for item in items if is_pause(item)})
    reviewed = {one for one, row in rows.items() if row.needs_reviewer and row.session.agent == agent}
    if not reviewed:
        return items
    kept: list[Item] = []
    follows_review = False
    for from_agent, run in groupby((one for one in items if not pause_errors.is_refusal(one)), is_from_agent):
        group = list(run)
        if from_agent:
            follows_review = any(asked_id(item) in reviewed for item in group)
        elif follows_review:
            messages = list(filter(is_user_message, group))
            group = [item for item in group if not is_user_message(item) or item is messages[-1]]
        kept += group
    return kept
