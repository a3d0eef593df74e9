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
from agenthost.protocol.errors import ApiError, invalid
from agenthost.protocol.events import Event, EventWriter
from agenthost.protocol.items import Item
from agenthost.protocol.request import ResponseRequest
from agenthost.protocol.response import IGNORED
from agenthost.protocol.wire import encode
from agenthost.runtime import callers, direct_callers, inputs, opaque_ids, pauses, states, stored, unstored
from agenthost.runtime.history import History
from agenthost.runtime.rewinding import Rewind, rewind
from checkpoints_app.deltas import Payload
from sessions_app import budget, clock, codec
from sessions_app.conf import conf
from sessions_app.models import Session, Turn
from sessions_app.scopes import Owner
from sessions_app.stores import approvals, events, sessions, turns, usage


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
    user_key: str
    rewind: Rewind | None
    resumed: bool = False
    # What a background turn's followers have been sent so far.
    events: list[Event] = field(default_factory=list)


def admit(
    identity: Identity, agent: Agent, inspection: Inspection, request: ResponseRequest, trace: dict[str, str]
) -> Admitted:
    user = callers.locked(identity)
    request = unstored.under_policy(user, request)
    owner = user.as_owner()
    if agent.name in user.tenant.suspended_agents:
        raise ApiError(403, "agent_suspended", "This agent is suspended.", param="model")
    direct_callers.check_options(identity, agent.name, inspection, request.echo)
    fields.check_options(request.echo, inspection.applies)
    if ignored := fields.ignored_hints(request.echo, inspection.applies):
        request = replace(request, echo=request.echo | {IGNORED: ignored})
    items = inputs.resolve_references(owner, request.input, "input")
    session, parent = _named_place(owner, agent.name, request)
    history = History(owner, parent)
    replies = pauses.find_replies(owner, agent.name, items)
    if replies.pending and not request.store:
        raise invalid("store", "must be true to answer an approval, since the tool's result has to be kept")
    items = direct_callers.checked(
        identity, owner, agent.name, items, "input", history=history, as_sent=request.input
    )
    left = pauses.left_behind(owner, agent.name, items)
    if session is None and replies.pending:
        session, parent = _place_of_pause(owner, replies)
        history = History(owner, parent)
        items = pauses.new_part_of_replay(items, replies)
    elif session is None:
        session = sessions.create(owner, agent.name, Session.Kind.CHAIN, ids.new_partition())
        items = pauses.with_missed_results(owner, items, replies)
    if parent and parent.expired:
        message = "This response is too old to continue under the tenant's policy. Continue a newer one."
        raise ApiError(400, "checkpoint_expired", message, param="previous_response_id")

    items = inputs.new_to(history, items, as_sent=request.input)
    inputs.check_outputs_have_calls(history, items)
    fields.check_input(items, inspection.applies)
    plan = pauses.plan(owner, parent, items, replies, inspection)
    if left := {public_id: row for public_id, row in left.items() if public_id not in plan.claims}:
        items = pauses.with_denials(items, left)
        for row in left.values():
            plan.give_up(row)
    turn = child_of(owner, session, parent)
    if (rewound := rewind(owner, parent)) and rewound.base:
        states.inherit(owner, turn, rewound.base)
    loaded = states.load(owner, turn, turn.checkpoint)
    usage.take_turn(user)
    if request.background and turns.unfinished(owner).count() >= conf().max_user_requests:
        raise budget.OverLimit("AGENTHOST_MAX_USER_REQUESTS", 5)

    _insert(owner, turn, identity, agent, request, trace)
    history_bytes = history.size + stored.add_items(owner, turn, stored.Source.HOST, plan.host_items)
    history_bytes += stored.add_items(owner, turn, stored.Source.CLIENT, items)
    if request.background:
        _announce_queued(owner, turn, request.echo)
    if not approvals.claim(owner, turn, plan.claims):
        raise pauses.already_used()
    # The run needs neither value again, and Python left the dictionary twice as large as it need be. For
    # 10,000 streams that is 10 MB.
    turn.__dict__ = dict(turn.__dict__.items(), request=b"", state=b"")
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
        user_key=opaque_ids.user_key(user, agent.name),
        rewind=rewound and rewound.with_host_items(plan.host_items),
    )


