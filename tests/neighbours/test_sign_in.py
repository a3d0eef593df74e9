"""An identity provider that is down, slow or sends nonsense."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from agenthost.api import issuers, jwks
from sessions_app.conf import conf
from tests.support import agents
from tests.support.client import refusal
from tests.support.jwks import Issuer, new_key
from tests.support.servers import wait_until

pytestmark = pytest.mark.sqlite_only
UNAVAILABLE = (503, "identity_provider_unavailable")
INVALID = (401, "invalid_token")


FAULTS = {
    "hangs up": lambda request: None,
    "not HTTP": lambda request: request.wfile.write(b"\x00\xff\r\n"),
    "an error": lambda request: request.reply(b"{}", 500),
    "endless redirects": lambda request: request.reply(b"", 302, location="/moved"),
    "a web page": lambda request: request.reply(b"<html>Back soon</html>"),
    "not text": lambda request: request.reply(b"\xff\xfe\xfd"),
    "a list": lambda request: request.reply(b"[]"),
    "no keys": lambda request: request.reply(b'{"keys": []}'),
    "not keys": lambda request: request.reply(b'{"keys": [1, null]}'),
    "a broken key": lambda request: request.reply(b'{"keys": [{"kid": "a", "kty": "EC", "x": 1}]}'),
    "a shared secret": lambda request: request.reply(b'{"keys": [{"kid": "a", "kty": "oct", "k": "YQ"}]}'),
    "deep": lambda request: request.reply(b"[" * 100_000),
    "too large": lambda request: request.publish(padding=b" " * jwks.MOST_BYTES),
}


@pytest.fixture
def clock(monkeypatch):
    """The cache's clock, which moves only when the test moves it."""
    clock = SimpleNamespace(now=0)

    def monotonic():
        clock.now += 1e-6
        return clock.now

    monkeypatch.setattr(jwks, "time", SimpleNamespace(monotonic=monotonic))
    monkeypatch.setattr(jwks, "WAIT_SECONDS", 60)  # A busy machine is not a slow provider.
    return clock


@pytest.fixture
def issuer(api, settings, clock):
    agents.recall()
    with Issuer() as issuer:
        issuer.configure(settings)
        yield issuer


def sign_in(api, token):
    reply = api.user(key=token).http.get("/models")
    return 200 if reply.status_code == 200 else refusal(reply)


def fetch_ends():
    jwks.keys_of(issuers.named_by(conf().jwt_issuer))._fetching.result(60)


@pytest.mark.parametrize("fault", FAULTS)
def test_known_keys_outlast_nonsense_for_the_stated_time(api, issuer, clock, fault, caplog):
    token = issuer.token()
    assert sign_in(api, token) == 200

    issuer.fault = FAULTS[fault]
    clock.now = jwks.FRESH_SECONDS + conf().jwt_stale_keys_seconds - 60
    assert sign_in(api, token) == 200
    fetch_ends()
    assert "AGENTHOST_JWT_JWKS_URL cannot be used" in caplog.text
    assert sign_in(api, token) == 200
    assert sign_in(api, issuer.token(key=new_key())) == INVALID
    # It may be a new key, and a 401 would sign its user out.
    assert sign_in(api, issuer.token(key_id="unknown")) == UNAVAILABLE

    clock.now += 120
    assert sign_in(api, token) == UNAVAILABLE

    issuer.fault = None
    clock.now += jwks.PAUSE_SECONDS
    assert sign_in(api, token) == 200


def test_a_provider_that_is_gone(api, issuer, clock, settings):
    settings.AGENTHOST_JWT_STALE_KEYS_SECONDS = 100
    alice = api.user(key=issuer.token())
    first = alice.say()
    issuer.close()
    clock.now = jwks.FRESH_SECONDS + 99
    assert alice.say(after=first)["status"] == "completed"
    clock.now += 2
    reply = alice.post()
    assert (refusal(reply), reply.headers["retry-after"]) == (UNAVAILABLE, "5")


def test_a_provider_that_hangs_holds_up_nobody(api, issuer, clock, monkeypatch):
    known = issuer.token()
    assert sign_in(api, known) == 200
    released = threading.Event()
    issuer.fault = lambda request: released.wait() and request.publish()
    # The fetch cannot end by itself, so every answer below came without it.
    monkeypatch.setattr(jwks, "FETCH_SECONDS", 600)
    monkeypatch.setattr(jwks, "WAIT_SECONDS", 0.2)
    issuer.rotate()
    clock.now += jwks.FRESH_SECONDS
    try:
        with ThreadPoolExecutor(20) as pool:
            got = list(pool.map(lambda token: sign_in(api, token), [known, issuer.token()] * 20))
        assert got == [200, UNAVAILABLE] * 20
        wait_until(lambda: issuer.fetches > 1)
    finally:
        released.set()
    fetch_ends()
    assert (sign_in(api, issuer.token()), issuer.fetches) == (200, 2)


@pytest.mark.parametrize("drip", [b"", b" "], ids=["silence", "a trickle"])
def test_an_answer_that_never_ends_is_given_up(api, issuer, monkeypatch, drip, caplog):
    over = threading.Event()

    def never_end(request):
        request.reply(b"")
        while not over.wait(0.02):
            request.wfile.write(drip)

    monkeypatch.setattr(jwks, "time", time)
    monkeypatch.setattr(jwks, "FETCH_SECONDS", 0.3)
    issuer.fault = never_end
    try:
        assert sign_in(api, issuer.token()) == UNAVAILABLE
        assert "AGENTHOST_JWT_JWKS_URL cannot be used" in caplog.text
    finally:
        over.set()


@pytest.mark.parametrize(("fault", "answer"), [(None, INVALID), (FAULTS["an error"], UNAVAILABLE)])
def test_unknown_key_ids_do_not_flood_the_provider(api, issuer, fault, answer):
    assert sign_in(api, issuer.token()) == 200
    issuer.fault = fault
    assert {sign_in(api, issuer.token(key_id=f"made-up-{n}")) for n in range(10)} == {answer}
    assert issuer.fetches == 2


def test_a_withdrawn_key_stops_working(api, issuer, clock):
    old = issuer.token()
    assert sign_in(api, old) == 200
    issuer.keys.clear()
    issuer.rotate()
    clock.now += jwks.FRESH_SECONDS
    sign_in(api, old)
    fetch_ends()
    assert (sign_in(api, old), sign_in(api, issuer.token())) == (INVALID, 200)
