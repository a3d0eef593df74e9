"""The routes that run or stream a turn. They are async and no DRF views, which would each hold a thread."""

from collections.abc import Callable
from typing import Any, TypeVar

from django.http import HttpRequest
from django.http.response import HttpResponseBase

from agenthost.api import answers, bodies, delivery, errors
from agenthost.api.middleware import IdentifiedRequest
from agenthost.api.queries import StreamQuery
from agenthost.api.rendering import EventStream, json_response
from agenthost.protocol.errors import ApiError
from agenthost.protocol.request import parse_request
from agenthost.protocol.wire import parse_body
from agenthost.resources import responses
from agenthost.runtime import threads
from agenthost.runtime.direct_callers import shown_stream
from agenthost.runtime.following import follow
from sessions_app import db
from sessions_app.conf import conf

Parsed = TypeVar("Parsed")
INLINE_BYTES = 32 * 2**10


async def create(request: IdentifiedRequest) -> HttpResponseBase:
    if request.method != "POST":
        return await errors.only_post(request)
    wanted = await parsed(request, lambda values: parse_request(values, delivery.from_headers(request)))
    answer = await answers.start(request, wanted)
    return EventStream(answer.batches()) if wanted.stream else json_response(await answer.response())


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


async def parsed(request: HttpRequest, parse: Callable[[dict[str, Any]], Parsed]) -> Parsed:
    """A large body is parsed on a thread, so that other users' streams go on."""
    read = getattr(request, "read_body", None)
    body = await read() if read else bodies.buffered(request)

    def work() -> Parsed:
        return parse(parse_body(body, conf().max_body_values))

    return await threads.for_host(work) if len(body) > INLINE_BYTES else work()
