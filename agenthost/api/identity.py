"""Identity providers: each turns a request into an Identity, or refuses it."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import replace

from django.http import HttpRequest
from django.utils.module_loading import import_string

from agenthost.agents.turn import Identity
from agenthost.api import accounts, headers, issuers, key_checks, key_use, providers, sign_in, tokens
from agenthost.protocol.errors import ApiError
from sessions_app import db
from sessions_app.conf import conf
from sessions_app.models import DEFAULT_TENANT, TENANT_NAME
from sessions_app.stores import keys


async def identify(request: HttpRequest) -> Identity:
    name = providers.choose(request)
    identity = await (_PROVIDERS[name](request) if name in _PROVIDERS else _custom(request, name))
    if not identity.user_id and (conf().hosted or name) and _needs_user(request):
        # Under a gateway, a missing header is the gateway's fault and not the client's.
        message = f"The request names no user. Send the {headers.user_header()} header."
        raise ApiError(
            500 if name == "platform" else 400, "missing_user_identity", message, param=headers.user_header()
        )
    if identity.user_id is not None:
        # A key's holder may act for an issuer's user. A name from any other provider must not spell one.
        check = (
            issuers.check_user_id if name in ("api_key", "jwt", providers.DJANGO) else headers.check_user_id
        )
        check(identity.user_id)
    if not TENANT_NAME.match(identity.tenant):
        raise ApiError(401, "invalid_tenant", "The tenant's name is missing or not valid.")
    if name != providers.DJANGO and accounts.are_users():
        identity = await _beside_accounts(identity, name)
    call_id = headers.call_id(request)
    return replace(identity, call_id=call_id) if call_id else identity


async def _beside_accounts(identity: Identity, provider: str) -> Identity:
    """Only a key's holder, and a provider of the project's that says so, can mean an account."""
    means_account = provider == "api_key" or (
        provider != "jwt" and identity.claims.get("iss") == providers.DJANGO
    )
    if means_account:
        await accounts.clear_for_reuse(identity)
        return identity
    identity = await accounts.kept_apart(identity, issuers.MAIN if provider == "jwt" else issuers.CUSTOM)
    if identity.user_id:
        issuers.check_user_id(identity.user_id)  # The prefix may have made it too long.
    return identity


def _needs_user(request: HttpRequest) -> bool:
    viewset = getattr(request.resolver_match and request.resolver_match.func, "cls", None)
    return getattr(viewset, "needs_user", True)


async def _local(request: HttpRequest) -> Identity:
    if headers.bearer_token(request).startswith(keys.MARK):
        return await _api_key(request)
    if await db.look_up(lambda: keys.has_any(DEFAULT_TENANT)):
        message = f"The tenant {DEFAULT_TENANT} has an API key. Send a valid one, or revoke all of its keys."
        raise ApiError(401, "invalid_api_key", message)
    return await _platform(request)


async def _platform(request: HttpRequest) -> Identity:
    return Identity(user_id=headers.user_id(request))


async def _api_key(request: HttpRequest) -> Identity:
    token = headers.bearer_token(request)
    tenant = await key_checks.tenant_of(token) if token.startswith(keys.MARK) else None
    if tenant is None:
        message = "Send an API key that is neither revoked nor expired, as `Authorization: Bearer ahk_...`."
        raise ApiError(401, "invalid_api_key", message)
    key_use.note(token)
    return Identity(tenant=tenant, user_id=headers.user_id(request))


async def _jwt(request: HttpRequest) -> Identity:
    if (token := headers.bearer_token(request)).startswith(keys.MARK):
        message = "The bearer token is an API key, and AGENTHOST_IDENTITY does not list api_key."
        raise ApiError(401, "invalid_token", message)
    return await tokens.identity_of(token)


async def _django(request: HttpRequest) -> Identity:
    if not providers.has_session(request):
        raise sign_in.signed_out()
    return await accounts.on_a_thread(sign_in.identify, request)


async def _custom(request: HttpRequest, path: str) -> Identity:
    provider = import_string(path)
    is_async = inspect.iscoroutinefunction(provider)
    found = await (provider(request) if is_async else accounts.on_a_thread(provider, request))
    if found is None:
        raise ApiError(401, "invalid_credentials", "The request's credentials were refused.")
    if not isinstance(found, Identity):
        raise TypeError(f"{path} must return an agenthost.Identity or None.")
    return found


_PROVIDERS: dict[str, Callable[[HttpRequest], Awaitable[Identity]]] = {
    "": _local,
    "api_key": _api_key,
    "jwt": _jwt,
    providers.DJANGO: _django,
    "platform": _platform,
}
