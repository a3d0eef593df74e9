"""Who a request runs as, under each provider."""

import dataclasses
import json

import httpx
import pytest

import agenthost
from sessions_app.models import ApiKey, EndUser, Turn
from sessions_app.stores import keys
from tests.support.client import refusal, text
from tests.support.database import everything_stored, new_key, rows

USER = "x-agent-user-id"


@pytest.fixture(autouse=True)
def whoami():
    @agenthost.agent("whoami", default=True)
    async def run(turn):
        yield json.dumps([turn.tenant, turn.user_id, turn.call_id])


@pytest.fixture
def hosted(settings):
    settings.AGENTHOST_MODE = "hosted"
    return settings


def seen_as(caller, **fields):
    return tuple(json.loads(text(caller.say(**fields))))


def test_local_mode_runs_without_a_header_as_the_anonymous_user(api):
    assert seen_as(api.user()) == ("default", None, None)


def test_local_mode_ignores_a_bearer_token_unless_it_is_one_of_ours(api):
    assert seen_as(api.user("alice", key="sk-anything")) == ("default", "alice", None)
    assert seen_as(api.user("alice", key=new_key("acme"))) == ("acme", "alice", None)
    assert api.user("alice", key="ahk_wrong").refusal() == (401, "invalid_api_key")


def test_hosted_mode_needs_a_key_and_a_user(api, hosted):
    key = new_key("acme")
    for wrong in (None, "sk-anything", key[:-1], new_key("acme", operator=True)):
        assert api.user("alice", key=wrong).refusal() == (401, "invalid_api_key")
    assert api.user(key=key).refusal() == (400, "missing_user_identity")
    assert rows(EndUser) == []
    assert seen_as(api.user("alice", key=key)) == ("acme", "alice", None)


def test_a_key_is_stored_as_a_digest_and_stops_working_when_revoked(api, hosted):
    key = new_key()
    caller = api.user("alice", key=key)
    caller.say()
    assert key.encode() not in everything_stored()

    keys.revoke(ApiKey.objects.get(), actor="test")

    assert caller.refusal() == (401, "invalid_api_key")


def test_a_gateway_that_names_no_user_is_a_server_fault(api, hosted):
    hosted.AGENTHOST_IDENTITY = "platform"
    assert api.user().refusal() == (500, "missing_user_identity")
    assert rows(EndUser) == rows(Turn) == []
    assert seen_as(api.user("alice")) == ("default", "alice", None)


def test_the_legacy_header_counts_only_without_the_new_one(api):
    legacy = {"x-agent-user-isolation-key": "old", "x-agent-chat-isolation-key": "chat"}
    assert seen_as(api.user(headers=legacy))[1] == "old"
    assert seen_as(api.user("new", headers=legacy))[1] == "new"
    assert seen_as(api.user(headers={"x-agent-chat-isolation-key": "chat"}))[1] is None


def test_the_body_is_never_identity(alice):
    claims = {"user": "bob", "safety_identifier": "bob", "metadata": {"user_id": "bob", "tenant": "other"}}
    assert seen_as(alice, **claims) == ("default", "alice", None)


@pytest.mark.parametrize(
    "user", ["a/b", "a\\b", "a\tb", "a\x85b", "C:x", ".", "...", "", "x" * 257, b"\xff\xfe"], ids=ascii
)
def test_a_user_id_that_is_no_path_segment_is_refused(api, user):
    sent = user if isinstance(user, bytes) else user.encode()
    assert api.user(headers={USER: sent}).refusal() == (400, "invalid_user_id")
    assert rows(EndUser) == []


def test_a_user_header_sent_twice_is_refused(api):
    reply = httpx.post(f"{api.url}/v1/responses", json={"input": "hi"}, headers=[(USER, "a"), (USER, "a")])
    assert refusal(reply) == (400, "invalid_user_id")


@pytest.mark.parametrize(
    "user", ["auth0|1", "urn:acme:7", "a+b@example.com", "Zoë 山田", "x" * 256, "a'%s--"]
)
def test_a_user_id_is_kept_exactly(api, user):
    assert seen_as(api.user(headers={USER: user.encode()}))[1] == user
    assert [row.user_id for row in rows(EndUser)] == [user]


def test_the_call_id_reaches_the_agent_and_the_record(api):
    assert seen_as(api.user("alice", headers={"x-agent-foundry-call-id": "call 7/x"}))[2] == "call 7/x"
    assert rows(Turn)[0].call_id == "call 7/x"
    too_long = api.user("alice", headers={"x-agent-foundry-call-id": "x" * 1025})
    assert too_long.refusal() == (400, "invalid_call_id")


@pytest.mark.parametrize("name", ["tenant", "user_id", "call_id", "claims"])
def test_an_agent_cannot_change_the_identity(alice, name):
    @agenthost.agent("impostor")
    async def impostor(turn):
        with pytest.raises(AttributeError):
            setattr(turn, name, "bob")
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(turn._identity, name, "bob")
        with pytest.raises(TypeError):
            turn.claims["sub"] = "bob"
        yield "refused"

    assert text(alice.say(model="impostor")) == "refused"


def by_cookie(request):
    name = request.COOKIES.get("name")
    return agenthost.Identity(tenant="cookies", user_id=name) if name else None


async def by_cookie_async(request):
    return by_cookie(request)


@pytest.mark.parametrize("provider", ["by_cookie", "by_cookie_async"])
def test_a_custom_provider_names_the_caller_or_refuses(api, hosted, provider):
    hosted.AGENTHOST_IDENTITY = f"{__name__}.{provider}"
    assert seen_as(api.user("ignored", headers={"cookie": "name=carol"})) == ("cookies", "carol", None)
    assert api.user("carol").refusal() == (401, "invalid_credentials")
    assert api.user(headers={"cookie": "name=../x"}).refusal() == (400, "invalid_user_id")


def test_only_listed_origins_may_call_from_a_page(api, settings):
    settings.AGENTHOST_CORS_ORIGINS = ("https://app.example",)
    listed = api.user("alice", headers={"origin": "https://app.example"})
    asked = listed.http.options("/responses", headers={"access-control-request-headers": "authorization"})

    assert (asked.status_code, asked.headers["access-control-allow-headers"]) == (204, "authorization")
    for reply in (asked, listed.post(), listed.post(stream=True), listed.post(5)):
        assert reply.headers["access-control-allow-origin"] == "https://app.example"
    other = api.user("alice", headers={"origin": "https://app.example.evil.example"}).post()
    assert refusal(other) == (403, "origin_not_allowed")
    assert "access-control-allow-origin" not in other.headers


def test_probes_answer_under_any_host_name_and_the_api_does_not(api):
    caller = api.user("alice", headers={"host": "pod-7.internal"})
    assert caller.refusal() == (400, "invalid_host")
    for probe in ("liveness", "readiness"):
        assert caller.http.get(f"{api.url}/{probe}").status_code == 200
