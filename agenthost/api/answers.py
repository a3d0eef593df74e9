"""Starts a turn, and gives its response or its events as the caller is to see them, for any transport."""

import asyncio
from dataclasses import dataclass

from django.http import HttpRequest

from agenthost.agents.turn import Identity
from agenthost.api import headers
from agenthost.api.middleware import IdentifiedRequest
from agenthost.logs import request_ids
from agenthost.protocol import foreign_items
from agenthost.protocol.errors import ApiError
from agenthost.protocol.events import Batches
from agenthost.protocol.request import ResponseRequest
from agenthost.protocol.response import Response
from agenthost.runtime import stored
from agenthost.runtime.admission import Admitted
from agenthost.runtime.direct_callers import shown, shown_stream
from agenthost.runtime.following import follow
from agenthost.runtime.routing import choose_agent
from agenthost.runtime.run import Run
from agenthost.runtime.supervisor import supervisor


@dataclass(frozen=True, slots=True)
class Answer:
    """Call `batches` if the request asked for a stream, and otherwise `response`."""

    identity: Identity
    agent: str
    started: Run | Admitted

    async def response(self) -> Response:
        started = self.started
        if not isinstance(started, Run):
            return {**stored.bare_response(started.turn, started.echo), "status": "queued"}
        try:
            return shown(self.identity, self.agent, await asyncio.shield(started.result))
        finally:
            started.stop()  # Matters only if the client has left.

    def batches(self) -> Batches:
        started = self.started
        if isinstance(started, Run):
            assert started.live is not None
            batches = started.live.batches(on_close=started.stop)
        else:
            batches = follow(started.owner, started.turn.id, -1)
        return shown_stream(self.identity, self.agent, batches)


async def start(request: IdentifiedRequest, wanted: ResponseRequest) -> Answer:
    identity = request.agenthost_identity
    agent = await choose_agent(identity, wanted)
    try:
        return Answer(
            identity, agent.name, await supervisor().start(identity, agent, wanted, _trace(request))
        )
    except ApiError as error:
        raise foreign_items.as_sent(error, wanted.input) from None


def _trace(request: HttpRequest) -> dict[str, str]:
    """What ties a run to its request, in whichever process it runs."""
    carried = {name: headers.echoable(request, name) for name in ("traceparent", "tracestate")}
    carried["request_id"] = request_ids.get().get("request_id") or ""
    return {name: value for name, value in carried.items() if value}
