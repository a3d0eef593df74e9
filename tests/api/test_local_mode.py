"""Local mode trusts every caller, so it answers only this machine."""

import pytest
from django.test import Client

from sessions_app.models import ApiKey
from sessions_app.stores import keys
from tests.support import agents
from tests.support.client import refusal
from tests.support.database import new_key

NOT_LOCAL = (403, "not_local")
PATHS = ("/v1/conversations", "/conversations", "/metrics", "/admin/login/", "/ops/v1/users", "/docs")


@pytest.fixture(autouse=True)
def any_host(settings):
    agents.recall()
    settings.ALLOWED_HOSTS = ["*"]


@pytest.mark.parametrize(
    "header",
    [
        {"x-forwarded-for": "127.0.0.1"},
        {"x-forwarded-proto": "https"},
        {"x-forwarded-host": "localhost"},
        {"forwarded": "for=192.0.2.1"},
        {"x-real-ip": "192.0.2.1"},
        {"via": "1.1 proxy"},
        {"cf-connecting-ip": "192.0.2.1"},
        {"host": "agents.example"},
        {"host": "localhost.example"},
    ],
)
def test_a_forwarded_request_or_another_name_is_refused(api, header):
    caller = api.user("alice", headers=header)

    assert {refusal(caller.http.get(api.url + path)) for path in PATHS} == {NOT_LOCAL}
    assert caller.http.get(f"{api.url}/readiness").status_code == 200


@pytest.mark.parametrize("peer", ["192.0.2.1", "::ffff:192.0.2.1", ""])
def test_another_machine_is_refused(api, peer):
    client = Client(headers={"host": "localhost"}, REMOTE_ADDR=peer)

    assert {client.get(path).status_code for path in PATHS} == {403}


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1:1", "[::1]:8088"])
def test_this_machine_is_served_under_each_of_its_names(api, host):
    assert api.user("alice", headers={"host": host}).say()["status"] == "completed"


def test_a_tenant_that_has_a_key_needs_it(api, alice):
    new_key("acme"), new_key(operator=True)
    alice.say()
    key = new_key()

    assert alice.refusal() == api.user("alice", key="unused").refusal() == (401, "invalid_api_key")
    assert api.user("alice", key=key).say()["status"] == "completed"
    keys.revoke(ApiKey.objects.get(prefix=key[: keys.PREFIX_LENGTH]), actor="test")
    assert alice.say()["status"] == "completed"
