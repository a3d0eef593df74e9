"""Local mode trusts every caller, so it answers only those on this machine."""

import ipaddress
from contextlib import suppress

from django.http import HttpRequest, HttpResponse
from django.http.request import split_domain_port
from django.utils.deprecation import MiddlewareMixin

from agenthost.api.rendering import error_page, error_response
from agenthost.protocol.errors import ApiError
from sessions_app.conf import conf

# What proxies and tunnels add to a request.
_FORWARDING = (
    "forwarded", "via", "x-forwarded-", "x-real-ip", "x-client-ip", "x-cluster-client-ip", "x-original-",
    "x-envoy-", "true-client-ip", "cf-connecting-ip", "fly-client-ip", "tailscale-",
)  # fmt: skip


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        address = ipaddress.ip_address(host.strip("[]"))
        return (getattr(address, "ipv4_mapped", None) or address).is_loopback
    return host == "localhost" or host.endswith(".localhost")


def check(request: HttpRequest) -> None:
    if not conf().hosted and (why := _why_not_local(request)):
        message = f"Local mode trusts every caller, and {why}. To serve others, set AGENTHOST_MODE=hosted."
        raise ApiError(403, "not_local", message)


def _why_not_local(request: HttpRequest) -> str | None:
    names = (key[5:].lower().replace("_", "-") for key in request.META if key.startswith("HTTP_"))
    if header := next((name for name in names if name.startswith(_FORWARDING)), None):
        return f"this request was forwarded: it has the header {header}"
    # On its default settings nginx adds no header, and is the only caller that still speaks HTTP/1.0.
    if (
        getattr(request, "scope", {}).get("http_version") == "1.0"
        or request.META.get("SERVER_PROTOCOL") == "HTTP/1.0"
    ):
        return "this request is HTTP/1.0, as from a proxy"
    if not is_loopback(request.META.get("REMOTE_ADDR", "")):
        return "this request comes from another machine"
    if not is_loopback(split_domain_port(request.get_host())[0]):
        return "this request names another host"
    return None


class LocalOnlyMiddleware(MiddlewareMixin):
    """For the admin, the operator API and the docs. IdentityMiddleware calls `check` for the rest."""

    def process_request(self, request: HttpRequest) -> HttpResponse | None:
        try:
            check(request)
        except ApiError as error:
            wants_page = "text/html" in request.headers.get("accept", "")
            return error_page(error) if wants_page else error_response(error)
        return None
