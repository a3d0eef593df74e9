"""Admits a turn, in one transaction: finds its place, claims its approvals and takes its lease."""

import json
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

from agenthost.agents import fields
from agenthost.agents.adapter import Inspection
from agenthost.agents.registry import Agent
from agenthost.agents.turn import Identity
from agenthost.protocol import ids
from agenthost.protocol.errors import ApiError
from agenthost.protocol.events import Event, EventWriter
from agenthost.protocol.items import Item, asked_id
from agenthost.protocol.pause_text import AsText
from agenthost.protocol.request import ResponseRequest
from agenthost.protocol.response import IGNORED
from agenthost.protocol.transcripts import Transcript
from agenthost.protocol.wire import encode
from agenthost.runtime import (
    callers,
    direct_callers,
    file_uses,
    held_messages,
    input_files,
    opaque_ids,
    pause_plans,
    pauses,
    placement,
    remembered,
    replays,
    retries,
    states,
    stored,
    text_pauses,
    unstored,
    versions,
)
from agenthost.runtime.history import History
from agenthost.runtime.rewinding import Rewind, rewind
from checkpoints_app.deltas import Payload
from sessions_app import budget, clock, codec
from sessions_app.conf import conf
from sessions_app.models import EndUser, Session, Turn
from sessions_app.scopes import Owner
from sessions_app.stores import events, turns, usage


@dataclass(kw_only=True)
class Admitted:
    """All that a run needs, so that it holds no connection."""

    identity: Identity
    owner: Owner
    turn: Turn
    echo: dict[str, Any]
    input: list[Item]
    history: History
    # What the host adds to it.
    host_items: list[bytes]
    state: dict[str, Any]
    large_state: Payload | None
    checkpoint: Payload | None
    pauses: pauses.Pauses
    trace: dict[str, str]
    # The size of the history and the input.
    history_bytes: int
    # What is reserved for their files. None if they have none.
    file_bytes: int | None
    user_key: str
    rewind: Rewind | None
    # Of the history and the input. None if the turn is not stored.
    transcript: Transcript | None
    hides_preamble: bool
    keeps_steps: bool
    # Set if the caller is shown pauses as text.
    as_text: AsText | None = None
    # Set if its connection is to remember it.
    remember: remembered.Keeper | None = None
    resumed: bool = False
    # What a background turn's followers have been sent so far.
    events: list[Event] = field(default_factory=list)


def admit(
    identity: Identity, agent: Agent, inspection: Inspection, request: ResponseRequest, trace: dict[str, str]
) -> Admitted:
    user = callers.locked_for(identity, agent.name)
    request = unstored.under_policy(user, request)
    owner = user.as_owner()
    retry_digests = retries.digests(user, owner, agent.name, request)
    if retries.may_apply(user, request):
        retries.check(owner, agent, inspection, request, retry_digests)
    direct_callers.check_options(identity, agent.name, inspection, request.echo)
    fields.check_options(request.echo, inspection.applies)
    if ignored := fields.ignored_hints(request.echo, inspection.applies):
        request = replace(request, echo=request.echo | {IGNORED: ignored})
    place = placement.find(identity, owner, agent.name, inspection, request)
    if input_files.may_name_files(place.history) and file_uses.hide_expired(user, place.session.id):
        place = placement.find(identity, owner, agent.name, inspection, request)
    if place.seen:
        _show_unseen_pauses(user, place, request, inspection)
    if place.instructions != request.echo.get("instructions"):
        request = replace(request, echo=request.echo | {"instructions": place.instructions})
    parent, history = place.parent, place.history
    versions.check(owner, agent, parent, place.items, place.replies.pending.values())
    fields.check_input(place.items, inspection.applies)
    plan = pause_plans.make(user, owner, place, agent, inspection)
    items = plan.items
    turn = child_of(owner, place.session, parent)
    vars(turn).update(retry_digests | (place.digests if request.store else {}))
    if (rewound := rewind(owner, parent)) and rewound.base:
        states.inherit(owner, turn, rewound.base)
    earlier = remembered.named_by(request)
    loaded = remembered.start_from(earlier, turn) if earlier else states.load(owner, turn, turn.checkpoint)
    file_bytes = input_files.reserve(owner, history, plan.host_items + items)
    usage.take_turn(user)
    if request.background and turns.unfinished(owner).count() >= conf().max_user_requests:
        raise budget.OverLimit("AGENTHOST_MAX_USER_REQUESTS", 5)

    _insert(owner, turn, identity, agent, request, trace, place)
    history_bytes = history.size + stored.add_items(owner, turn, stored.Source.HOST, plan.host_items)
    history_bytes += stored.add_items(owner, turn, stored.Source.CLIENT, items)
    if file_bytes is not None:
        file_uses.record(owner, turn, input_files.ids_in(plan.host_items + items))
    if user.held_since and not request.store:
        unstored.keep_for_hold(owner, turn, unstored.Content(request.echo, items))
    if request.background:
        announce_queued(owner, turn, request.echo)
    plan.apply(owner, turn)
    as_text = request.delivery.pauses_as_text
    # The run needs none of these again, and Python left the dictionary twice as large as it need be. For
    # 10,000 streams that is 10 MB.
    needed = {name: value for name, value in vars(turn).items() if not name.endswith("_digest")}
    turn.__dict__ = dict(needed.items(), request=b"", state=b"")
    return Admitted(
        identity=identity,
        owner=owner,
        turn=turn,
        echo=request.echo,
        input=items,
        history=history,
        host_items=[encode(item) for item in plan.host_items],
        **loaded._asdict(),
        pauses=pauses.classify(owner, turn, items, first_attempt=True),
        trace=trace,
        history_bytes=history_bytes,
        file_bytes=file_bytes,
        user_key=opaque_ids.user_key(user, agent.name),
        rewind=rewound and rewound.with_host_items(plan.host_items),
        transcript=replays.transcript_of(
            owner, parent, history, plan.host_items + items, as_text=as_text, seen=place.seen
        )
        if request.store
        else None,
        hides_preamble=place.hides_preamble,
        keeps_steps=request.store and user.tenant.step_days != 0,
        as_text=text_pauses.for_answer(owner, turn, request.input, together=inspection.answers_together)
        if as_text
        else None,
        remember=remembered.keeper(
            request, turn, plan.host_items, items, hides_preamble=place.hides_preamble
        ),
    )


