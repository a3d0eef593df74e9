"""The API's middleware. It wraps the API's views, so that no project's settings can leave it out."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest, HttpResponse
from django.http.response import HttpResponseBase

from agenthost.agents.turn import Identity
from agenthost.api import errors, headers, local_mode, sign_in
from agenthost.api.identity import identify
from agenthost.logs import request_ids
from agenthost.protocol.errors import ApiError
from agenthost.protocol.ids import new_id
from agenthost.runtime import refusals
from agenthost.runtime.callers import key_of
from agenthost.runtime.supervisor import supervisor
from agenthost.server.loading import load_configured_agents
from sessions_app import budget
from sessions_app.conf import conf

_EXPOSED = "x-request-id, retry-after, x-should-retry, content-disposition"


class IdentifiedRequest(HttpRequest):
    # Not `identity`, which the middleware of a project that mounts the API may set.
    agenthost_identity: Identity


class AsyncMiddleware:
    sync_capable, async_capable = False, True

    def __init__(self, get_response: Callable[..., Awaitable[HttpResponseBase]]) -> None:
        self.get_response = get_response


class EnvelopeMiddleware(AsyncMiddleware):
    """Gives every answer a request id and CORS headers, and every error the one JSON shape."""

    async def __call__(self, request: HttpRequest) -> HttpResponseBase:
        request_id = headers.echoable(request, "x-request-id") or new_id("req")
        call_id = headers.echoable(request, headers.CALL_HEADER) or None
        request_ids.set({"request_id": request_id, "call_id": call_id})
        try:
            load_configured_agents()
            response = await self.get_response(request)
        except Exception as error:
            response = await errors.refusal(request, error)
        response["x-request-id"] = request_id
        if origin := _allowed_origin(request):
            response["access-control-allow-origin"] = origin
            response["access-control-expose-headers"] = _EXPOSED
            response["vary"] = "origin"
            with suppress(ImproperlyConfigured):  # The answer already says so.
                if sign_in.trusts_origin(request):
                    response["access-control-allow-credentials"] = "true"
        return response


class IdentityMiddleware(AsyncMiddleware):
    """Sets the request's identity and counts the request against that user, or refuses it."""

    async def __call__(self, request: IdentifiedRequest) -> HttpResponseBase:
        local_mode.check(request)
        _check_origin(request)
        if request.method == "OPTIONS":
            return _preflight(request)
        await supervisor().gate.require()
        try:
            request.agenthost_identity = await identify(request)
        except ApiError as error:
            await refusals.record(error.code)
            raise
        _reserve_for(request.agenthost_identity)
        return await self.get_response(request)


def _reserve_for(identity: Identity) -> None:
    """Count this request against its user, until its task has sent the answer."""
    reservation, task = budget.Reservation(key_of(identity)), asyncio.current_task()
    assert task is not None
    reservation.enter()
    task.add_done_callback(lambda _: reservation.leave())
    budget.current.set(reservation)


def _allowed_origin(request: HttpRequest) -> str | None:
    origin = headers.echoable(request, "origin") if conf().cors_origins else ""
    listed = (allowed.rstrip("/") for allowed in conf().cors_origins)
    return origin if origin and any(allowed in (origin, "*") for allowed in listed) else None


def _check_origin(request: HttpRequest) -> None:
    """Any web page can post to a local server without asking, and a rebound name can read the answer."""
    host, origin = request.get_host(), headers.first(request, "origin")
    is_foreign = origin and origin.partition("://")[2] != host
    if is_foreign and not (_allowed_origin(request) or sign_in.trusts_origin(request)):
        raise ApiError(403, "origin_not_allowed", "This origin is not in AGENTHOST_CORS_ORIGINS.")


def _preflight(request: HttpRequest) -> HttpResponse:
    allowed = {
        "access-control-allow-methods": "GET, POST, DELETE",
        "access-control-allow-headers": headers.echoable(request, "access-control-request-headers"),
        "access-control-max-age": "600",
    }
    return HttpResponse(status=204, headers=allowed)
