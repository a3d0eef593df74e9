"""The headers that say how a turn's request is to be understood."""

from django.core.exceptions import DisallowedHost
from django.http import HttpRequest
from django.utils.encoding import escape_uri_path

from agenthost.api import headers
from agenthost.protocol.errors import invalid
from agenthost.protocol.request import PLAIN, Delivery
from sessions_app.conf import conf

PAUSES_HEADER = "x-agent-pauses"
KEY_HEADER = "idempotency-key"
RETRY_HEADER = "x-stainless-retry-count"
MAX_LENGTH = 1024


def from_headers(request: HttpRequest, *, is_chat: bool = False) -> Delivery:
    asked, client = _single(request, PAUSES_HEADER), headers.first(request, "user-agent")
    pauses = (asked or ("text" if is_chat else "items")).lower()
    if pauses not in ("text", "items"):
        raise invalid(PAUSES_HEADER, "must be text or items")
    retries, is_litellm = headers.first(request, RETRY_HEADER), client.startswith("litellm/")
    delivery = Delivery(
        is_chat=is_chat,
        chat_id=_single(request, conf().chat_header.lower()) if conf().chat_header else None,
        pauses_as_text=pauses == "text",
        # The AI SDK answers approvals, but refuses a consent request's item, or drops it with its link.
        consent_as_text=not asked and "ai-sdk" in client,
        # LiteLLM's bridge fails on any annotation but a `url_citation`.
        files_url=_files_url(request) if pauses == "text" or (not asked and is_litellm) else None,
        idempotency_key=_single(request, KEY_HEADER),
        is_retry=retries.isdigit() and bool(retries.strip("0")),
        # LiteLLM makes a 500 of a failed response, and then it and its own client each try three times.
        retries_failures=is_chat or is_litellm,
    )
    return PLAIN if delivery == PLAIN else delivery  # Open streams then share one.


def _files_url(request: HttpRequest) -> str:
    root = request.path.removesuffix("/responses").removesuffix("/chat/completions").removesuffix("/v1")
    path = escape_uri_path(f"{root}/v1/files")
    try:
        return f"{'https' if request.scheme in ('https', 'wss') else 'http'}://{request.get_host()}{path}"
    except DisallowedHost:
        return path


def _single(request: HttpRequest, name: str) -> str | None:
    sent = set(headers.values(request, name))
    if len(sent) > 1:
        raise invalid(name, "was sent twice, with different values")
    if len(value := b"".join(sent)) > MAX_LENGTH:
        raise invalid(name, f"may have at most {MAX_LENGTH} characters")
    return value.decode("latin-1") or None