def child_of(owner: Owner, session: Session, parent: Turn | None) -> Turn:
    """An unsaved turn that starts where `parent` ended."""
    partition = session.key if session.kind == Session.Kind.CHAIN or session.replayed else None
    partition = partition or (ids.partition_of(parent.response_id) if parent else ids.new_partition())
    turn = turns.new(owner, session, ids.new_response_id(partition))
    if parent:
        turn.parent_id, turn.open_approvals = parent.id, parent.open_approvals
        turn.history_bytes, turn.preamble_digest = parent.history_bytes, parent.preamble_digest
        turn.agent_version = parent.agent_version
        turn.stale_since = parent.stale_since  # Until it commits a state of its own.
    if not turn.stale_since:
        states.inherit(owner, turn, parent)
    return turn


def asker_of(identity: Identity, as_text: bool, hides_preamble: bool) -> dict[str, Any]:
    """What a worker needs to run a turn in this caller's name."""
    about = {"claims": dict(identity.claims), "direct": identity.direct}
    return about | {"as_text": as_text, "hides_preamble": hides_preamble}


def identity_from(owner: Owner, call_id: str | None, asker: dict[str, Any]) -> Identity:
    return Identity(
        tenant=owner.tenant,
        user_id=owner.user_id or None,
        call_id=call_id,
        claims=asker["claims"],
        direct=asker.get("direct", False),
    )


def ambiguous(found: list[Session], param: str) -> ApiError:
    names = " or ".join(sorted(session.agent for session in found))
    message = f"Several agents have a conversation with this id. Add the parameter '{param}' with {names}."
    return ApiError(400, "ambiguous_conversation", message, param=param)


def conversation_locked() -> ApiError:
    message = "This conversation already has a running turn. Try again when it has ended."
    return ApiError(400, "conversation_locked", message, param="conversation")


def _show_unseen_pauses(
    user: EndUser, place: placement.Place, request: ResponseRequest, inspection: Inspection
) -> None:
    """Answer with what the host's own turn has asked the user, if this request would close that unseen."""
    assert place.seen and place.parent
    owner, parent = user.as_owner(), place.parent
    rows = held_messages.unseen(owner, place.seen, parent, user.tenant.approval_seconds)
    if not rows or rows[-1].public_id in {*place.shown_late, *place.left, *place.replies.pending}:
        return
    if any(item["type"] == "message" for item in place.items):
        as_text = None
        if request.delivery.pauses_as_text:
            as_text = text_pauses.for_answer(
                owner, parent, request.input, together=inspection.answers_together
            )
            new = {row.public_id for row in rows}
            as_text = as_text._replace(waiting=[one for one in as_text.waiting if asked_id(one) not in new])
        raise retries.Repeated(owner, parent, as_text, held_messages.answer(owner, parent, rows))


def _insert(
    owner: Owner,
    turn: Turn,
    identity: Identity,
    agent: Agent,
    request: ResponseRequest,
    trace: dict[str, str],
    place: placement.Place,
) -> None:
    turn.call_id, turn.agent_version = identity.call_id or "", agent.version
    turn.stored, turn.background = request.store, request.background
    turn.moves_head = bool(request.conversation) and request.store
    if request.store:
        stored.set_request(owner, turn, request.echo)
    else:
        turn.state, turn.state_checkpoint, turn.checkpoint = b"", None, None
    if request.background:
        turn.status = Turn.Status.QUEUED
        turn.lease_expires_at = clock.now() + timedelta(seconds=conf().queue_seconds)
        turn.attempts_left = conf().max_attempts if agent.resumable else 1
        handover = asker_of(identity, request.delivery.pauses_as_text, place.hides_preamble)
        handover |= {"trace": trace, "seen": place.seen and place.seen.id}
        turn.handover = codec.stored(owner, turn, "handover", json.dumps(handover).encode())
    else:
        turn.status = Turn.Status.IN_PROGRESS
        turn.lease, turn.lease_expires_at = turns.new_lease(), turns.lease_deadline()
    if not turns.insert(turn):
        raise conversation_locked()


def announce_queued(owner: Owner, turn: Turn, echo: dict[str, Any]) -> None:
    announced: list[Event] = []
    writer = EventWriter(announced.append)
    for step in ("created", "queued"):
        writer.announce(step, {**stored.bare_response(turn, echo), "status": "queued"})
    events.append(owner, turn, announced)
