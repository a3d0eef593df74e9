"""Keys that expire, and their last use."""

from datetime import timedelta

import pytest
from django.core.management import CommandError
from django.db.models import F

from agenthost.api import key_use
from sessions_app import db
from sessions_app.models import ApiKey, Tenant
from sessions_app.stores import keys
from tests.governance.people import command
from tests.runtime.test_statements import count  # noqa: F401
from tests.support import admin, agents
from tests.support.client import ok, refusal
from tests.support.database import change, new_key, rows
from tests.support.servers import wait_until


def expire():
    change(ApiKey, {"expires_at": F("created_at")})


def last_use():
    return rows(ApiKey)[0].last_used_at


@pytest.mark.parametrize("mode", ["local", "hosted"])
def test_a_key_stops_working_by_itself_and_opens_nothing(api, settings, mode):
    agents.recall()
    caller = api.user("alice", key=command("keys", "create", "--expires-in-days", "30").strip())
    settings.AGENTHOST_MODE, [row] = mode, rows(ApiKey)
    assert abs(row.expires_at - row.created_at - timedelta(days=30)) < timedelta(minutes=1)
    caller.say()
    expire()

    assert caller.refusal() == api.user("alice").refusal() == (401, "invalid_api_key")
    assert command("keys", "list").split()[2] == "expired"


def test_an_operator_key_expires_and_shows_its_last_use(api):
    ops = api.user(key=new_key(operator=True, expires_in_days=1)).http
    ok(ops.get(f"{api.url}/ops/v1/users"))
    wait_until(last_use)
    assert f"last used {last_use():%Y-%m-%d %H:%M}" in command("keys", "list")
    expire()
    assert refusal(ops.get(f"{api.url}/ops/v1/users")) == (401, "invalid_operator_key")


@pytest.mark.parametrize("days", ["0", "-1", "1.5", "9" * 12])
def test_days_that_make_no_sense_make_no_key(days):
    with pytest.raises(CommandError, match="--expires-in-days"):
        command("keys", "create", "--expires-in-days", days)
    assert rows(ApiKey) == []


def test_use_is_written_once_in_a_while(api, count, monkeypatch):  # noqa: F811
    agents.recall()
    caller = api.user("alice", key=new_key(expires_in_days=1))
    assert last_use() is None
    caller.say()
    wait_until(last_use)
    first, writes, ahead = last_use(), [], db.ahead
    monkeypatch.setattr(db, "ahead", lambda *work, **how: writes.append(1) or ahead(*work, **how))

    # As many as a caller with no key, for whom the host looks whether one is needed.
    with_key = count(lambda: caller.get("/models"))
    keys.revoke(rows(ApiKey)[0], actor="test")
    assert (with_key, writes) == (count(lambda: api.user("alice").get("/models")), [])

    monkeypatch.setattr(key_use, "INTERVAL_SECONDS", 0)
    change(ApiKey, {"revoked_at": None})
    caller.get("/models")
    wait_until(lambda: last_use() > first)


def test_the_admin_makes_and_finds_keys_that_expire(api):
    client, ids = admin.operator("ada", "administrator"), {"tenant_id": Tenant.objects.get().id}
    assert "or equal to 1" in admin.words(
        client.post(admin.path_of("key_create", ids), {"expires_in_days": 0})
    )
    key = client.post(admin.path_of("key_create", ids), {"expires_in_days": 7}).context["secret"]
    api.user(key=key).get("/models")
    wait_until(last_use)
    [row] = rows(ApiKey)
    for page in (admin.path_of("keys"), admin.path_of("tenant", ids)):
        for at in (row.expires_at, row.last_used_at):
            assert f"{at:%Y-%m-%d %H:%M:%S} UTC" in client.get(page).text
    expire()
    lasting = new_key()

    for state, shown in (("active", lasting), ("expired", key)):
        found = client.get(admin.path_of("keys", state=state)).context["cl"].result_list
        assert [(one.prefix, one.state) for one in found] == [(shown[: keys.PREFIX_LENGTH], state)]
    assert "expired Revoke" in admin.words(client.get(admin.path_of("tenant", ids)))
