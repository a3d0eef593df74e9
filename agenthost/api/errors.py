"""From any exception to the one shape of a refusal, for the viewsets and the async views alike."""

import logging
from typing import Any

from asgiref.sync import async_to_sync
from django.core.exceptions import BadRequest, DisallowedHost, ImproperlyConfigured, SuspiciousOperation
from django.db import ProgrammingError
from django.http import HttpRequest, HttpResponse
from django.http.multipartparser import MultiPartParserError
from django.views import defaults
from rest_framework import exceptions

from agenthost.agents.turn import Identity
from agenthost.api.rendering import error_response
from agenthost.protocol.errors import ApiError, invalid
from agenthost.runtime import refusals
from sessions_app import budget, codec, db, outages

logger = logging.getLogger(__name__)


def exception_handler(error: Exception, context: dict[str, Any]) -> HttpResponse:
    return async_to_sync(refusal)(context["request"], error)


async def refusal(request: HttpRequest, error: Exception) -> HttpResponse:
    return error_response(await refusal_for(getattr(request, "agenthost_identity", None), error))


async def refusal_for(identity: Identity | None, error: Exception) -> ApiError:
    if isinstance(error, codec.Tampered) and identity:
        await refusals.record_mismatch(identity)
        return ApiError(403, refusals.MISMATCH, "Hosted session identity mismatch.")
    return _as_api_error(error)


async def only_post(request: HttpRequest) -> HttpResponse:
    response = await refusal(request, exceptions.MethodNotAllowed(request.method or ""))
    response["allow"] = "POST, OPTIONS"
    return response


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    """For what Django's middleware refuses, such as a wrong host name."""
    if request.path.startswith("/admin/"):
        return defaults.bad_request(request, exception)
    return error_response(_as_api_error(exception))


def unknown_route() -> ApiError:
    return ApiError(404, "unknown_route", "No such route. None ends in a slash.")


def _as_api_error(error: Exception) -> ApiError:
    match error:
        case ApiError():
            return error
        case exceptions.ValidationError():
            details: Any = error.detail
            parameter = next(iter(details))
            return invalid(parameter, details[parameter][0])
        case exceptions.MethodNotAllowed():
            return ApiError(405, "method_not_allowed", "This route does not take that method.")
        case exceptions.APIException():
            return ApiError(error.status_code, str(error.get_codes()), str(error.detail))
        case budget.OverLimit():
            message = f"The limit {error.limit} has been reached."
            return ApiError(429, "rate_limit_exceeded", message, retry_after=error.retry_after)
        case budget.ProcessFull():
            return ApiError(503, "server_busy", "This server holds all the data that it may.", retry_after=1)
        case db.Locked():
            return ApiError(503, "user_locked", "This user's data is locked by other work.", retry_after=2)
        case _ if outages.is_outage(error):
            return ApiError(503, "database_unavailable", "The database is unavailable.", retry_after=2)
        case DisallowedHost():
            message = "This host name is not in AGENTHOST_ALLOWED_HOSTS."
            return ApiError(400, "invalid_host", message, param="host")
        case SuspiciousOperation() | BadRequest() | MultiPartParserError():
            return ApiError(400, "bad_request", "The request's query or headers cannot be read.")
    logger.error("A request failed", exc_info=error)
    if isinstance(error, ProgrammingError | ImproperlyConfigured):
        return ApiError(503, "not_ready", "The database is not set up for this server. See /readiness.")
    message = "The server failed. Its log has the cause under this request's id."
    return ApiError(500, "internal_error", message)
