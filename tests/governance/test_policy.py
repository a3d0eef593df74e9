from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.utils import timezone

from agenthost.governance import policy
from agenthost.governance.errors import Refused
from sessions_app.models import AuditEntry, DailyUsage, EndUser, Session, Tenant, Turn, UserUsage
from tests.governance.people import BY, actions, owner_of, tenant
from tests.support import agents
from tests.support.client import refusal
from tests.support.database import change, everything_stored, new_key, prune_now, rows

LIMITS = [name for name in policy.FIELDS if name.endswith(("_minute", "concurrent_turns", "_day"))]
SERVED = """
import agenthost

@agenthost.agent("spender", default=True)
async def spender(turn):
    yield agenthost.Usage(1, 1)
    yield "done"
"""


def set_policy(**values):
    return policy.change(tenant(), values, actor="test")


def spender():
    exec(SERVED, {})


def assert_limited(reply, limit):
    longest = {"minute": 60, "turns": 1, "day": 86_400}[limit.rpartition("_")[2]]
    assert refusal(reply) == (429, "rate_limit_exceeded")
    assert f" {limit} " in reply.json()["error"]["message"]
    assert 1 <= int(reply.headers["retry-after"]) <= longest
    assert reply.headers.get("x-should-retry") == (
        "false" if int(reply.headers["retry-after"]) > 60 else None
    )


def test_a_change_is_audited_with_its_old_and_new_values():
    set_policy(retention_days=30)

    assert set_policy(retention_days=None, tokens_per_day=None) == {"retention_days": [30, None]}
    assert set_policy(retention_days=None) == {}
    assert [entry.details["changes"] for entry in AuditEntry.objects.order_by("id")] == [
        {"retention_days": [None, 30]},
        {"retention_days": [30, None]},
    ]


@pytest.mark.parametrize(
    "values",
    [
        *({"tokens_per_day": value} for value in (0, -1, 1.5, True, "5", 2**63)),
        {"suspended": None},
        {"suspended_agents": "support"},
        {"suspended_agents": ["a/b"]},
        {"name": "other"},
        {"erasing": True},
    ],
    ids=str,
)
def test_a_bad_value_refuses_the_whole_change(values):
    with pytest.raises(Refused) as refused:
        set_policy(retention_days=5, **values)

    assert [refused.value.param] == list(values)
    assert (tenant().retention_days, actions()) == (None, [])


def test_the_largest_values_work(alice):
    spender()
    set_policy(**dict.fromkeys(policy.FIELDS, policy.MAX_LIMIT))

    assert alice.say(after=alice.say())["status"] == "completed"
    assert prune_now().sessions_expired == 0


def test_retention_expires_only_idle_sessions_of_its_own_tenant(api, alice):
    agents.recall()
    for key in ("idle-one", "revived", "recent"):
        alice.say(f"said in {key}", conversation=key)
    api.user("alice", key=new_key("acme")).say(conversation="elsewhere")
    change(Session, {"active_at": timezone.now() - timedelta(days=31)})
    change(Session, {"active_at": timezone.now() - timedelta(days=29)}, key="recent")
    alice.say(conversation="revived")
    assert prune_now().sessions_expired == 0

    set_policy(retention_days=30)

    assert prune_now(dry_run=True).sessions_expired == prune_now().sessions_expired == 1
    assert [session.key for session in rows(Session)] == ["revived", "recent", "elsewhere"]
    assert b"idle-one" not in everything_stored()


def test_retention_spares_a_session_with_a_running_turn(alice):
    gate = agents.gated()
    running = alice.say(model="gated", background=True)
    change(Session, {"active_at": timezone.now() - timedelta(days=2)})
    set_policy(retention_days=1)

    assert prune_now().sessions_expired == 0
    gate.open.set()
    assert alice.wait(running)["status"] == "completed"


def test_a_new_limit_on_resumable_turns_reaches_idle_sessions(alice):
    agents.recall()
    first = alice.say()
    last = alice.say(after=alice.say(after=first))
    prune_now()

    set_policy(resumable_turns=1)
    prune_now()

    assert alice.refusal(previous_response_id=first["id"]) == (400, "checkpoint_expired")
    assert alice.say(after=last)["status"] == "completed"


