"""The landing page, and the chat, which is served only where a typed name is trusted."""

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST, require_safe

from agenthost.api import providers
from agenthost.frontend.files import FOLDER, security_policy

ASSETS = sorted(f"chat/{file.name}" for file in (FOLDER / "chat").iterdir())
# Not from `mimetypes`, since a system's table may call JavaScript plain text.
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


@require_safe
def home(request: HttpRequest) -> HttpResponse:
    return render(request, "agenthost/home.html", {"has_chat": providers.trusts_typed_names()})


@require_safe
@never_cache
def chat_file(request: HttpRequest, name: str) -> HttpResponse:
    if not providers.trusts_typed_names():
        return _no_chat(request)
    return HttpResponse(
        (FOLDER / name).read_bytes(),
        content_type=f"{_TYPES[name.rpartition('.')[2]]}; charset=utf-8",
        headers={"content-security-policy": security_policy()},
    )


@csrf_exempt  # It changes nothing, and gives no credential.
@require_POST
def chat_session(request: HttpRequest) -> HttpResponse:
    """Where a site would answer with its user's token. With none, the page sends the typed name."""
    if not providers.trusts_typed_names():
        return _no_chat(request)
    return JsonResponse({"host": request.path.removesuffix("/chat/session")})


def _no_chat(request: HttpRequest) -> HttpResponse:
    return render(request, "agenthost/home.html", {"wanted_chat": True}, status=404)
