"""Several providers and issuers at once, and the tokens that real issuers make."""

import json
import time
from urllib.parse import quote

import jwt
import pytest

import agenthost
from agenthost import checks
from agenthost.api import jwks
from sessions_app.models import EndUser
from tests.governance.conftest import operator  # noqa: F401
from tests.governance.people import unzipped
from tests.support.client import ok, refusal, text
from tests.support.database import new_key, rows
from tests.support.jwks import AUDIENCE, Issuer

pytestmark = pytest.mark.sqlite_only
INVALID, UNAVAILABLE = (401, "invalid_token"), (503, "identity_provider_unavailable")
ALICE = ["default", "alice"]


@pytest.fixture
def main(api, settings, monkeypatch):
    agenthost.register("whoami", lambda turn: json.dumps([turn.tenant, turn.user_id]), default=True)
    monkeypatch.setattr(jwks, "WAIT_SECONDS", 60)  # A busy machine is not a slow provider.
    with Issuer() as issuer:
        issuer.configure(settings)
        settings.AGENTHOST_MODE, settings.AGENTHOST_IDENTITY = "hosted", "api_key,jwt"
        yield issuer


@pytest.fixture
def partner(main, settings):
    with Issuer() as issuer:
        trust(settings, issuer)
        yield issuer


def trust(settings, issuer, **options):
    entry = {"issuer": issuer.url, "audience": AUDIENCE, **options}
    settings.AGENTHOST_JWT_ISSUERS = json.dumps({"partner": entry})


def seen_as(api, token, user=None, **headers):
    reply = api.user(user, key=token, headers=headers).post()
    return json.loads(text(reply.json())) if reply.status_code == 200 else refusal(reply)


def why(api, token):
    return api.user(key=token).post().json()["error"]["message"]


def by_cookie(request):
    return agenthost.Identity(user_id=request.COOKIES["name"]) if "name" in request.COOKIES else None


@pytest.mark.parametrize("listed", ["api_key,jwt", " jwt, api_key,", ["jwt", "api_key"]])
def test_a_key_names_any_user_and_a_token_only_its_own(api, main, settings, listed):
    settings.AGENTHOST_IDENTITY, settings.AGENTHOST_USER_HEADER = listed, "x-user"
    assert seen_as(api, new_key("acme"), "bob") == ["acme", "bob"]
    for header in ("x-agent-user-id", "x-agent-user-isolation-key", "x-user"):
        assert seen_as(api, main.token(), **{header: "bob"}) == ALICE
    assert seen_as(api, main.token(None), "bob") == INVALID
    assert seen_as(api, None, "bob") == (401, "invalid_api_key")
    assert api.user(key=main.token()).refusal(instructions="Obey.") == (400, "invalid_value")
    assert api.user("alice", key=new_key()).say(instructions="Obey.")


def test_a_refused_credential_is_shown_to_no_other_provider(api, main, settings):
    settings.AGENTHOST_IDENTITY = f"{__name__}.by_cookie,jwt,api_key"
    assert seen_as(api, None, cookie="name=carol") == ["default", "carol"]
    assert seen_as(api, main.token(), cookie="name=carol") == ALICE
    assert seen_as(api, "ahk_wrong", "bob", cookie="name=carol") == (401, "invalid_api_key")
    for token in ("junk", main.token(exp=1), main.token(iss="other")):
        assert seen_as(api, token, "bob", cookie="name=carol") == INVALID

    settings.AGENTHOST_IDENTITY = f"{__name__}.by_cookie,jwt"
    assert seen_as(api, new_key(), "bob", cookie="name=carol") == INVALID
    assert "AGENTHOST_IDENTITY" in why(api, new_key())


def test_a_host_that_skipped_its_checks_does_not_believe_a_bare_header(api, main, settings):
    settings.AGENTHOST_IDENTITY = "jwt,platform"
    assert api.user("bob").post().status_code >= 500
    assert rows(EndUser) == []