@pytest.mark.parametrize(
    ("whom", "refused"),
    [
        ("user", {"turn", "read", "other agent"}),
        ("agent", {"turn", "other user"}),
        ("tenant", {"turn", "read", "other agent", "other user"}),
    ],
)
def test_a_suspension_refuses_just_its_target_until_it_ends(api, alice, bob, whom, refused):
    agents.recall()
    agents.recall("other")
    first, outsider = alice.say(), api.user("alice", key=new_key("acme"))
    suspend = {
        "user": lambda on: policy.suspend_user(owner_of("alice"), on, **BY),
        "agent": lambda on: policy.suspend_agent(tenant(), "recall", on, **BY),
        "tenant": lambda on: policy.suspend_tenant(tenant(), on, **BY),
    }[whom]

    def refusals():
        replies = {
            "turn": alice.post(previous_response_id=first["id"]),
            "read": alice.http.get(f"/responses/{first['id']}"),
            "other agent": alice.post(model="other"),
            "other user": bob.post(),
            "other tenant": outsider.post(),
        }
        return {name: refusal(reply) for name, reply in replies.items() if reply.status_code != 200}

    assert (suspend(True), suspend(True)) == (True, False)
    assert refusals() == dict.fromkeys(refused, (403, f"{whom}_suspended"))
    assert (suspend(False), suspend(False)) == (True, False)
    assert refusals() == {}
    assert len(actions()) == 3


@pytest.mark.parametrize("limit", LIMITS)
def test_a_limit_refuses_with_retry_after_and_then_lifts(api, alice, bob, limit):
    spender()
    gate = agents.gated()
    set_policy(**{limit: 4 if "tokens" in limit else 2})
    slow = {"model": "gated", "background": True} if "concurrent" in limit else {}
    taken = [alice.say(**slow) for _ in range(2)]

    assert_limited(alice.post(), limit)
    assert len(rows(Turn)) == len(rows(Session)) == 2
    assert bob.post().status_code == (200 if limit.startswith("user_") else 429)
    assert api.user("alice", key=new_key("acme")).post().status_code == 200

    gate.open.set()
    for response in taken:
        alice.wait(response)
    yesterday = timezone.now() - timedelta(days=1)
    change(EndUser, {"minute_started_at": timezone.now() - timedelta(seconds=61)})
    change(Tenant, {"minute_started_at": timezone.now() - timedelta(seconds=61)})
    change(DailyUsage, {"day": yesterday})
    change(UserUsage, {"day": yesterday})
    assert [alice.post().status_code for _ in range(2)] == [200, 200]


@pytest.mark.parametrize(
    ("limit", "model"), [("turns_per_minute", Tenant), ("user_turns_per_minute", EndUser)]
)
def test_a_minute_that_began_ahead_of_this_clock_asks_for_no_longer_wait_than_a_minute(alice, limit, model):
    spender()
    set_policy(**{limit: 1})
    alice.say()
    change(model, {"minute_started_at": timezone.now() + timedelta(seconds=50)})

    assert_limited(alice.post(), limit)


def test_a_refused_request_uses_up_no_limit(alice, bob):
    agents.recall()
    set_policy(turns_per_minute=2, user_turns_per_minute=1)

    assert alice.refusal(previous_response_id="resp_unknown")[0] == 400
    assert [caller.post().status_code for caller in (alice, alice, alice, bob)] == [200, 429, 429, 200]


@pytest.mark.e2e
def test_every_limit_holds_across_two_instances(deployment, tmp_path):
    (tmp_path / "spending.py").write_text(SERVED)
    servers = [deployment.serve(tmp_path / "spending.py", wait=False) for _ in range(2)]
    for server in servers:
        server.wait_until_live()

    for limit in LIMITS:
        key = new_key(limit)
        policy.change(tenant(limit), {limit: 6 if "tokens" in limit else 3}, actor="test")
        callers = [servers[n % 2].user("one" if "user" in limit else f"u{n}", key=key) for n in range(12)]
        # Tokens are counted when a turn ends, so those go one by one. With no worker, the rest stay queued.
        with ThreadPoolExecutor(1 if "tokens" in limit else 12) as pool:
            sent = [pool.submit(caller.post, background="tokens" not in limit) for caller in callers]
        refused = [reply for future in sent if (reply := future.result()).status_code != 200]

        assert len(refused) == 9, limit
        for reply in refused:
            assert_limited(reply, limit)
