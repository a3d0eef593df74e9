"""Who may use which agent. One that a caller may not use is refused as one that does not exist."""

import asyncio
import inspect
import logging
from collections.abc import Collection
from dataclasses import dataclass

from agenthost.agents import registry
from agenthost.agents.registry import Agent, Allow
from agenthost.agents.turn import Identity
from agenthost.protocol.request import ResponseRequest
from agenthost.runtime import event_loop, threads
from agenthost.runtime.callers import agent_gone, agent_renamed, key_of
from sessions_app import db
from sessions_app.models import Tenant
from sessions_app.scopes import Owner
from sessions_app.stores import renames

logger = logging.getLogger(__name__)
ALLOW_SECONDS = 5


@dataclass(eq=False)
class Unasked(Exception):
    """Ends a transaction that needs the answer of this agent's `allow`, which must not run inside one."""

    agent: str


async def usable(identity: Identity, agents: Collection[Agent]) -> list[Agent]:
    """Those that both the tenant's policy and their own `allow` let the caller use."""
    tenant = await tenant_of(identity)
    listed = [agent for agent in agents if tenant.allows(agent.name)]
    answers = await asyncio.gather(*(may_use(identity, agent) for agent in listed))
    return [agent for agent, is_allowed in zip(listed, answers, strict=True) if is_allowed]


async def tenant_of(identity: Identity) -> Tenant:
    """One that has stored nothing yet has the default policy."""
    return await db.look_up(Tenant.objects.filter(name=identity.tenant).first) or Tenant()


def require(owner: Owner, agent: str, allowed: Collection[str]) -> None:
    """Refuse a session of an agent that is gone or hidden. `allowed` has what `ask` has returned so far."""
    if agent not in registry.agents or not Tenant.objects.get(id=owner.tenant_id).allows(agent):
        raise agent_gone(agent)
    if agent not in allowed and any(one.allow for one in registry.versions(agent)):
        raise Unasked(agent)


def check_beside(owner: Owner, agent: str, others: list[str], request: ResponseRequest) -> None:
    """Return if `agent` may start an empty conversation, under an id that these agents have."""
    if agent not in request.agent_names.values():
        raise agent_gone(others[0])
    if (successor := renames.successor(Tenant.objects.get(id=owner.tenant_id), agent)) in others:
        raise agent_renamed(agent, successor)
    for other in others:
        require(owner, other, request.allowed_agents)


async def ask(identity: Identity, agent: str) -> frozenset[str]:
    """What to add to `allowed` after Unasked."""
    if not await may_use(identity, registry.agents[agent]):
        raise agent_gone(agent)
    return frozenset([agent])


async def may_use(identity: Identity, agent: Agent) -> bool:
    """Call it outside any transaction."""
    return bool(await answer_of_allow(identity, agent))


async def answer_of_allow(identity: Identity, agent: Agent) -> bool | None:
    """None if it failed or hung. Versions share their sessions, so each one's `allow` has to agree."""
    rules = {id(one.allow): one.allow for one in (agent, *registry.versions(agent.name)) if one.allow}
    for rule in rules.values():
        # A task of its own, since a time-out would wait for a rule that ignores being cancelled.
        asking = asyncio.create_task(_ask(rule, identity, agent.name))
        event_loop.note_task(asking, agent.name)
        try:
            answered, _ = await asyncio.wait([asking], timeout=ALLOW_SECONDS)
        finally:
            asking.cancel()
        if not answered:
            logger.error("The allow of %s gave no answer in %s s, and so refused", agent.name, ALLOW_SECONDS)
        if not answered or asking.cancelled():
            return None
        if not asking.result():
            return asking.result()
    return True


async def _ask(rule: Allow, identity: Identity, agent: str) -> bool | None:
    """One that fails or hangs refuses its caller, and holds up nobody else."""
    its_threads = threads.AllowThreads(key_of(identity), agent)
    threads.current.set(its_threads)
    try:
        await its_threads.take_sync_calls()
        is_async = inspect.iscoroutinefunction(rule)
        answer = rule(identity) if is_async else await asyncio.wrap_future(its_threads.submit(rule, identity))
        return bool(await answer if inspect.isawaitable(answer) else answer)
    except (Exception, SystemExit, KeyboardInterrupt) as error:
        logger.error("The allow of %s failed, and so refused", agent, exc_info=error)
        return None
    finally:
        its_threads.end()
