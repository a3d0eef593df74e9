"""The routes under /responses, and /models."""

import asyncio

from django.http import HttpRequest
from django.http.response import HttpResponseBase

from agenthost.agents import registry
from agenthost.agents.turn import Identity
from agenthost.api import headers
from agenthost.api.base import AsyncView, page_of, parsed_body, query_choice, query_integer
from agenthost.api.rendering import event_stream, json_response
from agenthost.logs import request_ids
from agenthost.protocol.errors import ApiError
from agenthost.protocol.request import parse_request
from agenthost.resources import responses
from agenthost.resources.purging import purge
from agenthost.runtime import stored
from agenthost.runtime.direct_callers import shown, shown_stream
from agenthost.runtime.following import follow
from agenthost.runtime.routing import choose_agent, unknown_agent
from agenthost.runtime.run import Run
from agenthost.runtime.supervisor import supervisor
from sessions_app import db


class Responses(AsyncView):
    async def post(self, request: HttpRequest, identity: Identity) -> HttpResponseBase:
        """Run a turn."""
        wanted = await parsed_body(request, lambda body: parse_request(body.values))
        agent = await choose_agent(identity, wanted)
        started = await supervisor().start(identity, agent, wanted, _trace(request))
        if not isinstance(started, Run):
            if wanted.stream:
                return event_stream(
                    shown_stream(identity, agent.name, follow(started.owner, started.turn.id, -1))
                )
            return json_response({**stored.bare_response(started.turn, wanted.echo), "status": "queued"})
        if started.live:
            return event_stream(
                shown_stream(identity, agent.name, started.live.chunks(on_close=started.stop))
            )
        try:
            return json_response(shown(identity, agent.name, await asyncio.shield(started.result)))
        finally:
            started.stop()  # Matters only if the client has left.


class ResponseDetail(AsyncView):
    async def get(self, request: HttpRequest, identity: Identity, response_id: str) -> HttpResponseBase:
        """Retrieve a response, or stream a background one from any point."""
        if query_choice(request, "stream", "false", "true") == "false":
            return json_response(await db.read(responses.retrieve, identity, response_id))
        after = query_integer(request, "starting_after", -1, -1, 2**31 - 1)
        owner, turn = await db.read(responses.find_stream, identity, response_id)
        return event_stream(shown_stream(identity, turn.session.agent, follow(owner, turn.id, after)))

    async def delete(self, request: HttpRequest, identity: Identity, response_id: str) -> HttpResponseBase:
        """Delete a response. Deleting the last one of a chain deletes its session."""
        emptied = await db.write(responses.delete, identity, response_id)
        await supervisor().gate.catch_up()
        if emptied:
            await purge(*emptied)
        return json_response({"id": response_id, "object": "response", "deleted": True})


class ResponseCancel(AsyncView):
    async def post(self, request: HttpRequest, identity: Identity, response_id: str) -> HttpResponseBase:
        """Cancel a background response."""
        return json_response(await db.write(responses.cancel, identity, response_id))


class ResponseInputItems(AsyncView):
    async def get(self, request: HttpRequest, identity: Identity, response_id: str) -> HttpResponseBase:
        """List a response's inherited history and its own input."""
        return json_response(await db.read(responses.input_items, identity, response_id, page_of(request)))


class Models(AsyncView):
    async def get(self, request: HttpRequest, identity: Identity) -> HttpResponseBase:
        """List the agents."""
        return json_response({"object": "list", "data": [_model(name) for name in registry.agents]})


class ModelDetail(AsyncView):
    async def get(self, request: HttpRequest, identity: Identity, model: str) -> HttpResponseBase:
        """Retrieve one agent."""
        if model not in registry.agents:
            raise unknown_agent("model")
        return json_response(_model(model))


async def not_supported(request: HttpRequest) -> HttpResponseBase:
    raise ApiError(404, "unknown_route", "This route is not served, since only the agent knows its model.")


def _model(name: str) -> dict[str, object]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "agenthost"}


def _trace(request: HttpRequest) -> dict[str, str]:
    """What ties a run to its request, in whichever process it runs."""
    carried = {name: headers.echoable(request, name) for name in ("traceparent", "tracestate")}
    carried["request_id"] = request_ids.get().get("request_id") or ""
    return {name: value for name, value in carried.items() if value}
