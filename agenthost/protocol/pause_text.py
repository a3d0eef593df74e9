"""Pauses as the text of a message, for clients that know no other item."""

import json
import re
from collections.abc import Sequence
from contextlib import aclosing
from typing import Any, NamedTuple
from urllib.parse import quote

from agenthost.protocol import markup
from agenthost.protocol.events import Batches, Event, EventWriter
from agenthost.protocol.items import Item, asked_id, is_pause, text_of
from agenthost.protocol.response import Response
from agenthost.protocol.sse import LAST_EVENTS

# The message's id names its response, for a client that sends only ids back.
_PAUSES_OF, _ALL_OF = "msg_pauses_", "msg_all_"
_CONSENT = "Follow this link to give your consent, and then send your message again:"
_CONSENT_AT_END = re.compile(rf"{_CONSENT}\s+<https://\S+>\s*\Z")
_PAUSE_ID = "(?:mcpr|ask)_[0-9a-f]{32}"
_SIGNATURE = re.compile(rf"`((?:{_PAUSE_ID} )+)([0-9a-f]{{8}})(\+?)`")
# Starts the id of the note on a message that was held back. The id of the pause that it waits for follows.
HELD = "msg_held_"
_HELD_ID = re.compile(rf"{HELD}({_PAUSE_ID})(.*)")
_NOT_PASSED_ON = "Your last message was not passed on, since the agent first needs your answer to"
_HELD_NOTE = re.compile(rf"{_NOT_PASSED_ON} ({_PAUSE_ID})")


class AsText(NamedTuple):
    """What a response's text needs besides the response."""

    # Ties the text to the message that it answers, so that a copy of it elsewhere decides nothing.
    tag: str
    # True if the agent needs the answers to all of its questions at once.
    together: bool
    # The pauses of earlier turns that stay open.
    waiting: Sequence[Item] = ()
    # True to leave approvals and questions as items.
    only_consent: bool = False


ONLY_CONSENT = AsText("", together=False, only_consent=True)


class Signature(NamedTuple):
    """The last line of the text."""

    ids: list[str]
    tag: str
    # True if a word that closes the agent's HTML comes before the text.
    follows_closing: bool


def render(pauses: Sequence[Item], shown: AsText, *, follows_closing: bool) -> str:
    approvals = sum(item["type"] == "mcp_approval_request" for item in pauses)
    reviewed = sum("needs_reviewer" in item for item in pauses)
    if reviewed and reviewed == approvals:
        how = "Send a message later to learn the result, or reply `deny` to withdraw your request."
    elif reviewed:
        how = "Reply `approve` to allow what needs no reviewer, or `deny` to refuse it all."
    elif approvals:
        how = "Reply `approve` or `deny`" + (f" to decide all {approvals}." if approvals > 1 else ".")
    else:
        which = " to all of them." if shown.together else " to the first."
        how = "Your next message is the answer" + (which if len(pauses) > 1 else ".")
    signature = " ".join([*(asked_id(item) or "" for item in pauses), shown.tag])
    return "\n\n".join([*map(_block, pauses), how, f"`{signature}{'+' * follows_closing}`"])


def signature_of(text: str) -> Signature | None:
    if not (text := text.rstrip()).endswith("`"):
        return None
    found = _SIGNATURE.fullmatch(text, max(text.rfind("`", 0, -1), 0))
    return Signature(list(dict.fromkeys(found[1].split())), found[2], bool(found[3])) if found else None


def before(text: str, pauses: Sequence[Item], shown: AsText, *, follows_closing: bool) -> str | None:
    """The agent's own part of `text`, or None if it does not end with the host's text for these pauses."""
    words = render(pauses, shown, follows_closing=follows_closing).split()
    added = len(words) + follows_closing
    parts = text.rsplit(None, added)
    return "".join(parts[:-added]) if parts[-len(words) :] == words else None


def asks_for_consent(text: str) -> bool:
    return _CONSENT in text and bool(_CONSENT_AT_END.match(text, text.rfind(_CONSENT)))


def held_note(pause_id: str) -> str:
    return f"{_NOT_PASSED_ON} {pause_id}. Send that message again afterwards."


def held_for(item: Item) -> str | None:
    """The id of the pause that this item's `held_note` names, if it starts with one."""
    found = item.get("role") == "assistant" and _HELD_NOTE.match(text_of(item).lstrip())
    return found[1] if found else None


def with_held_notes(items: list[Item]) -> list[Item]:
    """`items`, with each `held_note` in place of a reference to it, since no note is stored."""
    result = []
    for item in items:
        if item["type"] == "item_reference" and (found := _HELD_ID.fullmatch(item["id"])):
            result.append(held_message(found[1]))
            result += [item | {"id": found[2]}] if found[2] else []
        else:
            result.append(item)
    return result


