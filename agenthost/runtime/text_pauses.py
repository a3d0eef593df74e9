"""Reads a chat window's history back into pauses and their answers, as if the client had sent those items."""

import re
from itertools import groupby

from agenthost.protocol import pause_text
from agenthost.protocol.errors import ApiError
from agenthost.protocol.ids import new_id
from agenthost.protocol.items import Item, asked_id, is_from_agent, is_pause, is_user_message, text_of
from agenthost.runtime import pauses
from sessions_app import budget, codec
from sessions_app.models import Approval, Turn
from sessions_app.scopes import Owner
from sessions_app.stores import approvals

# Clients such as Codex send notes of their own as user messages, each wrapped in a tag.
_NOTE = re.compile(r"\s*<(\w+)>.*</\1>\s*", re.DOTALL)
_VERDICTS = {"approve": True, "deny": False}


def for_answer(owner: Owner, turn: Turn, sent: list[Item], *, together: bool) -> pause_text.AsText:
    """What the text of this turn's pauses needs. `sent` is its request's input."""
    rows = approvals.by_ids(owner, turn.open_approvals or ()).values()
    earlier = (row for row in rows if row.turn_id != turn.id and not row.decided_at)
    waiting = [item for row in earlier if (item := approvals.opened(owner, row, "item"))]
    return pause_text.AsText(_tag(owner, next(filter(_is_input, reversed(sent)), None)), together, waiting)


def restored(owner: Owner, agent: str, items: list[Item], *, together: bool) -> list[Item]:
    """`items`, with the pauses themselves in place of the host's text for them."""
    signatures = {
        index: signature
        for index, item in enumerate(items)
        if item.get("role") == "assistant" and (signature := pause_text.signature_of(text_of(item)))
    }
    rows = _own(owner, agent, [one for ids, _ in signatures.values() for one in ids])
    result: list[Item] = []
    answered, tag = None, ""
    for index, item in enumerate(items):
        if _is_input(item):
            answered, tag = item, ""
        if item["type"] == "item_reference" and (ids := pause_text.stands_for(item["id"])) is not None:
            result += [item | {"id": one} for one in ids if one]
        elif index in signatures and signatures[index][1] == (tag := tag or _tag(owner, answered)):
            result += _split(
                owner, item, [rows.get(one) for one in signatures[index][0]], pause_text.AsText(tag, together)
            )
        elif item.get("role") != "assistant" or not pause_text.asks_for_consent(text_of(item)):
            result.append(item)
    return result


def decided(
    owner: Owner, agent: str, items: list[Item], parent: Turn | None, *, together: bool
) -> list[Item]:
    """`items`, with a decision or an answer in place of each message that is one.

    `parent` is the turn that the request names, whose text the request does not repeat.
    """
    named = list((parent and parent.open_approvals) or ())
    rows = _own(owner, agent, named + [asked_id(item) or "" for item in items if is_pause(item)])
    groups = [(from_agent, list(group)) for from_agent, group in groupby(items, is_from_agent)]
    result: list[Item] = []
    seen: set[str] = set()
    for at, (from_agent, group) in enumerate(groups):
        if from_agent:
            named = [asked_id(item) or "" for item in group if is_pause(item)]
            # A pause that stays open is shown again.
            result += [item for item in group if not is_pause(item) or asked_id(item) not in seen]
            seen.update(named)
        else:
            shown = [rows[one] for one in named if one in rows]
            result += _read(group, shown, is_last=at == len(groups) - 1, together=together)
    return result


def _read(group: list[Item], shown: list[Approval], *, is_last: bool, together: bool) -> list[Item]:
    """What the client sent after the agent had shown these pauses."""
    messages = [item for item in group if is_user_message(item)]
    typed = [item for item in messages if not _NOTE.fullmatch(text_of(item))] or messages
    if not shown or not typed:
        return group
    if to_decide := [row for row in shown if not row.is_question]:
        if (verdict := _verdict(typed[0])) is None:
            return group
        others = {item["id"] for item in typed if _verdict(item) is not verdict}
        rest = [item for item in group if not is_user_message(item) or item["id"] in others]
        # An `approve` that never arrived must not count after the user has gone on.
        counted = [row for row in to_decide if row.decided_at or (is_last and not others)]
        return [pauses.decision_item(row.public_id, verdict) for row in counted] + rest
    # An answer is given once, so one that is edited or sent again is a new message.
    if shown[0].status != (Approval.Status.PENDING if is_last else Approval.Status.ANSWERED):
        return group
    parts = typed[0]["content"]
    answer = {"type": "function_call_output", "status": "completed"}
    answer["output"] = text_of(typed[0]) if all("text" in part for part in parts) else parts
    answers = [
        answer | {"id": new_id("fco"), "call_id": row.public_id} for row in shown[: None if together else 1]
    ]
    return [one for item in group for one in (answers if item is typed[0] else [item])]


def _split(owner: Owner, message: Item, rows: list[Approval | None], shown: pause_text.AsText) -> list[Item]:
    """The agent's own words, and then the pauses."""
    budget.need(sum(codec.plain_size(row.item) for row in rows if row))
    asked = [item for row in rows if row and (item := approvals.opened(owner, row, "item"))]
    if len(asked) < len(rows):
        return [message]
    said = pause_text.before(text_of(message), pause_text.render(asked, shown))
    if said is None:
        if any(row and row.decided_at for row in rows):
            return [message]
        problem = "The request shows a pause with other text than the host wrote. It is still open."
        raise ApiError(400, "approval_arguments_differ", problem, param="input")
    part = {"type": "output_text", "text": said, "annotations": [], "logprobs": []}
    return [message | {"id": new_id("msg"), "content": [part]}, *asked] if said else asked


def _verdict(message: Item) -> bool | None:
    is_text = all("text" in part for part in message["content"])
    return _VERDICTS.get(text_of(message).strip()[:10].lower()) if is_text else None


def _own(owner: Owner, agent: str, public_ids: list[str]) -> dict[str, Approval]:
    found = approvals.by_ids(owner, set(public_ids[-10_000:]))
    return {public_id: row for public_id, row in found.items() if row.session.agent == agent}


def _is_input(item: Item) -> bool:
    return is_user_message(item) or item["type"] == "function_call_output"


def _tag(owner: Owner, answered: Item | None) -> str:
    return codec.short_digest(owner, b"pause " + (text_of(answered).strip() if answered else "").encode())[:8]
