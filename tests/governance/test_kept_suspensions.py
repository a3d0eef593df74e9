"""Being erased is no way out of a suspension."""

import pytest

from agenthost import Identity
from agenthost.governance import policy
from agenthost.governance.erasure import erase_tenant, erase_user
from agenthost.protocol.errors import ApiError
from agenthost.runtime import callers
from sessions_app.models import KeptSuspension
from sessions_app.scopes import atomic
from tests.governance.people import BY, actions, command, owner_of, tenant
from tests.support import agents
from tests.support.client import ok, refusal
from tests.support.database import everything_stored, new_key


@pytest.mark.parametrize("how", ["command", "route"])
def test_an_erased_user_stays_suspended_until_that_is_lifted(api, bob, operator, how):
    agents.recall()
    caller, ops = api.user("mallory"), operator()
    caller.say(), bob.say()
    policy.suspend_user(owner_of("mallory"), True, **BY)

    assert ok(ops.delete("/users/mallory", params={"reason": "Asked"}))["kept_suspension"]
    assert not erase_user(owner_of("bob"), **BY).kept_suspension

    assert caller.refusal() == refusal(caller.http.get("/conversations")) == (403, "user_suspended")
    assert b"mallory" not in everything_stored()
    assert bob.say()["status"] == api.user("mallory", key=new_key("acme")).say()["status"] == "completed"
    if how == "command":
        assert "no longer suspended" in command("suspension", "release", "--user", "mallory")
    else:
        assert ok(ops.delete("/users/mallory/suspension"))["changed"]
    assert actions()[-1] == "user.unsuspend"
    assert caller.say()["status"] == "completed"


def test_no_request_brings_back_an_erased_tenant_that_was_suspended(api):
    agents.recall()
    api.user("ann", key=new_key("acme")).say()
    policy.suspend_user(owner_of("ann", "acme"), True, **BY)
    erase_user(owner_of("ann", "acme"), **BY)
    policy.suspend_tenant(tenant("acme"), True, **BY)

    assert erase_tenant(tenant("acme"), **BY).kept_suspension

    assert KeptSuspension.objects.count() == 1
    with pytest.raises(ApiError, match="tenant is suspended"), atomic():
        callers.locked(Identity(tenant="acme", user_id="ann"))
    assert api.user("ann", key=new_key("acme")).say()["status"] == "completed"
