"""Queues the turn that acts on a reviewer's decision.

The decision's own transaction only marks it as due. Taking the mark and queueing the turn are one
transaction too, so each decision gets one turn, whatever crashes and however many workers look.
"""

import asyncio
import json
from collections.abc import Callable, Collection, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from django.db.models import Q

from agenthost.agents import registry
from agenthost.agents.adapter import Inspection
from agenthost.agents.registry import Agent
from agenthost.agents.turn import Identity
from agenthost.runtime import access, admission, callers, pause_plans, pauses, stored
from agenthost.runtime.admission import Admitted
from agenthost.runtime.gate import Gate
from agenthost.runtime.lease_keeper import surviving_errors, tick
from sessions_app import budget, clock, codec, db
from sessions_app.conf import conf
from sessions_app.models import Approval, Session, Turn
from sessions_app.scopes import Owner, across_users, enter
from sessions_app.stores import approvals, decisions, owners, sessions, turns

BATCH = 50
# No client is there to run a function, and a forced tool would be asked for again.
_NOT_REPEATED = ("tools", "tool_choice", "conversation", "previous_response_id")


class Due(NamedTuple):
    owner: Owner
    public_id: str
    agent: str
    version: str


async def keep_starting(gate: Gate, on_queued: Callable[[], None]) -> None:
    """A worker's loop. Each user has a task, so a locked user or a slow `allow` holds up no other."""
    starting: dict[int, asyncio.Task[None]] = {}
    try:
        while True:
            await asyncio.sleep(tick())
            with surviving_errors():
                await gate.require()
                starting = {user: task for user, task in starting.items() if not task.done()}
                served = [(agent, await agent.opened(patience=0.05)) for agent in registry.every()]
                ready = [(agent, inspection) for agent, inspection in served if not inspection.problems]
                due = await db.read(_due, ready, set(starting)) if ready else []
                for user in {found.owner.id for found in due}:
                    theirs = [found for found in due if found.owner.id == user]
                    starting[user] = asyncio.create_task(_start_each(theirs, on_queued))
    finally:
        for task in starting.values():
            task.cancel()


def hand_back(admitted: Admitted) -> None:
    """The decisions of a claimed turn whose agent will not be started. They are checked again."""
    enter(admitted.owner)
    if owners.lock(admitted.owner):
        decisions.give_back(admitted.owner, admitted.turn, [one.id for one in admitted.pauses.decisions])


def _due(served: Sequence[tuple[Agent, Inspection]], busy_users: Collection[int]) -> list[Due]:
    """The decisions that these agents can act on. One of a changed workflow waits for the old one."""
    fitting = [
        Q(session__agent=agent.name, turn__agent_version=agent.version, fingerprint=inspection.fingerprint)
        for agent, inspection in served
    ]
    with across_users():
        rows = Approval.objects.filter(Q(*fitting, _connector=Q.OR), unused=True, due_at__isnull=False)
        rows = rows.exclude(end_user_id__in=busy_users).select_related("end_user__tenant", "session", "turn")
        rows = rows.only("public_id", "session__agent", "turn__agent_version", *owners.FIELDS)
        return [
            Due(owners.of_row(row), row.public_id, row.session.agent, row.turn.agent_version)
            for row in rows.order_by("due_at")[:BATCH]
        ]


async def _start_each(due: list[Due], on_queued: Callable[[], None]) -> None:
    """One user's."""
    budget.current.set(budget.Reservation(callers.key_of(due[0].owner)))
    for found in due:
        with surviving_errors():
            try:
                if await _start(found):
                    on_queued()
            except codec.Tampered:
                await db.write(_give_up, found, "altered")


async def _start(found: Due) -> bool:
    """True if a turn was queued."""
    agent = registry.find(found.agent, found.version)
    assert agent is not None
    identity = await db.read(_asker, found)
    is_allowed = await access.answer_of_allow(identity, agent) if identity else False
    if is_allowed is None:  # An outage of whatever `allow` asks must not cost a reviewer's yes.
        await asyncio.sleep(4 * tick())
        return False
    return await db.write(_queue, found, agent, await agent.inspection(), is_allowed)


