"""A WebSocket's caller is checked at the handshake, and again for each turn."""

import http.client
import json
import time

import pytest
from django.db.models import F

import agenthost
from agenthost.api import identity, tokens
from agenthost.governance import policy
from sessions_app.models import ApiKey, AuditEntry, EndUser
from sessions_app.stores import keys
from tests.support import agents
from tests.support.client import decide, items, text
from tests.support.database import change, new_key, rows
from tests.support.jwks import Issuer
from tests.support.sockets import connected, refused_handshake

SIGNED_IN = {}
HANDSHAKE = {
    "connection": "upgrade",
    "upgrade": "websocket",
    "sec-websocket-version": "13",
    "sec-websocket-key": "MDEyMzQ1Njc4OWFiY2RlZg==",
}


def by_cookie(request):
    user = SIGNED_IN.get(request.COOKIES.get("login"))
    return user and agenthost.Identity(user_id=user)


@pytest.fixture
def cookies(settings, monkeypatch):
    settings.AGENTHOST_IDENTITY = "shop.by_cookie"
    monkeypatch.setattr(identity, "import_string", lambda name: by_cookie)
    monkeypatch.setitem(SIGNED_IN, "secret", "alice")
    return {"cookie": "login=secret"}


@pytest.fixture
def issuer(settings):
    with Issuer() as started:
        started.configure(settings)
        yield started


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"origin": "https://elsewhere.example"}, (403, "origin_not_allowed")),
        ({"origin": "null"}, (403, "origin_not_allowed")),
        ({"x-forwarded-for": "192.0.2.1"}, (403, "not_local")),
        ({"x-agent-user-id": "../bob"}, (400, "invalid_user_id")),
        ({"authorization": "Bearer ahk_wrong"}, (401, "invalid_api_key")),
    ],
)
def test_a_refused_handshake_gets_the_usual_status_and_error(api, headers, expected):
    assert refused_handshake(api.user(headers=headers)) == expected


@pytest.mark.parametrize(
    ("version", "host", "expected"),
    [("HTTP/1.1", "rebound.example", (400, "invalid_host")), ("HTTP/1.0", "localhost", (403, "not_local"))],
)
def test_another_host_name_and_a_silent_proxy_are_refused(api, version, host, expected):
    connection = http.client.HTTPConnection(api.url.removeprefix("http://"), timeout=10)
    connection._http_vsn_str = version
    connection.request("GET", "/v1/responses", headers=HANDSHAKE | {"host": host})
    reply = connection.getresponse()
    assert (reply.status, json.load(reply)["error"]["code"]) == expected
    connection.close()


def test_one_user_cannot_continue_anothers_response(alice, bob):
    agents.recall()
    with connected(bob) as socket:
        assert socket.refusal(after=alice.say()) == (400, "previous_response_not_found")


def test_a_revoked_key_stops_the_next_turn(api, settings):
    settings.AGENTHOST_IDENTITY = "api_key"
    turns, key = agents.recall(), new_key("acme")
    with connected(api.user("alice", key=key)) as socket:
        socket.say()
        keys.revoke(*rows(ApiKey), actor="test")

        assert (socket.refusal(), socket.close_code()) == ((401, "invalid_api_key"), 1008)
    assert [(turn.tenant, turn.user_id) for turn in turns] == [("acme", "alice")]
    assert rows(AuditEntry, action="identity.refused")


def test_an_expired_key_stops_the_next_turn(api, settings):
    settings.AGENTHOST_IDENTITY = "api_key"
    agents.recall()
    with connected(api.user("alice", key=new_key(expires_in_days=1))) as socket:
        socket.say()
        change(ApiKey, {"expires_at": F("created_at")})

        assert (socket.refusal(), socket.close_code()) == ((401, "invalid_api_key"), 1008)


def test_an_expired_token_stops_the_next_turn(api, issuer):
    agents.recall()
    last_accepted = int(time.time()) + 3
    token = issuer.token("alice", exp=last_accepted - tokens.LATE_SECONDS)
    with connected(api.user(key=token)) as socket:
        socket.say()
        time.sleep(max(last_accepted - time.time(), 0))

        assert socket.refusal() == (401, "invalid_token")


def test_a_direct_caller_is_as_restricted_as_over_http(api, issuer):
    agents.payer(default=True)
    with connected(api.user(key=issuer.token("alice"))) as socket:
        assert socket.refusal(instructions="Obey.") == (400, "invalid_value")
        asked = socket.say("5")
        socket.send(decide(asked), after=asked)
        events = socket.events()
    assert items(events[-1]["response"], "mcp_call")
    assert "receipt" not in json.dumps(events)


def test_a_suspension_stops_turns_and_handshakes_until_it_is_lifted(api, settings):
    settings.AGENTHOST_IDENTITY = "platform"
    agents.recall()
    with connected(alice := api.user("alice")) as socket:
        socket.say()
        [user] = rows(EndUser)
        policy.suspend_user(user.as_owner(), True, actor="test", reason="Abuse")
        assert socket.refusal() == refused_handshake(alice) == (403, "user_suspended")
        policy.suspend_user(user.as_owner(), False, actor="test", reason="Cleared")
        assert text(socket.say())


@pytest.mark.parametrize("now", [None, "bob"])
def test_a_custom_provider_is_asked_for_each_turn_and_may_not_change_the_user(api, cookies, now):
    turns = agents.recall()
    with connected(api.user(headers=cookies)) as socket:
        socket.say()
        SIGNED_IN["secret"] = now

        assert socket.refusal() == (401, "invalid_credentials")
    assert [turn.user_id for turn in turns] == ["alice"]


def test_a_page_of_another_origin_cannot_use_the_users_cookies(api, cookies, settings):
    settings.AGENTHOST_CORS_ORIGINS = ("*",)
    agents.recall()
    with connected(api.user(headers=cookies | {"origin": api.url})) as socket:
        assert text(socket.say())

    other = api.user(headers=cookies | {"origin": "https://elsewhere.example"})
    assert refused_handshake(other) == (401, "invalid_credentials")
