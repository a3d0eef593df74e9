"""The signed-in user of a project. A request is identified before that project's middleware gets it."""

import copy
from importlib import import_module
from typing import Any

from django.conf import settings
from django.contrib import auth
from django.http import HttpRequest, HttpResponse, QueryDict
from django.http.request import HttpHeaders
from django.middleware.csrf import CsrfViewMiddleware
from django.utils.functional import LazyObject

from agenthost.agents.turn import Identity
from agenthost.api import accounts, project_middleware, providers
from agenthost.protocol.errors import ApiError

# A key of the scope that stands for a WebSocket's handshake or message.
WEBSOCKET = "agenthost.websocket"
# One that says that the request will not pass through the project's middleware.
SKIPS_MIDDLEWARE = "agenthost.skips_middleware"


class _Session(dict[str, Any]):
    """A copy that is never saved. A turn's answer sets no cookie, so a new key would sign the user out."""

    def flush(self) -> None:
        pass

    cycle_key = flush


class _Csrf(CsrfViewMiddleware):
    def __init__(self) -> None:
        super().__init__(lambda _: HttpResponse())

    def _reject(self, request: HttpRequest, reason: str) -> Any:
        header = HttpHeaders.parse_header_name(settings.CSRF_HEADER_NAME)
        advice = f"Send Django's token in the {header} header, from this site or one in CSRF_TRUSTED_ORIGINS."
        raise ApiError(403, "csrf_failed", f"{reason} {advice}")


def identify(request: HttpRequest) -> Identity:
    """Blocks. It works on a copy, since the project's own middleware may still get the request."""
    ours: Any = copy.copy(request)
    # The body is not read before its sender is known, so a form's field cannot carry the token.
    ours.session, ours.POST = _session(request), QueryDict()
    account: Any = auth.get_user(ours)
    # Some authentication backends let an inactive account keep its session.
    if not (account.is_authenticated and getattr(account, "is_active", True)):
        raise signed_out()
    # A browser cannot add a header to a WebSocket, and always sends its origin.
    scope = getattr(request, "scope", {})
    if not (scope.get(WEBSOCKET) and trusts_origin(request)):
        _Csrf().process_view(ours, None, (), {})  # type: ignore[arg-type]
    if scope.get(SKIPS_MIDDLEWARE) and has_ended(project_middleware.passed_through(scope)):
        raise signed_out()
    user_id = accounts.user_id_of(account.pk)
    accounts.clear_id_for_reuse(user_id)
    return Identity(user_id=user_id, claims={"iss": providers.DJANGO}, direct=True)


def has_ended(request: HttpRequest) -> bool:
    """Whether its caller came by a session, and a middleware has called `logout()` and let it go on."""
    user = getattr(request, "user", None)
    if user is None or isinstance(user, LazyObject):  # That one is as it was, and would query.
        return False
    return not user.is_authenticated and providers.choose(request) == providers.DJANGO


def signed_out() -> ApiError:
    return ApiError(
        401, "invalid_credentials", "Sign in first. The request has no session that is signed in."
    )


def trusts_origin(request: HttpRequest) -> bool:
    """Whether the request is from a page that may use the session: this site, or CSRF_TRUSTED_ORIGINS."""
    checker: Any = _Csrf()
    return "HTTP_ORIGIN" in request.META and accounts.are_users() and checker._origin_verified(request)


def _session(request: HttpRequest) -> _Session:
    key = request.COOKIES.get(settings.SESSION_COOKIE_NAME, "")
    # PostgreSQL would raise at a NUL, and memcached at a space.
    if not (key.isascii() and key.isprintable()) or " " in key:
        return _Session()
    return _Session(import_module(settings.SESSION_ENGINE).SessionStore(key).items())
