"""The ASGI application: our handler for the Responses API, and the project's own for the rest."""

import re
from collections.abc import Awaitable, Callable
from typing import Any

from django.conf import settings
from django.core.handlers.asgi import ASGIHandler
from django.urls import is_valid_path

from agenthost.api import bodies, websocket
from agenthost.api.bodies import Receive
from agenthost.api.handler import ApiHandler, Send, readable
from agenthost.api.rendering import error_page, error_response
from agenthost.protocol.errors import ApiError
from agenthost.runtime import turn_loop
from agenthost.server.lifespan import lifespan
from agenthost.server.loading import load_configured_agents
from sessions_app.conf import conf

Application = Callable[[Any, Receive, Send], Awaitable[None]]

_API_PATH = r"/(v1|responses|chat/completions|conversations|models|readiness|liveness|metrics)(/|\Z)"
_PAGE_PATH = r"/(admin|ops|docs)(/|\Z)"


def with_agenthost(django_application: Application, prefix: str = "") -> Application:
    """Wrap a project's ASGI application. `prefix` is where it includes `agenthost.api.urls`."""
    load_configured_agents()
    prefix = f"/{prefix.strip('/')}".rstrip("/")
    standalone, page_path = (
        settings.ROOT_URLCONF == "agenthost.urls",
        re.compile(re.escape(prefix) + _PAGE_PATH),
    )
    # With no prefix, /files may be the project's own.
    paths = _API_PATH + (r"|/files(/|\Z)" if standalone or prefix else "")
    api, api_path = ApiHandler(prefix), re.compile(f"{re.escape(prefix)}({paths})")
    websocket_paths = (f"{prefix}/v1/responses", f"{prefix}/responses")

    async def application(scope: Any, receive: Receive, send: Send) -> None:
        turn_loop.adopt_running()
        if scope["type"] == "lifespan":
            await lifespan(receive, send)
        elif scope["type"] == "http" and (api_path.match(scope["path"]) or _is_upload(scope, prefix)):
            await api.handle(scope, receive, send)
        # With no prefix, /admin/ may be the project's own, and take large files.
        elif scope["type"] == "http" and (standalone or (prefix and page_path.match(scope["path"]))):
            try:
                body = await bodies.read(scope, receive, conf().max_form_bytes)
            except ApiError as error:
                render = error_page if scope["path"].startswith(f"{prefix}/admin/") else error_response
                await api.send_response(render(error), send)
            else:
                await django_application(readable(scope), _replaying(body, receive), send)
        elif scope["type"] == "websocket" and scope["path"] in websocket_paths:
            await websocket.serve(scope, receive, send)
        # Django's own handler would raise. Any other may have WebSockets of the project's.
        elif scope["type"] == "websocket" and isinstance(django_application, ASGIHandler):
            await websocket.refuse_route(scope, receive, send)
        else:
            await django_application(scope, receive, send)

    return application


def _is_upload(scope: Any, prefix: str) -> bool:
    """To /files, unless that is the project's. Django's handler would write it to the disk in the clear."""
    match = not prefix and scope["path"] == "/files" and is_valid_path("/files")
    return bool(match and match.url_name == "agenthost-file-list")


def _replaying(body: bytearray, receive: Receive) -> Receive:
    first = [{"type": "http.request", "body": bytes(body)}]

    async def replay() -> Any:
        return first.pop() if first else await receive()

    return replay
