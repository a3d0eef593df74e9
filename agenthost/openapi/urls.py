from functools import cache
from importlib import metadata, resources
from typing import Any

import yaml
from django.http import HttpRequest, HttpResponse
from django.urls import path
from django.views.decorators.http import require_safe
from django.views.generic import RedirectView, TemplateView

from agenthost.api.rendering import json_response

_DOCUMENT = "docs/openapi.json"


@cache
def document() -> dict[str, Any]:
    """One description, made of a file for what is shared and one for each API."""
    folder = resources.files(__package__)
    whole: dict[str, Any] = yaml.safe_load((folder / "shared.yaml").read_bytes())
    whole["info"]["version"] = metadata.version("agenthost")
    for name in ("responses.yaml", "ops.yaml"):
        part = yaml.safe_load((folder / name).read_bytes())
        whole["paths"] |= part["paths"]
        for kind, components in part["components"].items():
            whole["components"][kind] |= components
    return whole


@require_safe
def _serve_document(request: HttpRequest) -> HttpResponse:
    root = request.path.removesuffix(f"/{_DOCUMENT}")
    return json_response({**document(), "servers": [{"url": root or "/"}]})


urlpatterns = [
    path("docs", TemplateView.as_view(template_name="agenthost/docs.html")),
    path("docs/", RedirectView.as_view(url="../docs")),
    path(_DOCUMENT, _serve_document),
]
