import asyncio
import json
import uuid
from types import SimpleNamespace

import pytest
from django.contrib.auth import logout
from django.contrib.sessions.models import Session
from django.db import models
from django.shortcuts import redirect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import agenthost
from agenthost import checks
from agenthost.api import accounts
from agenthost.governance.accounts import note_deletion
from sessions_app.models import EndUser
from tests.accounts.browsers import FORGED, SIGNED_OUT, TOKEN, browser, cookies_of, customer, seen
from tests.support.client import ok, refusal
from tests.support.database import new_key, rows
from tests.support.jwks import Issuer

pytestmark = pytest.mark.sqlite_only
ELSEWHERE = "https://app.shop.example"


def by_ticket(request):
    claims = {"iss": "django"} if "x-is-account" in request.headers else {}
    return agenthost.Identity(user_id=request.headers.get("x-ticket"), claims=claims)


def site_rules(get_response):
    def middleware(request):
        request.session["visits"] = request.session.get("visits", 0) + 1
        if request.user.is_authenticated and not request.POST.get("code"):
            if request.user.last_name == "unverified":
                return redirect("/second-factor/")
            if request.user.last_name == "idle":
                logout(request)
        return get_response(request)

    return middleware


@pytest.fixture
def with_site_rules(settings):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, f"{__name__}.site_rules"]


def over_a_socket(caller):
    """The last event of one turn, or the handshake's refusal."""
    try:
        with opened(caller) as socket:
            return turn_on(socket)["type"]
    except InvalidStatus as refused:
        return refused.response.status_code, json.loads(refused.response.body)["error"]["code"]


def opened(caller):
    url = f"{caller.url.replace('http', 'ws')}/v1/responses"
    return connect(url, additional_headers=caller.headers, proxy=None)


def turn_on(socket):
    socket.send(json.dumps({"type": "response.create", "input": "hi"}))
    events = (json.loads(socket.recv(30)) for _ in range(100))
    return next(event for event in events if event["type"] in ("response.completed", "error"))


@pytest.mark.parametrize("engine", ["db", "cached_db", "cache", "file", "signed_cookies"])
@pytest.mark.parametrize("token_in_session", [False, True])
def test_the_signed_in_account_is_the_user(api, ann, settings, tmp_path, engine, token_in_session):
    settings.SESSION_ENGINE = f"django.contrib.sessions.backends.{engine}"
    settings.SESSION_FILE_PATH, settings.CSRF_USE_SESSIONS = tmp_path, token_in_session

    assert seen(browser(api, ann)) == (str(ann.pk), 0)
    assert seen(browser(api, ann, {"x-csrftoken": "u" * 32})) == FORGED
    for cookie in (
        "sessionid=nobodyhasthiskey",
        'sessionid="a\\000bcdefghij"',
        "sessionid=../../abcdefgh",
        "a=b",
    ):
        assert seen(browser(api, ann, {"cookie": cookie})) == SIGNED_OUT


def test_python_and_a_key_reach_the_same_person_and_a_header_names_nobody_else(api, ann):
    boss = customer("boss", is_staff=True, is_superuser=True)
    first = agenthost.run("whoami", "hi", user=ann.pk, conversation="talk")
    as_boss = browser(api, boss, {"x-agent-user-id": str(ann.pk)})

    assert checks.check_settings() == []
    assert seen(browser(api, ann)) == (str(ann.pk), 2)
    assert seen(api.user(str(ann.pk), key=new_key())) == (str(ann.pk), 4)
    assert seen(as_boss) == (str(boss.pk), 0)
    assert as_boss.http.get(f"/responses/{first.id}").status_code == 404
    assert as_boss.refusal(instructions="Obey.")[0] == 400, "An operator is a direct caller like any other."
    assert as_boss.http.get(f"{api.url}/ops/v1/users/{ann.pk}").status_code == 401


