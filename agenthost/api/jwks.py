"""An identity provider's public keys. Those that are known keep working while it is down."""

import asyncio
import json
import logging
import time
import urllib.request
from concurrent.futures import Future
from contextlib import suppress
from functools import cache

import jwt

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


class Keys:
    def __init__(self, url: str) -> None:
        self._url = url
        self._keys: dict[str, jwt.PyJWK] = {}
        self._fetched_at = self._started_at = self._missed_at = float("-inf")
        self._fetching: Future[None] | None = None

    async def get(self, key_id: str | None) -> jwt.PyJWK:
        """Raises PyJWKClientError if the provider has no such key, and a 503 if that cannot be known."""
        now = time.monotonic()
        key = self._usable(key_id)
        if now > self._fetched_at + FRESH_SECONDS or (key is None and now > self._missed_at + PAUSE_SECONDS):
            self._missed_at = now if key is None and self._keys else self._missed_at
            self._start_fetching()
        if key is None and self._fetching and (left := self._started_at + WAIT_SECONDS - now) > 0:
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.shield(asyncio.wrap_future(self._fetching)), left)
        if key := key or self._usable(key_id):
            return key
        if self._fetched_at < self._started_at:
            message = "The identity provider's keys cannot be fetched."
            raise ApiError(503, "identity_provider_unavailable", message, retry_after=PAUSE_SECONDS)
        raise jwt.PyJWKClientError("No such key.")

    def _usable(self, key_id: str | None) -> jwt.PyJWK | None:
        age = time.monotonic() - self._fetched_at
        return self._keys.get(key_id or "") if age < FRESH_SECONDS + conf().jwt_stale_keys_seconds else None

    def _start_fetching(self) -> None:
        now, failed = time.monotonic(), self._fetched_at < self._started_at
        under_way = (
            self._fetching and not self._fetching.done() and now < self._started_at + 3 * FETCH_SECONDS
        )
        if not under_way and not (failed and now < self._started_at + PAUSE_SECONDS):
            self._started_at = now
            self._fetching = threads.for_sign_in(self._fetch)

    def _fetch(self) -> None:
        try:
            keys = jwt.PyJWKSet.from_dict(json.loads(_download(self._url))).keys
            # No token is accepted with a shared secret, so a set of those must not replace keys that work.
            public = [key for key in keys if key.key_type != "oct" and key.public_key_use in ("sig", None)]
            signing = {key.key_id: key for key in public if key.key_id}
            if not signing:
                raise ValueError("It has no signing key with an id.")
        except Exception as error:
            logger.warning("The keys at AGENTHOST_JWT_JWKS_URL cannot be used: %r", error)
        else:
            self._keys, self._fetched_at = signing, time.monotonic()


@cache
def keys_at(url: str) -> Keys:
    return Keys(url)


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """One could lead from https to http."""

    def redirect_request(self, *_: object) -> None:
        return None


def _download(url: str) -> bytes:
    """PyJWT's own client has no limit on size, or on the time that a trickle may take."""
    deadline, body = time.monotonic() + FETCH_SECONDS, b""
    with urllib.request.build_opener(_NoRedirects).open(url, timeout=FETCH_SECONDS) as reply:
        while piece := reply.read1(2**16):
            body += piece
            if len(body) > MOST_BYTES or time.monotonic() > deadline:
                raise ValueError("The answer is too large or too slow.")
    return body
