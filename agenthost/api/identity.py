"""Identity providers: each turns a request into an Identity, or refuses it."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import replace

import jwt
from django.db import InterfaceError, OperationalError
from django.http import HttpRequest
from django.utils.module_loading import import_string

from agenthost.agents.turn import Identity
from agenthost.api import headers, jwks
from agenthost.protocol.errors import ApiError
from agenthost.runtime import threads
from sessions_app import db, outages
from sessions_app.conf import conf
from sessions_app.models import DEFAULT_TENANT, TENANT_NAME
from sessions_app.stores import keys

# Never HMAC: its key would be the public one.
_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
_CLOCK_SKEW_SECONDS = 5


async def identify(request: HttpRequest) -> Identity:
    name = conf().identity or ("api_key" if conf().hosted else "")
    identity = await _PROVIDERS.get(name, _custom)(request)
    if not identity.user_id and (conf().hosted or name) and _needs_user(request):
        # Under a gateway, a missing header is the gateway's fault and not the client's.
        message = f"The request names no user. Send the {headers.user_header()} header."
        raise ApiError(
            500 if name == "platform" else 400, "missing_user_identity", message, param=headers.user_header()
        )
    if identity.user_id is not None:
        headers.check_user_id(identity.user_id)
    if not TENANT_NAME.match(identity.tenant):
        raise ApiError(401, "invalid_tenant", "The tenant's name is missing or not valid.")
    call_id = headers.call_id(request)
    return replace(identity, call_id=call_id) if call_id else identity


def _needs_user(request: HttpRequest) -> bool:
    viewset = getattr(request.resolver_match and request.resolver_match.func, "cls", None)
    return getattr(viewset, "needs_user", True)


async def _local(request: HttpRequest) -> Identity:
    if headers.bearer_token(request).startswith(keys.MARK):
        return await _api_key(request)
    if await db.look_up(lambda: keys.has_any(DEFAULT_TENANT)):
        message = f"The tenant {DEFAULT_TENANT} has an API key. Send it as the bearer token, or revoke it."
        raise ApiError(401, "invalid_api_key", message)
    return await _platform(request)


async def _platform(request: HttpRequest) -> Identity:
    return Identity(user_id=headers.user_id(request))


async def _api_key(request: HttpRequest) -> Identity:
    token = headers.bearer_token(request)
    tenant = await db.look_up(lambda: keys.tenant_of(token)) if token.startswith(keys.MARK) else None
    if tenant is None:
        raise ApiError(401, "invalid_api_key", "Send a valid API key as `Authorization: Bearer ahk_...`.")
    return Identity(tenant=tenant, user_id=headers.user_id(request))


async def _jwt(request: HttpRequest) -> Identity:
    token, given = headers.bearer_token(request), conf()
    try:
        key = await jwks.keys_at(given.jwt_jwks_url).get(jwt.get_unverified_header(token).get("kid"))
        claims = jwt.decode(
            token,
            key.key,
            algorithms=_ALGORITHMS,
            audience=given.jwt_audience,
            issuer=given.jwt_issuer,
            leeway=_CLOCK_SKEW_SECONDS,
            options={"require": ["exp", "iss", "aud"]},
        )
    except (jwt.PyJWTError, TypeError, ValueError) as error:  # The last two: a key of another algorithm.
        raise ApiError(
            401, "invalid_token", f"The bearer token was refused: {type(error).__name__}."
        ) from None
    user = claims.get(given.jwt_user_claim)
    tenant = claims.get(given.jwt_tenant_claim) if given.jwt_tenant_claim else DEFAULT_TENANT
    if type(user) not in (str, int) or type(tenant) not in (str, int) or user == "":
        raise ApiError(
            401, "invalid_token", "The bearer token lacks the claim that names its user or tenant."
        )
    return Identity(tenant=str(tenant), user_id=str(user), claims=claims, direct=True)


async def _custom(request: HttpRequest) -> Identity:
    provider = import_string(conf().identity)
    if inspect.iscoroutinefunction(provider):
        found = await provider(request)
    else:
        try:
            found = await asyncio.wrap_future(threads.for_sign_in(provider, request))
        except (OperationalError, InterfaceError) as error:
            raise outages.unavailable(error) from error
    if found is None:
        raise ApiError(401, "invalid_credentials", "The request's credentials were refused.")
    if not isinstance(found, Identity):
        raise TypeError(f"{conf().identity} must return an agenthost.Identity or None.")
    return found


_PROVIDERS: dict[str, Callable[[HttpRequest], Awaitable[Identity]]] = {
    "": _local,
    "api_key": _api_key,
    "jwt": _jwt,
    "platform": _platform,
}