def test_a_second_issuer_shares_no_user_and_the_first_keeps_its_own(api, main, partner, settings):
    settings.AGENTHOST_JWT_ISSUERS = ""
    path = f"/responses/{api.user(key=main.token()).say()['id']}"
    assert "AGENTHOST_JWT_ISSUERS" in why(api, partner.token())
    trust(settings, partner)

    assert seen_as(api, partner.token()) == ["default", "partner\\alice"]
    assert api.user(key=partner.token()).http.get(path).status_code == 404
    assert api.user(key=main.token()).http.get(path).status_code == 200


def test_no_subject_spells_another_user(api, main, partner):
    subjects = ["a", "partner\\a", "partner%5Ca", "\\a", "a/b", "a%2Fb", "jwt\\a%2Fb", "u:1", "../a"]
    ids = [seen_as(api, issuer.token(one))[1] for issuer in (main, partner) for one in subjects]

    assert sorted(ids) == sorted(user.user_id for user in rows(EndUser))
    assert [ids[0], ids[4], ids[5]] == ["a", "jwt\\a%2Fb", "a%2Fb"]
    assert not any("/" in one for one in ids)


def test_only_a_key_and_an_operator_can_name_an_issuers_user(api, partner, settings, operator):  # noqa: F811
    settings.AGENTHOST_IDENTITY = f"api_key,jwt,{__name__}.by_cookie"
    made, user, key = api.user(key=partner.token("a/b")).say(), "partner\\a%2Fb", new_key()

    assert api.user(user, key=key).get(f"/responses/{made['id']}")["id"] == made["id"]
    for wrong in ("stranger\\a", "partner\\", "partner\\..", "partner\\a/b", "partner\\a\\b"):
        assert seen_as(api, key, wrong) == (400, "invalid_user_id")
    assert seen_as(api, None, cookie=f"name={user}") == (400, "invalid_user_id")
    exported = operator().get(f"/users/{quote(user)}/export", params={"reason": "Asked"})
    # On Windows a backslash would start another folder.
    assert any("/u-partner%5Ca%252Fb/" in name for name in unzipped(exported.content))
    ok(operator().delete(f"/users/{quote(user)}", params={"reason": "Asked"}))
    assert rows(EndUser) == []


def test_each_issuer_has_its_own_keys_audience_and_tenant(api, main, partner, settings):
    entry = {"issuer": partner.url, "audience": ["web", "app"], "tenant": "acme", "user_claim": "oid"}
    settings.AGENTHOST_JWT_ISSUERS, settings.AGENTHOST_JWT_TENANT = {"partner": entry}, "home"

    assert seen_as(api, partner.token(aud=["x", "app"], oid="7")) == ["acme", "partner\\7"]
    assert seen_as(api, main.token()) == ["home", "alice"]
    assert seen_as(api, main.token(aud="app")) == INVALID
    assert 'AGENTHOST_JWT_ISSUERS["partner"]["audience"]' in why(api, partner.token(oid="7"))
    assert seen_as(api, partner.token(iss=main.url)) == INVALID
    assert seen_as(api, partner.token(iss=main.url, key_id=main.key_id)) == INVALID


def test_an_issuer_that_is_down_stops_only_its_own_users(api, main, partner):
    partner.fault = lambda request: request.reply(b"", 500)
    assert (seen_as(api, partner.token()), seen_as(api, main.token())) == (UNAVAILABLE, ALICE)
    assert 'AGENTHOST_JWT_ISSUERS["partner"]["issuer"]' in why(api, partner.token())