def _unused(found: Due) -> Approval | None:
    row = approvals.by_ids(found.owner, [found.public_id]).get(found.public_id)
    return row if row and row.unused else None


def _asker(found: Due) -> Identity | None:
    """None for an approval of 1.0.0, which kept no claims."""
    enter(found.owner)
    asker = approvals.opened(found.owner, row, "asker") if (row := _unused(found)) else None
    return asker and admission.identity_from(found.owner, None, asker)


def _give_up(found: Due, cause: str) -> None:
    enter(found.owner)
    if owners.lock(found.owner) and (row := _unused(found)):
        decisions.drop(found.owner, [row], cause)


def _queue(found: Due, agent: Agent, inspection: Inspection, is_allowed: bool) -> bool:
    enter(owner := found.owner)
    if (user := owners.lock(owner)) is None or (row := _unused(found)) is None:
        return False
    if row.session.agent != agent.name:  # It has just been renamed.
        return False
    if not is_allowed or callers.is_shut_out(user, agent.name):
        decisions.drop(owner, [row], "not_allowed")
        return False
    session, this = sessions.checked(owner, row.session), Approval.objects.of(owner).filter(id=row.id)
    if turns.unfinished(owner).filter(session_id=session.id).exists():
        this.update(due_at=clock.now())  # So that it holds up no other.
        return False
    parent = _paused_at(owner, row)
    open_here = approvals.by_ids(owner, parent.open_approvals or ()).values()
    if inspection.answers_together and not all(one.decided_at for one in open_here):
        this.update(due_at=None)
        return False

    taken = [one for one in open_here if one.unused]
    told = [
        item
        for one in open_here
        if one.decided_at and not one.unused
        for item in pause_plans.told_of(owner, one)
    ]
    turn = admission.child_of(owner, session, parent)
    turn.moves_head = _is_named(session) and session.head_id == parent.id
    _insert(owner, turn, parent, row, agent, inspection, len(taken))
    stored.add_items(owner, turn, stored.Source.HOST, [*told, *map(pauses.decision_of, taken)])
    decisions.take(owner, turn, taken, by_host=True)
    return True


def _is_named(session: Session) -> bool:
    return session.kind == Session.Kind.CONVERSATION and not session.replayed


def _paused_at(owner: Owner, row: Approval) -> Turn:
    """Items that were posted to a conversation since the pause stay in it."""
    head = turns.by_id(owner, row.session.head_id or 0) if _is_named(row.session) else None
    is_open_there = head and row.public_id in (head.open_approvals or ())
    turn = head if is_open_there else turns.by_id(owner, row.open_at_id or 0)
    assert turn is not None
    return turn


def _insert(
    owner: Owner, turn: Turn, parent: Turn, row: Approval, agent: Agent, inspection: Inspection, count: int
) -> None:
    asking = turns.by_id(owner, row.turn_id)
    assert asking is not None
    echo: dict[str, Any] = {k: v for k, v in stored.request(owner, asking).items() if k not in _NOT_REPEATED}
    if turn.moves_head:
        echo["conversation"] = {"id": turn.session.key}
    elif parent.ran:
        echo["previous_response_id"] = parent.response_id
    stored.set_request(owner, turn, echo)
    turn.agent_version, turn.background, turn.status = agent.version, True, Turn.Status.QUEUED
    turn.chat_digest, turn.instructions_digest = parent.chat_digest, parent.instructions_digest
    turn.lease_expires_at = clock.now() + timedelta(seconds=conf().queue_seconds)
    # No client would retry it. Where the action record shows all that an attempt did, another is safe.
    sees_all = not inspection.unseen_effects
    turn.attempts_left = conf().max_attempts if agent.resumable or sees_all else 1
    handover = approvals.opened(owner, row, "asker") | {"trace": {}, "decisions": count}
    handover |= {"sees_all": sees_all, "resumable": agent.resumable}
    turn.handover = codec.stored(owner, turn, "handover", json.dumps(handover).encode())
    turn.save()
    admission.announce_queued(owner, turn, echo)
