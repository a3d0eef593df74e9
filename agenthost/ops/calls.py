"""From a request with an operator key to the function that answers it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from asgiref.sync import sync_to_async
from django.db import InterfaceError, OperationalError
from django.http import HttpRequest
from django.http.response import HttpResponseBase
from django.views.decorators.csrf import csrf_exempt

from agenthost.api import headers
from agenthost.api.base import query_integer
from agenthost.api.middleware import View, envelope
from agenthost.api.rendering import error_response, json_response
from agenthost.governance import users
from agenthost.models import Erasure
from agenthost.protocol.errors import ApiError
from agenthost.protocol.response import list_object
from agenthost.runtime import gate, refusals
from sessions_app import db
from sessions_app.models import Tenant
from sessions_app.scopes import Owner
from sessions_app.stores import keys

MAX_ID = 10**18 - 1
Handler = Callable[..., HttpResponseBase]


@dataclass(frozen=True, kw_only=True)
class Call:
    request: HttpRequest
    tenant: Tenant
    actor: str

    @property
    def audited(self) -> dict[str, str]:
        """The keywords that every action takes."""
        return {"actor": self.actor, "reason": self.request.GET.get("reason", "")}

    @property
    def limit(self) -> int:
        return query_integer(self.request, "limit", 20, 1, 100)

    @property
    def after_id(self) -> int:
        return query_integer(self.request, "after", 0, 0, MAX_ID)

    def owner(self, user_id: str) -> Owner:
        return users.find(self.tenant, user_id).as_owner()

    def page(self, found: list[dict[str, Any]]) -> HttpResponseBase:
        """A page of what a query for one more than `limit` has found."""
        return json_response(list_object(found[: self.limit], has_more=len(found) > self.limit))


def receipt(erasure: Erasure) -> HttpResponseBase:
    return json_response(erasure.receipt(), 200 if erasure.finished_at else 202)


def route(**handlers: Handler) -> View:
    """A view with one handler for each method. Handlers block, on a thread of their request's own."""

    async def view(request: HttpRequest, **path: Any) -> HttpResponseBase:
        await _blocking(gate.require)
        call = await _authenticated(request)
        # Decoded, the user id `a%2Fhold` would turn the erasure of one user into an action on another.
        if b"%2f" in getattr(request, "scope", {}).get("raw_path", b"").lower():
            raise ApiError(404, "not_found", "No id holds a slash.")
        if not handlers:
            raise ApiError(404, "unknown_route", "No such route. None ends in a slash.")
        if request.method not in handlers:
            refusal = error_response(
                ApiError(405, "method_not_allowed", "This route does not take that method.")
            )
            refusal["allow"] = ", ".join(handlers)
            return refusal
        response: HttpResponseBase = await _blocking(handlers[request.method], call, **path)
        return response

    return csrf_exempt(envelope(view))


async def _blocking(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    try:
        return await sync_to_async(function)(*arguments, **keywords)
    except (OperationalError, InterfaceError) as error:
        raise db.DatabaseUnavailable from error


async def _authenticated(request: HttpRequest) -> Call:
    """Local mode needs a key too, since these routes can erase."""
    key = await db.read(keys.find, headers.bearer_token(request), operator=True)
    if key is None:
        message = (
            "Send an operator key as `Authorization: Bearer ahk_...`. `keys create --operator` makes one."
        )
        await refusals.record("invalid_operator_key")
        raise ApiError(401, "invalid_operator_key", message)
    return Call(request=request, tenant=key.tenant, actor=f"key:{key.prefix}")
