"""The routes under /responses, and /models."""

import asyncio

from django.http import HttpRequest
from django.http.response import HttpResponseBase

from agenthost.agents import registry
from agenthost.agents.turn import Identity
from agenthost.api import headers
from agenthost.api.base import AsyncView, body_of, page_of, query_choice, query_integer
from agenthost.api.rendering import event_stream, json_response
from agenthost.logs import request_ids
from agenthost.protocol.errors import ApiError
from agenthost.protocol.request import ResponseRequest, parse_request
from agenthost.runtime import responses, stored
from agenthost.runtime.following import follow
from agenthost.runtime.purging import purge
from agenthost.runtime.run import Run
from agenthost.runtime.supervisor import supervisor
from sessions_app import db


class Responses(AsyncView):
    async def post(self, request: HttpRequest, identity: Identity) -> HttpResponseBase:
        """Run a turn."""
        wanted = parse_request(body_of(request).values)
        started = await supervisor().start(identity, choose_agent(wanted), wanted, _trace(request))
        if not isinstance(started, Run):
            if wanted.stream:
                return event_stream(follow(started.owner, started.turn.id, -1))
            return json_response({**stored.bare_response(started.turn, wanted.echo), "status": "queued"})
        if started.live:
            return event_stream(started.live.chunks(on_close=started.stop))
        try:
            return json_response(await asyncio.shield(started.result))
        finally:
            started.stop()  # Matters only if the client has left.


class ResponseDetail(AsyncView):
    async def get(self, request: HttpRequest, identity: Identity, response_id: str) -> HttpResponseBase:
        """Retrieve a response, or stream a background one from any point."""
        if query_choice(request, "stream", "false", "true") == "false":
            return json_response(await db.read(responses.retrieve, identity, response_id))
        after = query_integer(request, "starting_after", -1, -1, 2**31 - 1)
        return event_stream(follow(*await db.read(responses.find_stream, identity, response_id), after))

    async def delete(self, request: HttpRequest, identity: Identity, response_id: str) -> HttpResponseBase:
        """Delete a response. Deleting the last one of a chain deletes its session."""
        if emptied := await db.write(responses.delete, identity, response_id):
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
            raise _unknown_agent("model")
        return json_response(_model(model))


async def not_supported(request: HttpRequest) -> HttpResponseBase:
    raise ApiError(404, "unknown_route", "This route is not served, since only the agent knows its model.")


def choose_agent(request: ResponseRequest) -> registry.Agent:
    names = {
        "agent_reference.name": request.agent_reference,
        "model": request.model,
        "metadata.entity_id": request.echo.get("metadata", {}).get("entity_id"),
    }
    param, name = next(((param, name) for param, name in names.items() if name), ("model", None))
    if name in registry.agents:
        return registry.agents[name]
    # Many clients insist on the name of a real model, so only `model` may miss.
    if param == "model" and (default := registry.default_agent()):
        return default
    if name:
        raise _unknown_agent(param)
    message = "'model' must name an agent, since there is no default one. GET /v1/models lists them."
    raise ApiError(400, "missing_required_parameter", message, param="model")


def _unknown_agent(param: str) -> ApiError:
    return ApiError(404, "model_not_found", "No agent has that name. GET /v1/models lists them.", param=param)


def _model(name: str) -> dict[str, object]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "agenthost"}


def _trace(request: HttpRequest) -> dict[str, str]:
    """What ties a run to its request, in whichever process it runs."""
    carried = {name: headers.echoable(request, name) for name in ("traceparent", "tracestate")}
    carried["request_id"] = request_ids.get().get("request_id") or ""
    return {name: value for name, value in carried.items() if value}
