"""The queue of background turns, which is the turns table. Broker messages only say "look now"."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from django.db.models import Q, Window
from django.db.models.functions import RowNumber

from agenthost.agents import registry
from agenthost.agents.registry import Agent
from agenthost.protocol.wire import encode
from agenthost.runtime import (
    callers,
    commit,
    failures,
    file_uses,
    input_files,
    opaque_ids,
    pauses,
    refusals,
    replays,
    states,
    stored,
)
from agenthost.runtime.admission import Admitted, identity_from
from agenthost.runtime.history import History
from agenthost.runtime.rewinding import rewind
from checkpoints_app import store as checkpoints
from sessions_app import budget, codec
from sessions_app.conf import conf
from sessions_app.models import EndUser, Turn
from sessions_app.scopes import Owner, across_users, enter
from sessions_app.stores import actions, decisions, events, owners, sessions, turns


def waiting(
    agents: Collection[Agent], limit: int, running: Mapping[int, int], taken: Collection[int]
) -> list[tuple[Owner, int]]:
    """The next queued turns of these versions. Users take turns, and those with fewer `running` go first."""
    served = Q(pk__in=[])
    for agent in agents:
        served |= Q(session__agent=agent.name, agent_version=agent.version)
    share = conf().worker_user_turns
    with across_users():
        queued = Turn.objects.filter(
            served, lease_expires_at__isnull=False, status=Turn.Status.QUEUED
        ).exclude(id__in=taken)
        queued = queued.exclude(end_user_id__in=[user for user, count in running.items() if count >= share])
        ranked = queued.annotate(
            rank=Window(RowNumber(), partition_by="end_user_id", order_by="lease_expires_at")
        )
        # Enough that each user who is running nothing is among them, unless that many such wait.
        first = ranked.filter(rank__lte=min(limit, share)).order_by("rank", "lease_expires_at")
        rows = list(first.values_list("id", "end_user_id", "rank")[: limit + sum(running.values())])
        rounds = {turn_id: running.get(user, 0) + rank for turn_id, user, rank in rows}
        within_share = [turn_id for turn_id in rounds if rounds[turn_id] <= share]
        chosen = sorted(within_share, key=rounds.__getitem__)[:limit]
        found = Turn.objects.select_related("end_user__tenant").only(*owners.FIELDS).in_bulk(chosen)
        return [(owners.of_row(found[turn_id]), turn_id) for turn_id in chosen if turn_id in found]


def claim(owner: Owner, turn_id: int) -> Admitted | None:
    """Take a queued turn's lease and load it. None if it is no longer there to take."""
    enter(owner)
    user = owners.lock(owner)
    turn = turns.by_id(owner, turn_id) if user else None
    if user is None or turn is None or turn.status != Turn.Status.QUEUED:
        return None
    if registry.find(turn.session.agent, turn.agent_version) is None:  # It has just been renamed.
        return None
    if callers.is_shut_out(user, turn.session.agent):
        commit.abort(owner, turn, failures.CANCELLED)
        return None
    try:
        handover = json.loads(codec.decode(owner, turn.place("handover"), turn.handover))
        # The host repeats its own turn of an agent that cannot resume only if that repeats no effect.
        if turn.lease and handover.get("resumable") is False and actions.has_unapproved(owner, turn.id):
            commit.abort(owner, turn, failures.INTERRUPTED)
            return None
        admitted = _load(user, turn, handover)
    except codec.Tampered:
        commit.abort(owner, turn, failures.TAMPERED)
        refusals.append(refusals.MISMATCH, owner.tenant, owner.id)
        return None
    turn.status, turn.attempts_left = Turn.Status.IN_PROGRESS, turn.attempts_left - 1
    turn.lease, turn.lease_expires_at = turns.new_lease(), turns.lease_deadline()
    turn.save(update_fields=["status", "attempts_left", "lease", "lease_expires_at"])
    decisions.note_start(owner, admitted.pauses.used)
    return admitted


def _load(user: EndUser, turn: Turn, handover: dict[str, Any]) -> Admitted:
    owner = user.as_owner()
    session = sessions.checked(owner, turn.session)
    parent = turns.by_id(owner, turn.parent_id) if turn.parent_id else None
    history = History(owner, parent, admitted=True)
    budget.need(codec.plain_size(turn.state))
    sent = turns.counted_bodies(owner, turns.own_items(owner, turn, stored.Source.CLIENT))
    items = stored.decode_items(sent)
    recorded = stored.own_items(owner, turn, stored.Source.HOST)
    own_bytes = sum(map(len, sent)) + sum(len(encode(item)) for item in recorded)
    if count := handover.get("decisions"):  # A reviewer's are the input, as the user's own would be.
        recorded, items = recorded[:-count], recorded[-count:]
    own_checkpoint = checkpoints.newest_of(owner, turn)
    is_untouched = turn.lease is None or (
        handover.get("sees_all", False) and not own_checkpoint and not actions.has_any(owner, turn.id)
    )
    open_pauses = pauses.classify(owner, turn, items, first_attempt=is_untouched)
    host_items = recorded + open_pauses.results
    seen = turns.by_id(owner, handover["seen"]) if handover.get("seen") else None
    rewound = rewind(owner, parent) if turn.stale_since else None
    file_uses.record(owner, turn, input_files.ids_in(host_items))
    return Admitted(
        identity=identity_from(owner, turn.call_id or None, handover),
        owner=owner,
        turn=turn,
        echo=stored.request(owner, turn, counted=True),
        input=items,
        history=history,
        host_items=[encode(item) for item in host_items],
        **states.load(owner, turn, own_checkpoint or turn.checkpoint)._asdict(),
        pauses=open_pauses,
        trace=handover["trace"],
        history_bytes=history.size + own_bytes,
        file_bytes=input_files.reserve(owner, history, host_items + items, admitted=True),
        user_key=opaque_ids.user_key(user, session.agent),
        rewind=rewound and rewound.with_host_items(host_items),
        transcript=replays.transcript_of(
            owner, parent, history, recorded + items, as_text=handover.get("as_text", False), seen=seen
        ),
        hides_preamble=handover.get("hides_preamble", False),
        keeps_steps=turn.stored and user.tenant.step_days != 0,
        resumed=own_checkpoint is not None,
        events=events.read_all(owner, turn.id),
    )
