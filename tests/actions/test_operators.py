"""Reading the record, and how long it lasts."""

import json
from datetime import timedelta

import pytest
from django.utils import timezone

from agenthost import ToolCall
from agenthost.governance import holds, policy
from agenthost.governance.erasure import erase_session
from sessions_app.models import Action, Session
from tests.actions.record import outcomes, record, serve
from tests.governance.people import BY, command, exported, owner_of, tenant
from tests.support import admin
from tests.support.client import ok, refusal
from tests.support.database import change, new_key, prune_now, rows


@pytest.fixture(autouse=True)
def runs_what_it_is_told(api):
    serve(lambda turn: ToolCall(turn.text, {}, "ok"))


def tools(*arguments):
    return [tool for tool, _ in outcomes(*arguments)]


def test_the_command_the_route_and_the_export_agree(api, alice, bob, operator, settings):
    settings.AGENTHOST_BATCH_SIZE = 2
    for caller, tool in (
        (alice, "a"),
        (bob, "b"),
        (alice, "c"),
        (api.user("alice", key=new_key("acme")), "d"),
    ):
        caller.say(tool)
    ops = operator()

    first = ok(ops.get("/actions", params={"limit": 2}))
    rest = ok(ops.get("/actions", params={"after": first["last_id"]}))

    assert (tools(), tools("--user", "alice"), tools("--tenant", "acme")) == (
        ["a", "b", "c"],
        ["a", "c"],
        ["d"],
    )
    assert (first["data"] + rest["data"], first["has_more"], rest["has_more"]) == (
        record()[::-1],
        True,
        False,
    )
    hers = record("--user", "alice")[::-1]
    assert ok(ops.get("/actions", params={"user": "alice"}))["data"] == hers
    assert list(map(json.loads, exported(owner_of("alice"))["actions.jsonl"].splitlines())) == hers
    assert refusal(ops.get("/actions", params={"user": "nobody"}))[0] == 404
    assert command("actions").splitlines()[1].split()[2:6] == ["completed", "bob", "subject", "b"]


def test_the_admin_shows_an_unstored_turns_tool_and_one_whose_session_is_deleted(alice):
    alice.say("refund", store=False)
    alice.say("transfer", conversation="c")
    alice.say("lookup")
    ok(alice.http.delete("/conversations/c"))
    viewer, ids = admin.operator("sam", "viewer"), {"user_id": owner_of("alice").id}

    for name in ("user", "user_actions", "actions"):
        page = admin.words(viewer.get(admin.path_of(name, ids)))
        assert [page.split().count(tool) for tool in ("refund", "transfer", "lookup")] == [1, 1, 1]
        assert "No agent has" not in page


def test_it_outlasts_a_users_deletion_and_goes_with_a_sessions_erasure(alice):
    ok(alice.http.delete(f"/responses/{alice.say('a')['id']}"))
    alice.say("b", conversation="c")
    prune_now()
    assert tools() == ["a", "b"]

    receipt = erase_session(owner_of("alice"), rows(Session)[0].id, **BY).receipt()

    assert (tools(), receipt["deleted"]["action"]) == (["a"], 1)


def test_retention_takes_old_actions_unless_their_session_is_in_use_or_held(alice, bob):
    ok(alice.http.delete(f"/responses/{alice.say('deleted')['id']}"))
    alice.say("idle")
    alice.say("active", conversation="c")
    bob.say("held")
    long_ago = timezone.now() - timedelta(days=31)
    change(Action, {"started_at": long_ago})
    change(Session, {"active_at": long_ago}, kind="chain")
    ok(alice.http.delete(f"/responses/{alice.say('recent')['id']}"))
    holds.place(owner_of("bob"), **BY)
    prune_now()
    policy.change(tenant(), {"retention_days": 30}, actor="test")
    prune_now(dry_run=True)
    assert len(tools()) == 5

    prune_now()

    assert tools() == ["active", "held", "recent"]
