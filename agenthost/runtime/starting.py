"""From a request to the turn that answers it, which for a retry is an earlier one."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial

from agenthost.agents import registry
from agenthost.agents.registry import Agent
from agenthost.agents.turn import Identity
from agenthost.protocol.errors import ApiError
from agenthost.protocol.request import ResponseRequest
from agenthost.runtime import access, following, retries, routing, versions
from agenthost.runtime.admission import Admitted
from agenthost.runtime.retries import Repeated
from agenthost.runtime.run import Run
from agenthost.runtime.supervisor import supervisor
from sessions_app import budget, db

# What a version can refuse before admission has found which version the request is for.
_OF_ONE_VERSION = ("agent_not_ready", "unsupported_parameter")


async def start(
    identity: Identity, agent: Agent, request: ResponseRequest, trace: dict[str, str]
) -> Run | Admitted | Repeated:
    """A turn that is running, one that is queued, or an earlier one's response."""
    refused: dict[Agent, ApiError] = {}
    while True:
        try:
            return await _start(identity, agent, request, trace)
        except access.Unasked as unasked:
            allowed = request.allowed_agents | await access.ask(identity, unasked.agent)
            request = replace(request, allowed_agents=allowed)
        except versions.OtherVersion as other:
            if (agent := other.agent) in refused:
                raise refused[agent] from None
        except ApiError as error:
            with suppress(db.DatabaseUnavailable):
                await routing.check_policy(identity, agent, request)
            if error.code not in _OF_ONE_VERSION or len(served := registry.versions(agent.name)) < 2:
                raise
            refused[agent] = error
            if not (untried := [one for one in served if one not in refused]):
                raise refused[served[-1]] from None
            agent = untried[-1]


async def _start(
    identity: Identity, agent: Agent, request: ResponseRequest, trace: dict[str, str]
) -> Run | Admitted | Repeated:
    while True:
        try:
            return await supervisor().start(identity, agent, request, trace)
        except Repeated as repeated:
            earlier = repeated.with_traceback(None)
        except ApiError as error:
            if error.code != "conversation_locked" or not await db.write(
                retries.cancel_abandoned, identity, agent.name, request.conversation or ""
            ):
                raise
            continue
        except budget.OverLimit:
            await _note_refusal(identity, agent, request)
            raise
        if earlier.response or await _wait_for(earlier):
            return earlier
        request = replace(request, waited_for=earlier.turn.id)


async def _wait_for(earlier: Repeated) -> bool:
    """Wait until the turn has ended. True if this process has its response, which may not be stored."""
    run = supervisor().run_with(earlier.turn.lease)
    while await db.write(partial(retries.keep_running, earlier.owner, earlier.turn.id, is_waiting=True)):
        if run and not run.result.done():
            await asyncio.wait([run.result], timeout=retries.RENEW_SECONDS)
        elif supervisor().draining:
            break
        else:
            with suppress(TimeoutError):
                await asyncio.wait_for(following.ended(earlier.turn.id), retries.RENEW_SECONDS)
    if run and not supervisor().draining:
        await asyncio.wait([run.result], timeout=retries.RENEW_SECONDS)
    if run and run.result.done() and run.result.result()["status"] in ("completed", "incomplete"):
        earlier.response, earlier.as_text = run.result.result(), run.admitted.as_text
    return earlier.response is not None


async def _note_refusal(identity: Identity, agent: Agent, request: ResponseRequest) -> None:
    if not (request.delivery.is_retry or request.delivery.idempotency_key):
        with suppress(db.DatabaseUnavailable, ApiError):
            await db.write(retries.forget, identity, agent.name, request)
