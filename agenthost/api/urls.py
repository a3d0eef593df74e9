"""The Responses API and Chat Completions, under /v1/ and at the root, and the probes."""

from typing import Any

from django.urls import include, path

from agenthost.api import (
    agents,
    approvals,
    chat,
    conversation_turns,
    conversations,
    feedback,
    files,
    markdown,
    probes,
    responses,
    turns,
    workers,
)
from agenthost.api.routing import Router, enveloped, identified

router = Router(
    identified,
    {
        "responses": responses.ResponseViewSet,
        "responses/<str:response_id>": feedback.FeedbackViewSet,
        "conversations": conversations.ConversationViewSet,
        "conversations/<str:conversation_id>/items": conversations.ItemViewSet,
        "conversations/<str:conversation_id>/turns": conversation_turns.TurnViewSet,
        "approvals": approvals.ApprovalViewSet,
        "files": files.FileViewSet,
        "models": agents.AgentViewSet,
        "markdown": markdown.MarkdownViewSet,
        "workers": workers.WorkersViewSet,
    },
)

_api: list[Any] = [
    path("responses", identified(turns.create)),
    path("chat/completions", identified(chat.create)),
    # A route of the SDK that would otherwise be read as a response id.
    path("responses/input_tokens", enveloped(turns.not_supported)),
    *router.urls,
]

urlpatterns = [
    path("v1/", include(_api)),
    *_api,
    path("liveness", enveloped(probes.liveness), name="agenthost-liveness"),
    path("readiness", enveloped(probes.readiness)),
    path("metrics", enveloped(probes.metrics)),
]
