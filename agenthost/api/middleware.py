"""The API's middleware. `urls.py` wraps it around each view, so no project's settings can leave it out."""

import asyncio
import logging
from collections.abc import Callable
from functools import wraps
from typing import Any

from django.core.exceptions import BadRequest, DisallowedHost, ImproperlyConfigured, SuspiciousOperation
from django.db import ProgrammingError, transaction
from django.http import HttpRequest, HttpResponse
from django.http.response import HttpResponseBase

from agenthost.agents.turn import Identity
from agenthost.api import headers, local_mode
from agenthost.api.identity import identify
from agenthost.api.rendering import error_response
from agenthost.logs import request_ids
from agenthost.protocol.errors import ApiError
from agenthost.protocol.ids import new_id
from agenthost.runtime import refusals
from agenthost.runtime.callers import key_of
from agenthost.runtime.supervisor import supervisor
from agenthost.server.loading import load_configured_agents
from sessions_app import budget, codec, db
from sessions_app.conf import conf

logger = logging.getLogger(__name__)
# Async, though the type of what `as_view()` returns does not say so.
View = Callable[..., Any]


def envelope(view: View) -> View:
    """Gives every answer a request id and CORS headers, and every error the one JSON shape."""

    @wraps(view)
    async def wrapper(request: HttpRequest, **kwargs: Any) -> HttpResponseBase:
        request_id = headers.echoable(request, "x-request-id") or new_id("req")
        request_ids.set(
            {"request_id": request_id, "call_id": headers.echoable(request, headers.CALL_HEADER) or None}
        )
        try:
            load_configured_agents()
            response: HttpResponseBase = await view(request, **kwargs)
        except Exception as error:
            response = error_response(_as_api_error(error))
        response["x-request-id"] = request_id
        if origin := _allowed_origin(request):
            response["access-control-allow-origin"] = origin
            response["access-control-expose-headers"] = "x-request-id, retry-after"
            response["vary"] = "origin"
        return response

    return transaction.non_atomic_requests(wrapper)


def identified(view: View) -> View:
    """The identity middleware. It passes the view an immutable `identity`, or refuses the request."""

    @wraps(view)
    async def wrapper(request: HttpRequest, **kwargs: Any) -> HttpResponseBase:
        local_mode.check(request)
        _check_origin(request)
        if request.method == "OPTIONS":
            return _preflight(request)
        await supervisor().gate.require()
        try:
            identity = await identify(request)
        except ApiError as error:
            await refusals.record(error.code)
            raise
        _reserve_for(identity)
        try:
            response: HttpResponseBase = await view(request, identity=identity, **kwargs)
        except codec.Tampered:
            await refusals.record_mismatch(identity)
            raise ApiError(403, refusals.MISMATCH, "Hosted session identity mismatch.") from None
        return response

    return envelope(wrapper)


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
    if origin and origin.partition("://")[2] != host and not _allowed_origin(request):
        raise ApiError(403, "origin_not_allowed", "This origin is not in AGENTHOST_CORS_ORIGINS.")


def _preflight(request: HttpRequest) -> HttpResponse:
    allowed = {
        "access-control-allow-methods": "GET, POST, DELETE",
        "access-control-allow-headers": headers.echoable(request, "access-control-request-headers"),
        "access-control-max-age": "600",
    }
    return HttpResponse(status=204, headers=allowed)


def _as_api_error(error: Exception) -> ApiError:
    match error:
        case ApiError():
            return error
        case budget.OverLimit():
            message = f"The limit {error.limit} has been reached."
            return ApiError(429, "rate_limit_exceeded", message, retry_after=error.retry_after)
        case budget.ProcessFull():
            return ApiError(503, "server_busy", "This server holds all the data that it may.", retry_after=1)
        case db.Locked():
            return ApiError(503, "user_locked", "This user's data is locked by other work.", retry_after=2)
        case db.DatabaseUnavailable():
            return ApiError(503, "database_unavailable", "The database is unavailable.", retry_after=2)
        case DisallowedHost():
            return ApiError(
                400, "invalid_host", "This host name is not in AGENTHOST_ALLOWED_HOSTS.", param="host"
            )
        case SuspiciousOperation() | BadRequest():
            return ApiError(400, "bad_request", "The request's query or headers cannot be read.")
    logger.error("A request failed", exc_info=error)
    if isinstance(error, ProgrammingError | ImproperlyConfigured):
        return ApiError(503, "not_ready", "The database is not set up for this server. See /readiness.")
    return ApiError(
        500, "internal_error", "The server failed. Its log has the cause under this request's id."
    )
