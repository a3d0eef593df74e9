"""The routes that run or stream a turn. They are async and no DRF views, which would each hold a thread."""

import asyncio

from django.http import HttpRequest
from django.http.response import HttpResponseBase
from rest_framework.exceptions import MethodNotAllowed

from agenthost.api import bodies, errors, headers
from agenthost.api.middleware import IdentifiedRequest
from agenthost.api.queries import StreamQuery
from agenthost.api.rendering import EventStream, json_response
from agenthost.logs import request_ids
from agenthost.protocol.errors import ApiError
from agenthost.protocol.request import ResponseRequest, parse_request
from agenthost.protocol.wire import parse_body
from agenthost.resources import responses
from agenthost.runtime import stored, threads
from agenthost.runtime.direct_callers import shown, shown_stream
from agenthost.runtime.following import follow
from agenthost.runtime.routing import choose_agent
from agenthost.runtime.run import Run
from agenthost.runtime.supervisor import supervisor
from sessions_app import db
from sessions_app.conf import conf

INLINE_BYTES = 32 * 2**10


async def create(request: IdentifiedRequest) -> HttpResponseBase:
    if request.method != "POST":
        refusal = await errors.refusal(request, MethodNotAllowed(request.method or ""))
        refusal["allow"] = "POST, OPTIONS"
        return refusal
    identity, wanted = request.agenthost_identity, await _parsed(request)
    agent = await choose_agent(identity, wanted)
    started = await supervisor().start(identity, agent, wanted, _trace(request))
    if not isinstance(started, Run):
        if wanted.stream:
            return EventStream(shown_stream(identity, agent.name, follow(started.owner, started.turn.id, -1)))
        return json_response({**stored.bare_response(started.turn, started.echo), "status": "queued"})
    if started.live:
        return EventStream(shown_stream(identity, agent.name, started.live.batches(on_close=started.stop)))
    try:
        return json_response(shown(identity, agent.name, await asyncio.shield(started.result)))
    finally:
        started.stop()  # Matters only if the client has left.


def asks_for_stream(request: HttpRequest) -> bool:
    """`stream` shares its URL with the plain retrieval of a response."""
    match = request.resolver_match
    is_retrieval = request.method == "GET" and match and match.url_name == "agenthost-response-detail"
    return bool(is_retrieval and "stream" in request.GET and StreamQuery.of(request)["stream"])


async def stream(request: IdentifiedRequest, response_id: str) -> HttpResponseBase:
    """A background response's events, from any point."""
    after = StreamQuery.of(request)["starting_after"]
    owner, turn = await db.read(responses.find_stream, request.agenthost_identity, response_id)
    return EventStream(
        shown_stream(request.agenthost_identity, turn.session.agent, follow(owner, turn.id, after))
    )


async def not_supported(request: HttpRequest) -> HttpResponseBase:
    raise ApiError(404, "unknown_route", "This route is not served, since only the agent knows its model.")


async def _parsed(request: HttpRequest) -> ResponseRequest:
    """A large body is parsed on a thread, so that other users' streams go on."""
    read = getattr(request, "read_body", None)
    body = await read() if read else bodies.buffered(request)

    def parse() -> ResponseRequest:
        return parse_request(parse_body(body, conf().max_body_values))

    return await threads.for_host(parse) if len(body) > INLINE_BYTES else parse()


def _trace(request: HttpRequest) -> dict[str, str]:
    """What ties a run to its request, in whichever process it runs."""
    carried = {name: headers.echoable(request, name) for name in ("traceparent", "tracestate")}
    carried["request_id"] = request_ids.get().get("request_id") or ""
    return {name: value for name, value in carried.items() if value}
