"""From a WebSocket's message to its events, by way of what the connection remembers."""

from contextlib import aclosing
from dataclasses import replace
from typing import Any

from agenthost.agents.turn import Identity
from agenthost.api import answers, delivery
from agenthost.api.middleware import IdentifiedRequest
from agenthost.api.turns import INLINE_BYTES
from agenthost.protocol import ids, websocket
from agenthost.protocol.events import Batches
from agenthost.protocol.fields import Fields
from agenthost.protocol.request import ResponseRequest, parse_request
from agenthost.protocol.response import new_response
from agenthost.protocol.wire import encode, parse_body
from agenthost.runtime import callers, remembered, threads
from agenthost.runtime.connection_memory import ConnectionMemory, WarmUp, drop_deleted
from agenthost.runtime.routing import check_policy, choose_agent
from agenthost.runtime.run import Run
from agenthost.runtime.supervisor import supervisor
from sessions_app import budget, clock, db
from sessions_app.conf import conf
from sessions_app.scopes import enter
from sessions_app.stores import actions, turns


async def batches(
    request: IdentifiedRequest, message: dict[str, Any], size: int, memory: ConnectionMemory
) -> Batches:
    """A continuation that is refused or fails has the connection forget what it named."""
    named = [previous := message.get("previous_response_id")]
    last = ""
    try:
        if warm_up := await _warm_up_named(memory, previous):
            named.append(warm_up.previous_response_id)
        started, answer = await _start(request, message, size, memory, warm_up)
        del request, message, warm_up  # An open stream must not keep them in memory.
        async with aclosing(started):
            async for batch in started:
                last = batch[-1]["type"] if batch else last
                # Unless told 400, Codex repeats a failed turn with its whole chat, which is no like request.
                if answer and len(batch) > 1 and batch[-2]["type"] == "error" and await _has_effects(answer):
                    batch[-2] = batch[-2] | {"status": 400}
                yield batch
    finally:
        for response_id in named if last not in ("response.completed", "response.incomplete") else ():
            memory.forget(response_id)
        if last == "response.completed" and memory.warm_up and memory.warm_up.response_id == previous:
            memory.forget(previous)  # Its input is now the turn's, and has to go if that is deleted.


async def _warm_up_named(memory: ConnectionMemory, response_id: object) -> WarmUp | None:
    if not memory.warm_up or memory.warm_up.response_id != response_id:
        return None
    await drop_deleted([memory])
    if (warm_up := memory.warm_up) and (reservation := budget.current.get()):
        await reservation.reserve(warm_up.size)
    return warm_up


async def _start(
    request: IdentifiedRequest,
    message: dict[str, Any],
    size: int,
    memory: ConnectionMemory,
    warm_up: WarmUp | None,
) -> tuple[Batches, answers.Answer | None]:
    def parse() -> tuple[ResponseRequest, bytes | None]:
        values = websocket.request_values(message)
        if warm_up:
            values = websocket.after_warm_up(parse_body(warm_up.values, conf().max_body_values), values)
        if Fields(message).get("generate", bool, default=True):
            return parse_request(values, delivery.from_headers(request)), None
        left = websocket.left_by_warm_up(values)
        return parse_request(values | left), encode(left)

    is_large = size + (warm_up.size if warm_up else 0) > INLINE_BYTES
    wanted, left = await threads.for_host(parse) if is_large else parse()
    latest = memory.latest
    earlier = latest if latest and latest.response_id == wanted.previous_response_id else None
    if not wanted.agent_names and (before := warm_up or earlier):
        wanted = replace(wanted, agent_names={"model": before.agent})
    wanted = replace(wanted, connection=remembered.Link(earlier, memory.keep))
    if left is None:
        answer = await answers.start(request, wanted)
        return answer.batches(), answer
    return _warm_up(request.agenthost_identity, wanted, left, memory), None


async def _has_effects(answer: answers.Answer) -> bool:
    turn = answer.started.admitted if isinstance(answer.started, Run) else answer.started

    def read() -> bool:
        enter(turn.owner)
        return actions.has_unrepeatable(turn.owner, turn.turn.id)

    try:
        return await db.read(read)
    except db.DatabaseUnavailable:
        return True


async def _warm_up(
    identity: Identity, wanted: ResponseRequest, left: bytes, memory: ConnectionMemory
) -> Batches:
    """No agent runs and no turn is recorded, so it leaves no mark on a chat."""
    supervisor().refuse_if_draining()
    chosen = await choose_agent(identity, wanted)
    await check_policy(identity, chosen, wanted)
    agent = chosen.name
    warm_up = WarmUp(
        response_id=ids.new_response_id(ids.new_partition()),
        agent=agent,
        end_user_id=await db.write(_checked_user, identity, agent, wanted),
        values=left,
        previous_response_id=wanted.previous_response_id,
    )
    memory.keep(warm_up)
    now = int(clock.estimate())
    response = new_response(warm_up.response_id, agent, now, wanted.echo, store=False, background=False)
    yield websocket.warm_up_events(response)


def _checked_user(identity: Identity, agent: str, wanted: ResponseRequest) -> int:
    """The row is made if need be, so that an erasure has a user to find."""
    owner = callers.locked_for(identity, agent).as_owner()
    previous = wanted.previous_response_id
    if previous and not remembered.named_by(wanted):
        is_stored = ids.RESPONSE_ID.fullmatch(previous) and turns.by_response_id(owner, previous)
        if not is_stored:
            raise remembered.not_found()
    return owner.id