def held_message(pause_id: str) -> Item:
    writer = EventWriter(None)
    writer.piece("message", held_note(pause_id), item_id=HELD + pause_id)
    writer.close_item()
    return writer.output[0]


def response_behind(message_id: str) -> tuple[str, bool] | None:
    """For a message that the host wrote: its response's id, and whether it has the agent's text too."""
    prefix = next((one for one in (_PAUSES_OF, _ALL_OF) if message_id.startswith(one)), None)
    return (message_id.removeprefix(prefix), prefix == _ALL_OF) if prefix else None


def in_response(response: Response, shown: AsText) -> Response:
    """With one message in all, since a bridge to Chat Completions shows only the first."""
    if not (text := _text_for(response, shown)):
        return response
    messages = [item for item in response["output"] if item["type"] == "message"]
    annotations, said = [], ""
    for item in messages:
        for one in item["content"][0]["annotations"]:
            annotations.append(one | {key: one[key] + len(said) for key in one if key.endswith("index")})
        said += text_of(item) and text_of(item) + "\n\n"
    note = "".join(item["id"] for item in messages[:1] if item["id"].startswith(HELD))
    writer = EventWriter(None)
    writer.piece("message", said + text, item_id=note + _ALL_OF + response["id"])
    writer.close_item()
    writer.output[0]["content"][0]["annotations"] = annotations
    others = [
        item for item in response["output"] if item["type"] != "message" and not _becomes_text(item, shown)
    ]
    return _with_output(response, others + writer.output)


async def in_stream(batches: Batches, shown: AsText) -> Batches:
    """The pauses' events are left out, and a last message takes their place."""
    left_out: list[int] = []
    sequence = 0
    async with aclosing(batches):
        async for batch in batches:
            events: list[Event] = []
            for event in batch:
                if event["type"] == "response.output_item.added" and _becomes_text(event["item"], shown):
                    left_out.append(event["output_index"])
                if event["type"] in LAST_EVENTS:
                    events += _ending(event["response"], shown) or [event]
                elif (index := event.get("output_index")) is None:
                    events.append(event)
                elif index not in left_out:
                    events.append(event | {"output_index": index - sum(one < index for one in left_out)})
            batch[:] = (event | {"sequence_number": sequence + at} for at, event in enumerate(events))
            sequence += len(events)
            events.clear()
            yield batch


def _ending(response: Response, shown: AsText) -> list[Event]:
    if not (text := _text_for(response, shown)):
        return []
    events: list[Event] = []
    writer = EventWriter(events.append)
    writer.output = [item for item in response["output"] if not _becomes_text(item, shown)]
    # Some clients join messages with nothing between them.
    gap = "\n\n" if any(item["type"] == "message" for item in writer.output) else ""
    writer.piece("message", gap + text, item_id=_PAUSES_OF + response["id"])
    writer.close_item()
    response = _with_output(response, writer.output)
    writer.announce(response["status"] if response["status"] != "cancelled" else "failed", response)
    return events


def _text_for(response: Response, shown: AsText) -> str:
    links = [item["consent_link"] for item in response["output"] if item["type"] == "oauth_consent_request"]
    if not links and not (pauses := _pauses(response, shown)):
        return ""
    closing = markup.closing(
        "\n\n".join(text_of(item) for item in response["output"] if item["type"] == "message")
    )
    if links:
        texts = [f"{_CONSENT} <{quote(link, safe='%/:?#[]@!$&()*+,;=')}>" for link in links]
    else:
        texts = [render(pauses, shown, follows_closing=bool(closing))]
    return "\n\n".join(filter(None, [closing, *texts]))


def _pauses(response: Response, shown: AsText) -> list[Item]:
    goes_on = response["status"] in ("completed", "incomplete")
    return (
        [*shown.waiting, *filter(is_pause, response["output"])] if goes_on and not shown.only_consent else []
    )


def _with_output(response: Response, output: list[Item]) -> Response:
    """Clients take a response that waits for consent, and is `incomplete`, for a failure."""
    waits = response["status"] == "incomplete" and not (response["incomplete_details"] or {}).get("reason")
    return (
        response | {"output": output} | ({"status": "completed", "incomplete_details": None} if waits else {})
    )


def _becomes_text(item: Item, shown: AsText) -> bool:
    return (is_pause(item) and not shown.only_consent) or item["type"] == "oauth_consent_request"


def _block(pause: Item) -> str:
    arguments = json.loads(pause["arguments"])
    if pause["type"] == "function_call":
        request = arguments["request"]
        return "**Question**\n\n" + markup.fenced(request if isinstance(request, str) else _json(request))
    about = {"tool": pause["name"], "description": pause.get("description"), "arguments": arguments}
    title = "Waiting for a reviewer" if "needs_reviewer" in pause else "Approval needed"
    return f"**{title}**\n\n" + markup.fenced(_json({k: v for k, v in about.items() if v is not None}))


def _json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)