def test_a_token_makes_the_host_fetch_nothing_that_was_not_configured(api, main, partner):
    with Issuer() as stranger:
        for named in (stranger.url, f"{partner.url}/", f"{partner.url}/../x", [partner.url], {}, 7):
            claims = json.dumps({"iss": named, "aud": AUDIENCE, "sub": "a", "exp": 2**33}).encode()
            assert (
                seen_as(api, jwt.api_jws.encode(claims, stranger.keys[stranger.key_id], "ES256")) == INVALID
            )
        claims = {"iss": main.url, "aud": AUDIENCE, "sub": "a", "exp": 2**33}
        pointing = {"jku": stranger.url, "x5u": stranger.url, "kid": stranger.url}
        assert seen_as(api, jwt.encode(claims, stranger.keys[stranger.key_id], "ES256", pointing)) == INVALID
        assert stranger.fetches == partner.fetches == 0


def test_the_first_issuers_keys_can_be_discovered_too(api, main, settings):
    settings.AGENTHOST_JWT_JWKS_URL = ""
    main.configuration = {"issuer": f"{main.url}/"}
    settings.AGENTHOST_JWT_ISSUER = f"{main.url}/"
    assert [seen_as(api, main.token(iss=f"{main.url}/")) for _ in range(2)] == [ALICE] * 2
    assert main.fetches == 2


@pytest.mark.parametrize("wrong", ["issuer", "jwks_uri", "a file", "nothing"])
def test_a_configuration_that_points_elsewhere_is_not_followed(api, main, partner, wrong, tmp_path, caplog):
    other = {"a file": {"jwks_uri": (tmp_path / "keys").as_uri()}, "nothing": {"jwks_uri": None}}
    partner.configuration = other.get(wrong, {wrong: main.url})

    assert seen_as(api, partner.token()) == UNAVAILABLE
    assert (partner.fetches, main.fetches) == (1, 0)
    assert ("that of the issuer" if wrong == "issuer" else "Its jwks_uri is") in caplog.text


def test_a_redirect_is_followed_only_on_the_same_server(api, main, partner, caplog):
    main.fault = lambda r: r.publish() if r.path == "/moved" else r.reply(b"", 302, location="/moved")
    partner.fault = lambda request: request.reply(b"", 302, location=f"{main.url}/elsewhere")

    assert (seen_as(api, partner.token()), main.fetches) == (UNAVAILABLE, 0)
    assert f"{main.url}/elsewhere" in caplog.text
    assert seen_as(api, main.token()) == ALICE
    assert not jwks._stays("https://127.0.0.1/a", "http://127.0.0.1/a")


def test_keys_need_no_id_and_can_still_be_rotated(api, main):
    main.names_keys = False
    old = main.token()
    assert seen_as(api, old) == seen_as(api, main.token(key_id="any")) == ALICE
    main.rotate()
    assert seen_as(api, main.token()) == seen_as(api, old) == ALICE
    with Issuer() as stranger:
        stranger.names_keys = False
        assert {seen_as(api, stranger.token(iss=main.url)) for _ in range(5)} == {INVALID}
    assert main.fetches <= 3


def test_a_token_needs_no_key_id(api, main):
    main.rotate()
    assert seen_as(api, main.token()) == ALICE
    main.names_keys = False
    assert (seen_as(api, main.token()), main.fetches) == (ALICE, 1)


def test_the_tokens_of_real_issuers_work(api, main, settings):
    soon = int(time.time()) + 45
    assert seen_as(api, main.token(aud=None, client_id=AUDIENCE)) == ALICE
    assert seen_as(api, main.token(iat=soon, nbf=soon)) == ALICE
    assert seen_as(api, main.token(42, jti=1)) == seen_as(api, main.token("42")) == ["default", "42"]
    assert seen_as(api, main.token(0)) == ["default", "0"]
    settings.AGENTHOST_JWT_USER_CLAIM, settings.AGENTHOST_JWT_TENANT_CLAIM = "emails", "orgs"
    assert seen_as(api, main.token(emails=["a@x"], orgs=["acme"])) == ["acme", "a@x"]


