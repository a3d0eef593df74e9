"""An identity provider's public keys. Those that are known keep working while it is down."""

import asyncio
import json
import logging
import time
import urllib.request
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urljoin, urlsplit

import jwt

from agenthost.api.issuers import Issuer
from agenthost.protocol.errors import ApiError
from agenthost.runtime import threads
from sessions_app.conf import conf

logger = logging.getLogger(__name__)

FRESH_SECONDS = 300
# The least time between two fetches, so that made-up key ids cannot flood the provider.
PAUSE_SECONDS = 5
FETCH_SECONDS = 10
WAIT_SECONDS = 3
MOST_BYTES = 2**20
MOST_REDIRECTS = 3
# How many keys one token may be tried against, when it or they have no id.
MOST_TRIES = 10

Claims = dict[str, Any]
# A token's claims, or None if this key has not signed it.
Decode = Callable[[jwt.PyJWK], Claims | None]


class Keys:
    def __init__(self, url: str, setting: str, *, discover: bool) -> None:
        """With `discover`, `url` is the issuer's own."""
        self._url, self._setting, self._discover = url, setting, discover
        self._keys: list[jwt.PyJWK] = []
        self._fetched_at = self._started_at = self._missed_at = float("-inf")
        self._fetching: Future[None] | None = None

    async def verify(self, key_id: str | None, decode: Decode) -> Claims:
        """Raises a 401 if no key of the provider has signed the token, and a 503 if that cannot be known."""
        now = time.monotonic()
        if is_due := now > self._fetched_at + FRESH_SECONDS:
            self._start_fetching()
        if claims := self._try_known(key_id, decode):
            return claims
        if not is_due and now > self._missed_at + PAUSE_SECONDS:
            self._missed_at = now
            self._start_fetching()
        if self._fetching and (left := self._started_at + WAIT_SECONDS - now) > 0:
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.shield(asyncio.wrap_future(self._fetching)), left)
        if claims := self._try_known(key_id, decode):
            return claims
        if self._fetched_at < self._started_at:
            message = f"The identity provider's keys cannot be fetched. Check {self._setting}, and the log."
            raise ApiError(503, "identity_provider_unavailable", message, retry_after=PAUSE_SECONDS)
        raise self._not_signed()

    def _try_known(self, key_id: str | None, decode: Decode) -> Claims | None:
        """None if a key that is not known yet may have signed the token."""
        if time.monotonic() - self._fetched_at >= FRESH_SECONDS + conf().jwt_stale_keys_seconds:
            return None
        named = [key for key in self._keys if key_id and key.key_id == key_id]
        for key in (named or [key for key in self._keys if not (key_id and key.key_id)])[:MOST_TRIES]:
            if claims := decode(key):
                return claims
        if named:
            raise self._not_signed()
        return None

    def _not_signed(self) -> ApiError:
        message = f"The bearer token is not signed by a key that was found through {self._setting}."
        return ApiError(401, "invalid_token", message)

    def _start_fetching(self) -> None:
        now, failed = time.monotonic(), self._fetched_at < self._started_at
        under_way = (
            self._fetching and not self._fetching.done() and now < self._started_at + 3 * FETCH_SECONDS
        )
        if not under_way and not (failed and now < self._started_at + PAUSE_SECONDS):
            self._started_at = now
            self._fetching = threads.for_sign_in(self._fetch)

    def _fetch(self) -> None:
        deadline = time.monotonic() + FETCH_SECONDS
        try:
            url = _discovered(self._url, deadline) if self._discover else self._url
            keys = jwt.PyJWKSet.from_dict(json.loads(_download(url, deadline))).keys
            # No token is accepted with a shared secret, so a set of those must not replace keys that work.
            signing = [key for key in keys if key.key_type != "oct" and key.public_key_use in ("sig", None)]
            if not signing:
                raise ValueError("It has no public signing key.")
        except Exception as error:
            logger.warning("The keys at %s cannot be used: %r", self._setting, error)
        else:
            self._keys, self._fetched_at = signing, time.monotonic()


def keys_of(issuer: Issuer) -> Keys:
    if issuer.jwks_url:
        return _keys(issuer.jwks_url, issuer.setting("jwks_url"), discover=False)
    return _keys(issuer.issuer, issuer.setting("issuer"), discover=True)


_keys = cache(Keys)


def _discovered(issuer: str, deadline: float) -> str:
    """Where the issuer's OpenID configuration says that its keys are."""
    document = json.loads(_download(f"{issuer.rstrip('/')}/.well-known/openid-configuration", deadline))
    if document.get("issuer") != issuer:
        raise ValueError(f"Its OpenID configuration is that of the issuer {document.get('issuer')!r:.200}.")
    url = document.get("jwks_uri")
    # Google, for one, keeps its keys on another host.
    if not isinstance(url, str) or not (url.startswith("https://") or _stays(issuer, url)):
        raise ValueError(f"Its jwks_uri is {url!r:.200}, which is neither HTTPS nor on the issuer's server.")
    return url


def _stays(start: str, target: str) -> bool:
    """Whether `target` is on the same server, and no less protected."""
    old, new = urlsplit(start), urlsplit(target)
    return new.netloc.lower() == old.netloc.lower() and new.scheme in (old.scheme, "https")


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would follow one anywhere, and read its body without a limit."""

    def redirect_request(self, *_: object) -> None:
        return None


def _download(url: str, deadline: float) -> bytes:
    for _ in range(MOST_REDIRECTS + 1):
        try:
            return _read(url, deadline)
        except HTTPError as error:
            error.close()
            if error.code not in (301, 302, 303, 307, 308) or "location" not in error.headers:
                raise
            target = urljoin(url, error.headers["location"])
        if not _stays(url, target):
            raise ValueError(f"It redirects to another server. If you trust {target!r:.200}, set that URL.")
        url = target
    raise ValueError(f"It redirects more than {MOST_REDIRECTS} times.")


def _read(url: str, deadline: float) -> bytes:
    """PyJWT's own client has no limit on size, or on the time that a trickle may take."""
    body, left = b"", max(deadline - time.monotonic(), 0.001)
    request = urllib.request.Request(
        url, headers={"user-agent": "agenthost"}
    )  # CDNs often block urllib's own.
    with urllib.request.build_opener(_NoRedirects).open(request, timeout=left) as reply:
        while piece := reply.read1(2**16):
            body += piece
            if len(body) > MOST_BYTES or time.monotonic() > deadline:
                raise ValueError("The answer is too large or too slow.")
    return body