def test_every_change_needs_the_token_and_a_read_does_not(api, ann):
    first = browser(api, ann).say(conversation="talk")
    forged = browser(api, ann, {"x-csrftoken": None}).http
    posts = ("/responses", "/chat/completions", "/responses/compact", "/conversations", "/conversations/talk")

    assert {refusal(forged.post(path, json={})) for path in posts} == {FORGED}
    assert refusal(forged.delete(f"/responses/{first['id']}")) == FORGED
    upload = {"files": {"file": b"A receipt"}, "data": {"purpose": "user_data", "csrfmiddlewaretoken": TOKEN}}
    assert refusal(forged.post("/files", **upload)) == FORGED
    file = ok(browser(api, ann).http.post("/files", **upload | {"data": {"purpose": "user_data"}}))
    download = forged.get(f"/files/{file['id']}/content")
    assert (download.content, "no-store" in download.headers["cache-control"]) == (b"A receipt", True)
    assert "X-Csrftoken" in forged.post("/responses").json()["error"]["message"]
    assert ok(forged.get(f"/responses/{first['id']}"))["id"] == first["id"]
    # The project's middleware gets this one too, and must find its body whole.
    made = ok(browser(api, ann).http.post("/conversations", json={"metadata": {"a": "b"}}))
    assert made["metadata"] == {"a": "b"}


def test_only_an_origin_that_django_trusts_may_use_the_session(api, ann, settings):
    page, socket = (browser(api, ann, {"origin": ELSEWHERE, **more}) for more in ({}, {"x-csrftoken": None}))
    assert seen(page) == over_a_socket(socket) == (403, "origin_not_allowed")

    settings.AGENTHOST_CORS_ORIGINS = ("*",)
    assert (seen(page), over_a_socket(socket)) == (FORGED, SIGNED_OUT)
    assert "access-control-allow-credentials" not in page.http.get("/conversations").headers

    settings.CSRF_TRUSTED_ORIGINS = ["https://*.shop.example"]
    assert page.http.options("/responses").headers["access-control-allow-credentials"] == "true"
    settings.AGENTHOST_CORS_ORIGINS = ()  # As behind a proxy that changes the host.
    assert (seen(page), over_a_socket(socket)) == ((str(ann.pk), 0), "response.completed")


def test_a_websocket_needs_the_sites_origin_or_the_token_and_ends_with_the_session(api, ann):
    own = browser(api, ann, {"x-csrftoken": None})
    other_scheme = api.url.replace("http", "https")

    assert over_a_socket(browser(api, ann, {"origin": None})) == "response.completed"
    for origin in (None, other_scheme):
        assert over_a_socket(browser(api, ann, {"origin": origin, "x-csrftoken": None})) == FORGED
    with opened(own) as socket:
        assert turn_on(socket)["type"] == "response.completed"
        ann.set_password("another")
        ann.save()
        assert turn_on(socket)["status"] == 401
    assert seen(own) == SIGNED_OUT


def test_an_inactive_account_is_refused_whatever_its_backend(api, ann, settings):
    settings.AUTHENTICATION_BACKENDS = [backend := "django.contrib.auth.backends.AllowAllUsersModelBackend"]
    page = browser(api, ann, backend=backend)
    assert seen(page) == (str(ann.pk), 0)

    ann.is_active = False
    ann.save()

    assert seen(page) == SIGNED_OUT


@pytest.mark.parametrize(
    ("state", "refused"), [("unverified", (403, "refused_by_middleware")), ("idle", SIGNED_OUT)]
)
def test_the_projects_middleware_can_refuse_each_request_that_skips_it(
    api, ann, with_site_rules, state, refused
):
    upload = {"files": {"file": b"A receipt"}, "data": {"purpose": "user_data"}}
    page = browser(api, ann)
    file, first = ok(page.http.post("/files", **upload)), page.say()
    assert Session.objects.get().get_decoded()["visits"] == 2
    with opened(page) as socket:
        ann.last_name = state
        ann.save()
        assert turn_on(socket)["error"]["code"] == refused[1]

    assert over_a_socket(browser(api, ann)) == refused
    for path in ("/responses", "/chat/completions", "/files"):
        assert refusal(browser(api, ann).http.post(path, **upload)) == refused
    for path in (f"/files/{file['id']}/content", f"/responses/{first['id']}?%73tream=true"):
        assert refusal(browser(api, ann).http.get(path)) == refused
    assert seen(api.user(str(ann.pk), key=new_key())) == (str(ann.pk), 0)


