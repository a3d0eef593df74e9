"""Which turn a request continues, and which of its items are new there."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from agenthost.agents.adapter import Inspection
from agenthost.agents.turn import Identity
from agenthost.protocol import ids, pause_text, transcripts
from agenthost.protocol.errors import ApiError, invalid
from agenthost.protocol.items import Item, is_from_agent, pause_answered_by
from agenthost.protocol.request import ResponseRequest
from agenthost.runtime import (
    access,
    compaction_items,
    direct_callers,
    held_messages,
    input_files,
    inputs,
    pause_errors,
    pauses,
    remembered,
    replays,
    text_pauses,
    unseen_turns,
)
from agenthost.runtime.history import History
from sessions_app.models import Approval, Session, Turn
from sessions_app.scopes import Owner
from sessions_app.stores import sessions, turns

# In place of a preamble's digest, once a client has changed it. It then stays hidden on that branch.
_HIDDEN = ""


@dataclass(kw_only=True)
class Place:
    session: Session
    parent: Turn | None
    history: History
    items: list[Item]
    replies: pauses.Replies
    # The pending pauses that the request replays, and goes on from with a message.
    left: dict[str, Approval]
    # The request's instructions, with its preamble if the history does not hold that.
    instructions: str | None
    # The values of the new turn's digests, as far as the request gives them.
    digests: dict[str, Any]
    # True if the history starts with a preamble that the client has since changed.
    hides_preamble: bool = False
    # The last turn that the client has, if the host has gone on from there to `parent`.
    seen: Turn | None = None
    # The pauses of the host's turns that the client has been shown since.
    shown_late: Collection[str] = ()


def find(
    identity: Identity, owner: Owner, agent: str, inspection: Inspection, request: ResponseRequest
) -> Place:
    """Needs the owner's lock. It creates the session if there is none."""
    items, as_text, together = request.input, request.delivery.pauses_as_text, inspection.answers_together
    earlier = remembered.named_by(request)
    session, named = _named(owner, agent, request)
    items = pause_text.with_held_notes(items)
    if as_text or request.delivery.consent_as_text:
        items = text_pauses.restored(
            owner, agent, items, replays.chat_digest(owner, request.delivery), together=together
        )
    items = inputs.resolve_references(owner, items, "input", as_sent=request.input)
    if "earlier_messages" not in inspection.applies:
        items = held_messages.without_refused(owner, agent, items)
    if as_text:
        before, _ = compaction_items.last_in(owner, agent, items) or (named, 0)
        items = text_pauses.decided(owner, agent, items, before, together=together)
    items, shown_late = held_messages.without_held(owner, agent, items)
    if session is None:
        place = _of_replay(identity, owner, agent, inspection, request, items)
    else:
        compaction_items.refuse(items, "input")
        parent = unseen_turns.follow(owner, named)
        history = History(owner, parent, bodies=earlier.history if earlier else None)
        replies = _replies(owner, agent, request, items, is_replay=False)
        items = direct_callers.checked(
            identity, owner, agent, items, "input", history=history, as_sent=request.input
        )
        preamble = (
            parent.preamble_digest
            if parent
            else replays.preamble_digest(owner, transcripts.preamble_of(items))
        )
        place = Place(
            session=session,
            parent=parent,
            history=history,
            items=items,
            replies=replies,
            left=pauses.left_behind(owner, agent, items),
            instructions=request.echo.get("instructions"),
            digests=_digests(owner, request, parent, sent=preamble, kept=preamble),
            hides_preamble=preamble == _HIDDEN or bool(earlier and earlier.hides_preamble),
            seen=None if parent is named else named,
        )
    place.shown_late = shown_late
    if place.parent and place.parent.expired:
        message = "This response is too old to continue under the tenant's policy. Continue a newer one."
        raise ApiError(400, "checkpoint_expired", message, param="previous_response_id")
    place.items = inputs.new_to(place.history, place.items, as_sent=request.input)
    inputs.check_outputs_have_calls(place.history, place.items)
    input_files.check(identity, owner, place.items, "input", as_sent=request.input, replayed=session is None)
    return place


def _named(owner: Owner, agent: str, request: ResponseRequest) -> tuple[Session | None, Turn | None]:
    if request.conversation:
        found = sessions.conversations(owner, request.conversation, None)
        own = next((session for session in found if session.agent in (agent, "")), None)
        if found and not own:
            access.check_beside(owner, agent, [session.agent for session in found], request)
        session = own or sessions.create(owner, agent, Session.Kind.CONVERSATION, request.conversation)
        if not session.agent:
            sessions.assign(owner, session, agent)
        return session, turns.by_id(owner, session.head_id) if session.head_id else None
    if not (previous := request.previous_response_id):
        return None, None
    if earlier := remembered.named_by(request):
        return remembered.session_of(owner, agent, request, earlier), None
    param = "previous_response_id"
    parent = turns.by_response_id(owner, previous) if ids.RESPONSE_ID.fullmatch(previous) else None
    if parent and parent.session.agent != agent and request.runs:
        access.require(owner, parent.session.agent, request.allowed_agents)
    if parent is None or parent.session.agent != agent:
        raise remembered.not_found()
    if not parent.ended:
        raise ApiError(400, "previous_response_in_progress", "That response has not ended yet.", param=param)
    return parent.session, parent