def child_of(owner: Owner, session: Session, parent: Turn | None) -> Turn:
    """An unsaved turn that starts where `parent` ended."""
    partition = session.key if session.kind == Session.Kind.CHAIN else None
    partition = partition or (ids.partition_of(parent.response_id) if parent else ids.new_partition())
    turn = turns.new(owner, session, ids.new_response_id(partition))
    if parent:
        turn.parent_id, turn.open_approvals = parent.id, parent.open_approvals
        turn.history_bytes = parent.history_bytes
        turn.stale_since = parent.stale_since  # Until it commits a state of its own.
    if not turn.stale_since:
        states.inherit(owner, turn, parent)
    return turn


def agent_gone(agent: str) -> ApiError:
    message = f"This session belongs to the agent {agent!r}, which is not served here."
    return ApiError(404, "model_not_found", message, param="model")


def ambiguous(found: list[Session], param: str) -> ApiError:
    names = " or ".join(sorted(session.agent for session in found))
    message = f"Several agents have a conversation with this id. Add the parameter '{param}' with {names}."
    return ApiError(400, "ambiguous_conversation", message, param=param)


def conversation_locked() -> ApiError:
    message = "This conversation already has a running turn. Try again when it has ended."
    return ApiError(400, "conversation_locked", message, param="conversation")


def _named_place(owner: Owner, agent: str, request: ResponseRequest) -> tuple[Session | None, Turn | None]:
    if request.conversation:
        found = sessions.conversations(owner, request.conversation, None)
        own = next((session for session in found if session.agent in (agent, "")), None)
        if found and not own and agent not in request.agent_names.values():
            raise agent_gone(found[0].agent)
        session = own or sessions.create(owner, agent, Session.Kind.CONVERSATION, request.conversation)
        if not session.agent:
            sessions.assign(owner, session, agent)
        return session, turns.by_id(owner, session.head_id) if session.head_id else None
    if not (previous := request.previous_response_id):
        return None, None
    param = "previous_response_id"
    parent = turns.by_response_id(owner, previous) if ids.RESPONSE_ID.fullmatch(previous) else None
    if parent is None or parent.session.agent != agent:
        raise ApiError(400, "previous_response_not_found", "No such previous response.", param=param)
    if not parent.ended:
        raise ApiError(400, "previous_response_in_progress", "That response has not ended yet.", param=param)
    return parent.session, parent


def _place_of_pause(owner: Owner, replies: pauses.Replies) -> tuple[Session, Turn]:
    parent = turns.by_id(owner, max(row.open_at_id or 0 for row in replies.pending.values()))
    if parent is None or parent.deleted_at:
        raise pauses.not_found()
    return sessions.checked(owner, parent.session), parent


def _insert(
    owner: Owner,
    turn: Turn,
    identity: Identity,
    agent: Agent,
    request: ResponseRequest,
    trace: dict[str, str],
) -> None:
    turn.call_id = identity.call_id or ""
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
        handover = json.dumps(
            {"claims": dict(identity.claims), "direct": identity.direct, "trace": trace}
        ).encode()
        turn.handover = codec.stored(owner, turn, "handover", handover)
    else:
        turn.status = Turn.Status.IN_PROGRESS
        turn.lease, turn.lease_expires_at = turns.new_lease(), turns.lease_deadline()
    if not turns.insert(turn):
        raise conversation_locked()


def _announce_queued(owner: Owner, turn: Turn, echo: dict[str, Any]) -> None:
    announced: list[Event] = []
    writer = EventWriter(announced.append)
    for step in ("created", "queued"):
        writer.announce(step, {**stored.bare_response(turn, echo), "status": "queued"})
    events.append(owner, turn, announced)
