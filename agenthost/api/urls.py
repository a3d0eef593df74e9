"""The Responses API, under /v1/ and at the root, and the probes."""

from typing import Any

from django.urls import include, path

from agenthost.api import conversations, probes, responses
from agenthost.api.middleware import envelope, identified

ROUTES = {
    "responses": responses.Responses,
    "responses/<response_id>": responses.ResponseDetail,
    "responses/<response_id>/cancel": responses.ResponseCancel,
    "responses/<response_id>/input_items": responses.ResponseInputItems,
    "conversations": conversations.Conversations,
    "conversations/<conversation_id>": conversations.ConversationDetail,
    "conversations/<conversation_id>/items": conversations.ConversationItems,
    "conversations/<conversation_id>/items/<path:item_id>": conversations.ConversationItem,
    "models": responses.Models,
    "models/<model>": responses.ModelDetail,
}

_api: list[Any] = [
    # Routes of the SDK that would otherwise be read as response ids.
    *(path(f"responses/{name}", envelope(responses.not_supported)) for name in ("compact", "input_tokens")),
    *(path(route, identified(view.as_view())) for route, view in ROUTES.items()),
]

urlpatterns = [
    path("v1/", include(_api)),
    *_api,
    path("liveness", envelope(probes.liveness), name="agenthost-liveness"),
    path("readiness", envelope(probes.readiness)),
    path("metrics", envelope(probes.metrics)),
]
