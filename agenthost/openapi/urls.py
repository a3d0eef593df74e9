from django.http import HttpRequest, HttpResponse
from django.urls import path
from django.views.decorators.http import require_safe
from django.views.generic import RedirectView, TemplateView

from agenthost.agents import registry
from agenthost.api.rendering import json_response
from agenthost.openapi.document import document
from sessions_app.conf import conf

_DOCUMENT = "docs/openapi.json"


@require_safe
def _serve_document(request: HttpRequest) -> HttpResponse:
    root = request.path.removesuffix(f"/{_DOCUMENT}")
    # Anyone may read this, and in hosted mode an agent's name is only for those who may use it.
    agent = None if conf().hosted else registry.default_agent() or next(iter(registry.agents.values()), None)
    return json_response(
        {**(document(agent.name) if agent else document()), "servers": [{"url": root or "/"}]}
    )


urlpatterns = [
    path("docs", TemplateView.as_view(template_name="agenthost/docs.html")),
    path("docs/", RedirectView.as_view(url="../docs")),
    path(_DOCUMENT, _serve_document),
]
