from django.http import HttpRequest, HttpResponse
from django.urls import path
from django.views.decorators.http import require_safe
from django.views.generic import RedirectView, TemplateView

from agenthost.api.rendering import json_response
from agenthost.openapi.document import document

_DOCUMENT = "docs/openapi.json"


@require_safe
def _serve_document(request: HttpRequest) -> HttpResponse:
    root = request.path.removesuffix(f"/{_DOCUMENT}")
    return json_response({**document(), "servers": [{"url": root or "/"}]})


urlpatterns = [
    path("docs", TemplateView.as_view(template_name="agenthost/docs.html")),
    path("docs/", RedirectView.as_view(url="../docs")),
    path(_DOCUMENT, _serve_document),
]