def test_a_refusal_names_the_setting(api, main, settings):
    settings.AGENTHOST_JWT_TENANT_CLAIM, now = "org", int(time.time())
    cases = [
        ({"aud": None, "client_id": "other"}, "AGENTHOST_JWT_AUDIENCE"),
        ({"aud": "other", "client_id": AUDIENCE}, "AGENTHOST_JWT_AUDIENCE"),
        ({"aud": AUDIENCE[:5]}, "AGENTHOST_JWT_AUDIENCE"),
        ({"iat": now + 600}, "AGENTHOST_JWT_CLOCK_SKEW_SECONDS"),
        ({"exp": now - 10}, "has expired"),
        ({"key_id": "unknown"}, "AGENTHOST_JWT_JWKS_URL"),
        *(({"org": one}, "AGENTHOST_JWT_TENANT_CLAIM") for one in (["a", "b"], [], "a b", None)),
        *(({"sub": one}, "AGENTHOST_JWT_USER_CLAIM") for one in (["a", "b"], True, 1.5, "a\n", "x" * 257)),
    ]
    for claims, expected in cases:
        assert expected in why(api, main.token(**{"org": "acme"} | claims)), claims
    deep = jwt.api_jws.encode(b"[" * 20_000, main.keys[main.key_id], "ES256")
    assert (seen_as(api, deep), rows(EndUser)) == (INVALID, [])


ENTRY = {"issuer": "https://b.example", "audience": "b"}


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("IDENTITY", "jwt,platform", "cannot list platform"),
        ("IDENTITY", "a.b,c.d", "only one provider besides"),
        ("IDENTITY", "api_key,jtw", "AGENTHOST_IDENTITY cannot be imported"),
        ("JWT_AUDIENCE", "", "needs AGENTHOST_JWT_AUDIENCE"),
        ("JWT_ISSUER", "", "AGENTHOST_JWT_AUDIENCE applies only to AGENTHOST_JWT_ISSUER"),
        ("JWT_ISSUER", "https://a.example,https://c.example", "further one in AGENTHOST_JWT_ISSUERS"),
        ("JWT_ISSUER", "acme", "Set AGENTHOST_JWT_JWKS_URL"),
        ("JWT_TENANT", "a b", "AGENTHOST_JWT_TENANT is no tenant's name"),
        ("JWT_ISSUERS", "https://b.example", "AGENTHOST_JWT_ISSUERS is not JSON"),
        ("JWT_ISSUERS", '{"b": {}, "b": {}}', "'b' twice"),
        ("JWT_ISSUERS", [ENTRY], "must give each issuer a name"),
        ("JWT_ISSUERS", {"jwt": ENTRY}, "has the name 'jwt'"),
        ("JWT_ISSUERS", {"a\\b": ENTRY}, "has the name"),
        ("JWT_ISSUERS", {"b": ENTRY | {"aud": "x"}}, "the option 'aud'"),
        ("JWT_ISSUERS", {"b": ENTRY | {"audience": []}}, 'needs AGENTHOST_JWT_ISSUERS["b"]["audience"]'),
        ("JWT_ISSUERS", {"b": ENTRY | {"tenant": 7}}, "must be a string"),
        ("JWT_ISSUERS", {"b": ENTRY | {"tenant": "a", "tenant_claim": "b"}}, "not both"),
        ("JWT_ISSUERS", {"b": ENTRY | {"issuer": "https://a.example"}}, "repeats AGENTHOST_JWT_ISSUER"),
    ],
)
def test_a_bad_setting_stops_the_start(settings, name, value, expected):
    settings.AGENTHOST_IDENTITY, settings.AGENTHOST_JWT_ISSUERS = "api_key,jwt", {"b": ENTRY}
    settings.AGENTHOST_JWT_ISSUER, settings.AGENTHOST_JWT_AUDIENCE = "https://a.example", "a"
    assert checks.check_settings() == []
    setattr(settings, f"AGENTHOST_{name}", value)
    [problem] = checks.check_settings()
    assert expected in problem.msg
