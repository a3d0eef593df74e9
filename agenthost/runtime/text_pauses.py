"""Reads a chat window's history back into pauses and their answers, as if the client had sent those items."""

import re
from collections import defaultdict
from itertools import groupby

from agenthost.protocol import pause_text
from agenthost.protocol.errors import ApiError, invalid
from agenthost.protocol.ids import new_id
from agenthost.protocol.items import Item, asked_id, is_from_agent, is_pause, is_user_message, text_of
from agenthost.protocol.parse_items import MAX_ITEMS
from agenthost.runtime import pause_errors, pauses, stored, unseen_turns, versions
from sessions_app import budget, codec
from sessions_app.models import Approval, Turn
from sessions_app.scopes import Owner
from sessions_app.stores import approvals, turns

# Clients such as Codex send notes of their own as user messages, each wrapped in a tag.
_NOTE = re.compile(r"\s*<(\w+)>.*</\1>\s*", re.DOTALL)
# In a stored pause, an emoji is two escapes.
_MOST_BYTES_PER_CHARACTER = 16
_VERDICTS = {"approve": True, "deny": False}


def for_answer(owner: Owner, turn: Turn, sent: list[Item], *, together: bool) -> pause_text.AsText:
    """What the text of this turn's pauses needs. `sent` is its request's input."""
    rows = approvals.by_ids(owner, turn.open_approvals or ()).values()
    earlier = (row for row in rows if row.turn_id != turn.id and not row.decided_at)
    waiting = [item for row in earlier if (item := approvals.opened(owner, row, "item"))]
    return pause_text.AsText(_tag(owner, next(filter(_is_input, reversed(sent)), None)), together, waiting)


def restored(
    owner: Owner, agent: str, items: list[Item], chat_digest: str | None, *, together: bool
) -> list[Item]:
    """`items`, with the pauses themselves in place of the host's text for them."""
    said = {index: text_of(item) for index, item in enumerate(items) if item.get("role") == "assistant"}
    signatures = {index: found for index, text in said.items() if (found := pause_text.signature_of(text))}
    consents = {index for index, text in said.items() if pause_text.asks_for_consent(text)}
    referenced = _referenced(owner, agent, items)
    if not (signatures or consents or referenced):
        return items
    rows = _own(owner, agent, [one for signature in signatures.values() for one in signature.ids])
    # A client may add documents to the message that it sends, and replay it without them.
    its_turns = Turn.objects.of(owner).filter(id__in={row.turn_id for row in rows.values()})
    in_chat = set(
        its_turns.filter(chat_digest=chat_digest).values_list("id", flat=True) if chat_digest else ()
    )
    result: list[Item] = []
    answered, tag = None, ""
    for index, item in enumerate(items):
        if _is_input(item):
            answered, tag = item, ""
        if item["type"] == "item_reference" and item["id"] in referenced:
            result += referenced[item["id"]]
            referenced[item["id"]] = []
        elif signature := signatures.get(index):
            named = [rows[one] for one in signature.ids if one in rows]
            tag = tag or _tag(owner, answered)
            is_hosts = len(named) == len(signature.ids) and (
                signature.tag == tag or named[0].turn_id in in_chat
            )
            result += _split(owner, item, named, signature, together=together) if is_hosts else [item]
        elif index not in consents:
            result.append(item)
    if len(result) > 2 * MAX_ITEMS:
        raise invalid("input", f"stands for more than {2 * MAX_ITEMS} items")
    return result


def decided(
    owner: Owner, agent: str, items: list[Item], parent: Turn | None, *, together: bool
) -> list[Item]:
    """`items`, with a decision or an answer in place of each message that is one.

    `parent` is the turn that the request or its compaction item names, whose text is not repeated.
    """
    named = of_parent = list((parent and parent.open_approvals) or ())
    asked = [asked_id(item) or "" for item in items if item["type"] != "message" and is_pause(item)]
    if not (named or asked):
        return items
    rows = _own(owner, agent, named + asked)
    if any(row.needs_reviewer for row in rows.values()):
        items = [item for item in items if not pause_errors.is_refusal(item)]
    groups = [(from_agent, list(group)) for from_agent, group in groupby(items, is_from_agent)]
    result: list[Item] = []
    seen: set[str] = set()
    for at, (from_agent, group) in enumerate(groups):
        if from_agent:
            named = [asked_id(item) or "" for item in group if is_pause(item)]
            named = of_parent if group[-1]["type"] == "compaction" else named
            # A pause that stays open is shown again.
            result += [item for item in group if not is_pause(item) or asked_id(item) not in seen]
            seen.update(named)
        else:
            shown = [rows[one] for one in named if one in rows]
            result += _read(owner, group, shown, is_last=at == len(groups) - 1, together=together)
    return result