def _of_replay(
    identity: Identity,
    owner: Owner,
    agent: str,
    inspection: Inspection,
    request: ResponseRequest,
    items: list[Item],
) -> Place:
    """For a request that names no place, and so holds all that its client has of the chat."""
    delivery, is_replay = request.delivery, any(map(is_from_agent, items))
    replies = _replies(owner, agent, request, items, is_replay=is_replay)
    preamble = transcripts.preamble_of(items) if is_replay or not replies.pending else []
    compacted, start = compaction_items.last_in(owner, agent, items) or (None, len(preamble))
    sent = (
        replays.preamble_digest(owner, preamble) or (compacted.preamble_digest if compacted else None) or None
    )
    match = _match(owner, agent, request, items[start:], compacted, replies, sent)
    has_changed = match is not None and (match.turn.preamble_digest or None) != sent
    if match and has_changed and not replies.pending:
        cannot_forget = match.turn.preamble_digest and inspection.keeps_messages
        match = None if cannot_forget or (sent and "instructions" not in inspection.applies) else match
    parent, start = (match.turn, start + match.length) if match else (compacted, start)
    seen, parent = parent, unseen_turns.follow(owner, parent)
    if replies.pending:
        paused = _paused_turn(owner, replies)
        if not parent or parent.id != paused.id:
            seen, parent = paused, unseen_turns.follow(owner, paused)
    seen = None if seen is parent else seen

    history = History(owner, parent)
    items = direct_callers.checked(
        identity, owner, agent, items, "input", history=history, as_sent=request.input, known=start
    )
    left = pauses.left_behind(owner, agent, items)
    if replies.pending:
        items = pauses.new_part_of_replay(items, replies)
    else:
        items = pauses.with_missed_results(
            owner, agent, pauses.without_settled(items, seen or parent), replies
        )

    kept = parent.preamble_digest if parent else None
    if not preamble and not match:  # It sends only an answer or a compaction item, and has taken nothing out.
        sent = kept
    # A first request may be followed by `previous_response_id`, which inherits messages and no instructions.
    as_instructions = request.runs and bool(parent or has_changed or delivery.is_chat or delivery.chat_id)
    instructions = request.echo.get("instructions")
    if preamble and sent != kept:
        if as_instructions and "instructions" in inspection.applies:
            instructions = "\n\n".join(filter(None, [instructions, replays.joined(preamble)]))
        else:
            items, kept = preamble + items, kept if parent else sent

    kept = _HIDDEN if kept and sent != kept else kept

    session = (
        parent.session if parent else sessions.create(owner, agent, Session.Kind.CHAIN, ids.new_partition())
    )
    if request.store and (is_replay or delivery.is_chat or delivery.chat_id):
        sessions.list_as_conversation(owner, session, parent)
    return Place(
        session=session,
        parent=parent,
        history=history,
        items=items,
        replies=replies,
        left=left,
        instructions=instructions,
        digests=_digests(owner, request, parent, sent=sent, kept=kept),
        hides_preamble=kept == _HIDDEN,
        seen=seen,
    )


def _match(
    owner: Owner,
    agent: str,
    request: ResponseRequest,
    items: list[Item],
    compacted: Turn | None,
    replies: pauses.Replies,
    preamble_digest: str | None,
) -> replays.Match | None:
    if not any(map(is_from_agent, items)):
        return None
    start = replays.transcript_before(
        owner, compacted, lambda: History(owner, compacted), items, as_text=request.delivery.pauses_as_text
    )
    clues = replays.Clues(
        agent=agent,
        chat_digest=replays.chat_digest(owner, request.delivery),
        instructions_digest=replays.instructions_digest(
            owner, request.echo.get("instructions"), preamble_digest
        ),
        by_text_alone=request.store,
    )
    # A turn needs new input, and a pending pause's answer is new wherever it stands.
    answers = (at for at, item in enumerate(items) if pause_answered_by(item) in replies.pending)
    up_to = next(answers, len(items) - 1 if request.runs else len(items))
    return replays.find(owner, start, items, clues, up_to=up_to)


def _replies(
    owner: Owner, agent: str, request: ResponseRequest, items: list[Item], *, is_replay: bool
) -> pauses.Replies:
    replies = pauses.find_replies(owner, agent, items, may_regenerate=is_replay)
    if replies.pending and not request.store:
        raise invalid("store", "must be true to answer an approval, since the tool's result has to be kept")
    return replies


def _paused_turn(owner: Owner, replies: pauses.Replies) -> Turn:
    turn = turns.by_id(owner, max(row.open_at_id or 0 for row in replies.pending.values()))
    if turn is None or turn.deleted_at:
        raise pause_errors.not_found()
    sessions.checked(owner, turn.session)
    return turn


def _digests(
    owner: Owner, request: ResponseRequest, parent: Turn | None, *, sent: str | None, kept: str | None
) -> dict[str, Any]:
    """`sent` and `kept` are the digests of the client's preamble and of the history's."""
    return {
        "chat_digest": replays.chat_digest(owner, request.delivery) or (parent and parent.chat_digest),
        "instructions_digest": replays.instructions_digest(
            owner, request.echo.get("instructions"), sent or None
        ),
        "preamble_digest": kept,
    }
