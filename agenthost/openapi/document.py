"""The description that drf-spectacular writes from the viewsets."""

import threading
from functools import cache
from importlib import metadata
from typing import Any

from django.urls import include, path
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.settings import SPECTACULAR_DEFAULTS, patched_settings
from drf_spectacular.utils import OpenApiExample, OpenApiParameter
from rest_framework.request import Request

from agenthost.api import delivery, headers
from agenthost.api import urls as api
from agenthost.api.inputs import ResponseRequestSerializer
from agenthost.api.responses import RESPONSE_OR_STREAM
from agenthost.api.schema import operation
from agenthost.api.viewsets import EndUserViewSet
from agenthost.openapi.chat import ChatCompletionSerializer, ChatRequestSerializer
from agenthost.ops import urls as ops

_ABOUT = (
    "The Responses API under `/v1/` runs agents for end users, and is also served without that prefix. The "
    "operator API under `/ops/v1/` governs one tenant, and needs a key from `keys create --operator`."
)
_CREDENTIALS = {
    "ApiKey": {"type": "http", "scheme": "bearer", "description": "The tenant's API key, or the user's JWT."},
    "UserId": {"type": "apiKey", "in": "header", "name": headers.USER_HEADER, "description": "The end user."},
    "OperatorKey": {"type": "http", "scheme": "bearer", "description": "It is bound to one tenant."},
}
_CALL_ID = "Shown to the agent, recorded on the turn, and sent on to registered toolboxes."
_TURN_HEADERS = [
    OpenApiParameter(headers.CALL_HEADER, str, "header", description=_CALL_ID, pattern="^[ -~]{1,1024}$"),
    OpenApiParameter(delivery.KEY_HEADER, str, "header", description="A repeat gets the first one's answer."),
]
_PAUSES = OpenApiParameter(
    delivery.PAUSES_HEADER, str, "header", enum=["items", "text"], description="How pauses are shown."
)
_patching = threading.Lock()


class _Turns(EndUserViewSet):
    """Stands in for `api.turns.create`, which is no DRF view."""

    tag = "Responses"

    @operation(
        "createResponse",
        [*_TURN_HEADERS, _PAUSES],
        ResponseRequestSerializer,
        RESPONSE_OR_STREAM,
        examples=[OpenApiExample("Hello", {"input": "Hello"}, request_only=True)],
    )
    def create(self, request: Request) -> None:
        """Run a turn.

        Once the agent has started, the answer is a 200, even if its `status` is `failed`.
        """


class _Chats(EndUserViewSet):
    """Stands in for `api.chat.create`."""

    tag = "Chat Completions"

    @operation(
        "createChatCompletion",
        _TURN_HEADERS,
        ChatRequestSerializer,
        {(200, "application/json"): ChatCompletionSerializer, (200, "text/event-stream"): dict},
        examples=[
            OpenApiExample("Hello", {"messages": [{"role": "user", "content": "Hello"}]}, request_only=True)
        ],
    )
    def create(self, request: Request) -> None:
        """Answer a chat.

        A chat that is sent again with a new message continues its session. A turn that fails is an error.
        """


@cache
def document(example_agent: str = "your-agent") -> dict[str, Any]:
    patterns = [
        path("v1/responses", _Turns.as_view({"post": "create"})),
        path("v1/chat/completions", _Chats.as_view({"post": "create"})),
        path("v1/", include(api.router.urls)),
        path("ops/v1/", include(ops.router.urls)),
    ]
    # Over the defaults, since a project may have set drf-spectacular up for an API of its own.
    settings = {
        name: value
        for name, value in SPECTACULAR_DEFAULTS.items()
        if not name.startswith(("SERVE_", "DEFAULT_"))
    }
    settings |= {
        "TITLE": "agenthost",
        "DESCRIPTION": _ABOUT,
        "VERSION": metadata.version("agenthost"),
        "OAS_VERSION": "3.1.0",
        "APPEND_COMPONENTS": {"securitySchemes": _CREDENTIALS},
        "POSTPROCESSING_HOOKS": [],
        "SORT_OPERATIONS": False,
    }
    with _patching, patched_settings(settings):
        described = dict(SchemaGenerator(patterns=patterns).get_schema(public=True))
    for route in ("/v1/responses", "/v1/chat/completions"):
        body = described["paths"][route]["post"]["requestBody"]["content"]["application/json"]
        body["examples"]["Hello"]["value"] = {"model": example_agent, **body["examples"]["Hello"]["value"]}
    return described