def _read(
    owner: Owner, group: list[Item], shown: list[Approval], *, is_last: bool, together: bool
) -> list[Item]:
    """What the client sent after the agent had shown these pauses."""
    messages = [item for item in group if is_user_message(item)]
    typed = [item for item in messages if not _NOTE.fullmatch(text_of(item))] or messages
    if not shown or not typed:
        return group
    if to_decide := [row for row in shown if not row.is_question]:
        if any(row.needs_reviewer for row in to_decide):
            return _read_under_review(owner, group, typed, to_decide, is_last=is_last)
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
    if versions.is_skipped(owner, shown[0], typed):
        return group
    parts = typed[0]["content"]
    answer = {"type": "function_call_output", "status": "completed"}
    answer["output"] = text_of(typed[0]) if all("text" in part for part in parts) else parts
    answers = [
        answer | {"id": new_id("fco"), "call_id": row.public_id} for row in shown[: None if together else 1]
    ]
    return [one for item in group for one in (answers if item is typed[0] else [item])]


def _read_under_review(
    owner: Owner, group: list[Item], typed: list[Item], shown: list[Approval], *, is_last: bool
) -> list[Item]:
    """Only the last message can decide, since those that were refused stay in the client's history."""
    if (verdict := _verdict(typed[-1])) is None:
        return [item for item in group if not is_user_message(item) or _verdict(item) is None]
    if verdict:
        shown = [row for row in shown if not row.needs_reviewer] or shown
    elif is_last and all(row.decided_at for row in shown):
        shown = unseen_turns.awaiting_reviewer(owner, shown[0]) or shown
    counted = [row for row in shown if row.decided_at or is_last]
    others = {item["id"] for item in typed if _verdict(item) is None}
    rest = [item for item in group if not is_user_message(item) or item["id"] in others]
    return [pauses.decision_item(row.public_id, verdict) for row in counted] + rest


def _referenced(owner: Owner, agent: str, items: list[Item]) -> dict[str, list[Item]]:
    """What each reference to a message that the host wrote stands for."""
    ids = (item["id"] for item in items if item["type"] == "item_reference")
    if not (behind := {one: found for one in ids if (found := pause_text.response_behind(one))}):
        return {}
    own = Turn.objects.of(owner).filter(session__agent=agent, session__deleted_at=None, deleted_at=None)
    named = own.filter(response_id__in=[response_id for response_id, _ in behind.values()])
    open_at = dict(named.filter(kept=True).values_list("response_id", "open_approvals"))
    rows = _own(owner, agent, [one for ids in open_at.values() for one in ids or ()])
    budget.need(sum(codec.plain_size(row.item) for row in rows.values()))
    asked = {one: item for one, row in rows.items() if (item := approvals.opened(owner, row, "item"))}
    said = defaultdict(list)
    messages = turns.visible_items(owner).filter(
        turn__in=named.filter(kept=True), source=stored.Source.AGENT, public_id__startswith="msg_"
    )
    for response_id, public_id in messages.values_list("turn__response_id", "public_id")[: 2 * MAX_ITEMS + 1]:
        said[response_id].append({"type": "item_reference", "id": public_id})
    return {
        one: (said[response_id] if has_text else [])
        + [asked[pause] for pause in open_at.get(response_id) or () if pause in asked]
        for one, (response_id, has_text) in behind.items()
    }


def _split(
    owner: Owner, message: Item, rows: list[Approval], signature: pause_text.Signature, *, together: bool
) -> list[Item]:
    """The agent's own words, and then the pauses."""
    text, said, asked = text_of(message), None, []
    # A short text must not cost the rendering of large arguments, which it cannot hold anyway.
    if sum(codec.plain_size(row.item) for row in rows) <= _MOST_BYTES_PER_CHARACTER * len(text):
        asked = [item for row in rows if (item := approvals.opened(owner, row, "item"))]
        if len(asked) < len(rows):
            return [message]
        # The version that asked may differ from this one in how it takes answers.
        for shown in (pause_text.AsText(signature.tag, one) for one in (together, not together)):
            if said is None:
                said = pause_text.before(text, asked, shown, follows_closing=signature.follows_closing)
    if said is None:
        if any(row.decided_at for row in rows):
            return [message]
        problem = "The request shows a pause with other text than the host wrote. It is still open."
        raise ApiError(400, "approval_arguments_differ", problem, param="input")
    part = {"type": "output_text", "text": said, "annotations": [], "logprobs": []}
    return [message | {"id": new_id("msg"), "content": [part]}, *asked] if said else asked


def _verdict(message: Item) -> bool | None:
    is_text = all("text" in part for part in message["content"])
    return _VERDICTS.get(text_of(message).strip()[:10].lower()) if is_text else None


def _own(owner: Owner, agent: str, public_ids: list[str]) -> dict[str, Approval]:
    found = approvals.by_ids(owner, set(public_ids[-MAX_ITEMS:]))
    return {public_id: row for public_id, row in found.items() if row.session.agent == agent}


def _is_input(item: Item) -> bool:
    return is_user_message(item) or item["type"] == "function_call_output"


def _tag(owner: Owner, answered: Item | None) -> str:
    return codec.short_digest(owner, b"pause " + (text_of(answered).strip() if answered else "").encode())[:8]
