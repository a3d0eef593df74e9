"""A webhook's URL, taken apart. No error quotes it, since it may hold credentials."""

import base64
import re
from dataclasses import dataclass, field
from ipaddress import IPv6Address
from urllib.parse import unquote_to_bytes, urlsplit

from agenthost.webhooks.addresses import HOST_NAME

MAX_URL = 2000
_PORTS = {"http": 80, "https": 443}


class BadUrl(ValueError):
    """The message is meant for the operator."""


@dataclass(frozen=True, kw_only=True)
class Target:
    scheme: str
    host: str
    port: int
    path: str = field(repr=False)
    query: str = field(repr=False)
    # The Authorization header, if the URL has a user name.
    authorization: str = field(repr=False)

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == _PORTS[self.scheme] else f"{host}:{self.port}"

    @property
    def origin(self) -> str:
        """All that goes into logs. Some services put a token into the path."""
        return f"{self.scheme}://{self.authority}"


def parse(url: str) -> Target:
    if len(url) > MAX_URL:
        raise BadUrl(f"A webhook's URL has at most {MAX_URL} characters.")
    if not re.fullmatch(r"[!-\[\]-~]*", url):
        raise BadUrl("A webhook's URL is ASCII, with no spaces or backslashes. Percent-encode the rest.")
    if not url.lower().startswith(("https://", "http://")):
        raise BadUrl("A webhook's URL starts with https:// or http://.")
    if "#" in url:
        raise BadUrl("A webhook's URL has no fragment. Write # as %23.")
    try:
        parts = urlsplit(url)
        host, port = parts.hostname or "", parts.port
        if port == 0 or not _is_host(host):
            raise ValueError
    except ValueError:
        raise BadUrl("A webhook's URL needs a valid host, and any port is from 1 to 65535.") from None
    login = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
    return Target(
        scheme=parts.scheme,
        host=host,
        port=port or _PORTS[parts.scheme],
        path=parts.path or "/",
        query=parts.query,
        authorization="" if parts.username is None else f"Basic {base64.b64encode(login).decode()}",
    )


def _is_host(host: str) -> bool:
    """Raises ValueError for a malformed IPv6 address, or a label that is too long."""
    if ":" in host:
        return IPv6Address(host).scope_id is None
    return bool(HOST_NAME.fullmatch(host)) and len(host.encode("idna")) <= 254