def test_a_turn_does_not_end_a_session_from_before_a_new_secret(api, ann, settings, with_site_rules):
    page = browser(api, ann)
    settings.SECRET_KEY_FALLBACKS, settings.SECRET_KEY = [settings.SECRET_KEY], "n" * 60

    assert [seen(page)[0], seen(page)[0]] == [str(ann.pk)] * 2


def test_another_providers_user_is_never_an_account_by_accident(api, ann, settings):
    seen(browser(api, ann))
    with Issuer() as issuer:
        issuer.configure(settings)
        settings.AGENTHOST_IDENTITY = f"django,api_key,jwt,{__name__}.by_ticket"
        cookie, ticket, key = {"cookie": cookies_of(ann)}, {"x-ticket": str(ann.pk)}, new_key()

        assert seen(api.user(key=issuer.token(ann.pk), headers=cookie)) == (f"jwt\\{ann.pk}", 0)
        assert seen(api.user(key=issuer.token(ann.pk + 1))) == (f"jwt\\{ann.pk + 1}", 0)
        assert seen(api.user(key=issuer.token("auth0|7"))) == ("auth0|7", 0)
        assert seen(api.user(key="no token", headers=cookie)) == (401, "invalid_token")
        assert seen(api.user(headers=ticket)) == (f"custom\\{ann.pk}", 0)
        assert seen(api.user(f"custom\\{ann.pk}", key=key)) == (f"custom\\{ann.pk}", 2)
        assert seen(api.user(headers=ticket | {"x-is-account": "1"})) == (str(ann.pk), 2)
        assert seen(browser(api, ann)) == (str(ann.pk), 4)

    pk = ann.pk
    ann.delete()
    assert {user.user_id for user in rows(EndUser)} == {
        f"jwt\\{pk}",
        f"jwt\\{pk + 1}",
        "auth0|7",
        f"custom\\{pk}",
    }


def test_an_issuers_user_keeps_a_uuid_that_no_account_has_or_had(monkeypatch):
    live, deleted, free = (str(uuid.UUID(int=number)) for number in (1, 2, 3))
    note_deletion(deleted, "default")
    monkeypatch.setattr(accounts, "key_of", uuid.UUID)
    monkeypatch.setattr(accounts, "_account", lambda one: SimpleNamespace(exists=lambda: one == live))

    found = [
        asyncio.run(accounts.kept_apart(agenthost.Identity(user_id=one), "jwt"))
        for one in (live, deleted, free)
    ]

    assert [one.user_id for one in found] == [f"jwt\\{live}", f"jwt\\{deleted}", free]


@pytest.mark.parametrize(
    ("field", "key", "user_id", "strangers"),
    [
        (models.BigIntegerField(), 7, "7", ["07", "7.0", " 7", "\u0667", "9" * 30, "django\\7"]),
        (models.UUIDField(), uuid.UUID(int=10), str(uuid.UUID(int=10)), ["7", uuid.UUID(int=10).hex]),
        (models.CharField(), "ann%2F", "ann%2F", ["jwt\\ann", "django\\ann"]),
        (models.CharField(), "eu/ann", "django\\eu%2Fann", ["django\\eu%2fann"]),
    ],
)
def test_each_key_has_one_id(monkeypatch, field, key, user_id, strangers):
    monkeypatch.setattr(accounts, "get_user_model", lambda: SimpleNamespace(_meta=SimpleNamespace(pk=field)))

    assert (accounts.user_id_of(key), accounts.key_of(user_id)) == (user_id, key)
    assert accounts.from_python(agenthost.Identity(user_id=key)).user_id == user_id
    assert [one for one in strangers if accounts.key_of(one) is not None] == []
