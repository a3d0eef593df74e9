"""Runs an author's `allow`, so that one that fails or hangs refuses its caller and holds up nobody else."""

import asyncio
import inspect
import logging

from agenthost.agents import registry
from agenthost.agents.registry import Agent, Allow
from agenthost.agents.turn import Identity
from agenthost.runtime import event_loop, threads
from agenthost.runtime.callers import key_of

logger = logging.getLogger(__name__)
ALLOW_SECONDS = 5


async def may_use(identity: Identity, agent: Agent) -> bool:
    """Versions share their sessions, so each one's `allow` has to agree. Call it outside any transaction."""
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
        if not answered or asking.cancelled() or not asking.result():
            return False
    return True


async def _ask(rule: Allow, identity: Identity, agent: str) -> bool:
    its_threads = threads.AllowThreads(key_of(identity), agent)
    threads.current.set(its_threads)
    try:
        await its_threads.take_sync_calls()
        is_async = inspect.iscoroutinefunction(rule)
        answer = rule(identity) if is_async else await asyncio.wrap_future(its_threads.submit(rule, identity))
        return bool(await answer if inspect.isawaitable(answer) else answer)
    except (Exception, SystemExit, KeyboardInterrupt) as error:
        logger.error("The allow of %s failed, and so refused", agent, exc_info=error)
        return False
    finally:
        its_threads.end()
