"""Asks a project's middleware about a request that skips it. A second factor is often enforced only there."""

import io
from functools import cache
from typing import Any

from django.conf import settings
from django.core.handlers.asgi import ASGIRequest
from django.core.handlers.base import BaseHandler
from django.http import HttpRequest, HttpResponse

from agenthost.protocol.errors import ApiError

_OF_THE_BODY = (b"content-length", b"transfer-encoding")


class _Request(ASGIRequest):
    """Without its body, which is not read before its sender is known."""

    reached_view = False

    def __init__(self, scope: Any) -> None:
        headers = [(name, value) for name, value in scope["headers"] if name not in _OF_THE_BODY]
        super().__init__(scope | {"headers": headers}, io.BytesIO())

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "session":
            # No cookie of this answer reaches the browser, so a new key would sign the user out.
            value.cycle_key, value.acycle_key = _keep_key, _akeep_key
        super().__setattr__(name, value)


class _Handler(BaseHandler):
    """The middleware sees the route's real view, but only `_view` is called."""

    def make_view_atomic(self, view: Any) -> Any:
        return _view


def passed_through(scope: Any) -> HttpRequest:
    """Blocks. The request as the middleware has left it, unless that turned it away."""
    request = _Request(scope)
    status = _handler(tuple(settings.MIDDLEWARE)).get_response(request).status_code
    if request.reached_view and status < 300:
        return request
    message = f"This site's middleware answered with status {status}. Its pages may ask for a further step."
    raise ApiError(status if status == 429 or status >= 500 else 403, "refused_by_middleware", message)


@cache
def _handler(_middleware: tuple[str, ...]) -> _Handler:
    handler = _Handler()
    handler.load_middleware()
    return handler


def _view(request: _Request, *_: Any, **__: Any) -> HttpResponse:
    request.reached_view = True
    return HttpResponse(status=204)


def _keep_key() -> None:
    pass


async def _akeep_key() -> None:
    pass
