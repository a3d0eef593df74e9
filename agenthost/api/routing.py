"""Puts views behind the API's middleware, and gives viewsets the protocol's URLs."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from asgiref.sync import iscoroutinefunction, sync_to_async
from django.contrib.auth.decorators import login_not_required
from django.core.handlers.wsgi import WSGIRequest
from django.http import HttpRequest
from django.urls import URLPattern
from django.views.decorators.csrf import csrf_exempt
from rest_framework.routers import SimpleRouter

from agenthost.api import files, sign_in, turns, wsgi
from agenthost.api.middleware import EnvelopeMiddleware, IdentityMiddleware
from agenthost.api.rendering import error_response
from sessions_app.database import outside_transactions

View = Callable[..., Any]


def enveloped(view: View, *, identify: bool = False) -> View:
    in_loop: View = view if iscoroutinefunction(view) else sync_to_async(view)
    under_wsgi: View = view if iscoroutinefunction(view) else partial(wsgi.on_own_thread, view)

    async def call(request: Any) -> Any:
        if identify and sign_in.has_ended(request):
            return error_response(sign_in.signed_out())
        chosen: Any = turns.stream if turns.asks_for_stream(request) else files.transfer_for(request)
        chosen = chosen or (under_wsgi if isinstance(request, WSGIRequest) else in_loop)
        return await chosen(request, **request.resolver_match.kwargs)

    chain = EnvelopeMiddleware(IdentityMiddleware(call) if identify else call)

    @wraps(view)
    async def wrapper(request: HttpRequest, **_: Any) -> Any:
        if isinstance(request, WSGIRequest):
            return await wsgi.serve(chain, request)
        # ApiHandler runs the middleware itself, before a request costs a thread.
        return await (call if hasattr(request, "agenthost_identity") else chain)(request)

    return login_not_required(csrf_exempt(outside_transactions(wrapper)))


def identified(view: View) -> View:
    return enveloped(view, identify=True)


class Router(SimpleRouter):
    """No URL ends in a slash, and an update is a POST."""

    routes = [
        route._replace(mapping={"get": "retrieve", "post": "update", "delete": "destroy"})  # type: ignore[call-arg]
        if route.name == "{basename}-detail"
        else route
        for route in SimpleRouter.routes
    ]

    def __init__(self, wrap: Callable[[View], View], viewsets: dict[str, Any]) -> None:
        super().__init__(trailing_slash=False, use_regex_path=False)
        self._wrap = wrap
        for prefix, viewset in viewsets.items():
            self.register(prefix, viewset, f"agenthost-{viewset.__name__.removesuffix('ViewSet').lower()}")

    def get_urls(self) -> list[Any]:
        found: list[Any] = super().get_urls()
        return [URLPattern(url.pattern, self._wrap(url.callback), name=url.name) for url in found]
