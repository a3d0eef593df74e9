"""The queue of background turns, which is the turns table. Broker messages only say "look now"."""

import json
from collections.abc import Collection

from agenthost.agents.turn import Identity
from agenthost.protocol.wire import encode
from agenthost.runtime import commit, failures, opaque_ids, pauses, refusals, stored
from agenthost.runtime.admission import Admitted
from agenthost.runtime.rewinding import rewind
from checkpoints_app import store as checkpoints
from sessions_app import seals
from sessions_app.models import EndUser, Turn
from sessions_app.scopes import Owner, across_users, enter
from sessions_app.stores import owners, sessions, turns


def waiting(agents: Collection[str], limit: int) -> list[tuple[Owner, int]]:
    """The oldest queued turns of these agents."""
    with across_users():
        rows = Turn.objects.filter(
            lease_expires_at__isnull=False, status=Turn.Status.QUEUED, session__agent__in=agents
        )
        oldest = rows.order_by("lease_expires_at").select_related("end_user__tenant").only(*owners.FIELDS)
        return [(owners.of_row(row), row.id) for row in oldest[:limit]]


def claim(owner: Owner, turn_id: int) -> Admitted | None:
    """Take a queued turn's lease and load it. None if it is no longer there to take."""
    enter(owner)
    user = owners.lock(owner)
    turn = turns.by_id(owner, turn_id) if user else None
    if user is None or turn is None or turn.status != Turn.Status.QUEUED:
        return None
    try:
        admitted = _load(user, turn)
    except seals.BrokenSeal:
        commit.abort(owner, turn, failures.BROKEN_SEAL)
        refusals.append(refusals.MISMATCH, owner.tenant, owner.id)
        return None
    turn.status, turn.attempts_left = Turn.Status.IN_PROGRESS, turn.attempts_left - 1
    turn.lease, turn.lease_expires_at = turns.new_lease(), turns.lease_deadline()
    turn.save(update_fields=["status", "attempts_left", "lease", "lease_expires_at"])
    return admitted


def _load(user: EndUser, turn: Turn) -> Admitted:
    owner = user.as_owner()
    session = sessions.checked(owner, turn.session)
    handover = json.loads(seals.unseal(sessions.place(owner, session, "handover"), turn.handover))
    items = stored.own_items(owner, turn, stored.Source.CLIENT)
    sorted_out = pauses.sort_out(owner, turn, items, first_attempt=turn.lease is None)
    told = stored.own_items(owner, turn, stored.Source.HOST) + sorted_out.results
    own_checkpoint = checkpoints.newest_of(owner, turn)
    rewound = rewind(owner, turns.by_id(owner, turn.parent_id or 0)) if turn.stale_since else None
    return Admitted(
        identity=Identity(
            tenant=owner.tenant,
            user_id=owner.user_id or None,
            call_id=turn.call_id or None,
            claims=handover["claims"],
            direct=handover.get("direct", False),
        ),
        owner=owner,
        turn=turn,
        echo=stored.decode(turn.request),
        input=items,
        history=turns.history(owner, turn.parent_id) + [encode(item) for item in told],
        state=stored.open_state(owner, session, turn.state),
        checkpoint=checkpoints.load(owner, session, own_checkpoint or turn.checkpoint),
        pauses=sorted_out,
        trace=handover["trace"],
        user_key=opaque_ids.user_key(user, session.agent),
        rewind=rewound and rewound.with_told(told),
        resumed=own_checkpoint is not None,
        frames=commit.stored_frames(owner, turn),
    )
