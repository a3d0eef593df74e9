"""All that is stored of an agent goes on under its new name."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.core.management import CommandError

import agenthost
from agenthost.agents import registry
from agenthost.governance import holds, renaming
from sessions_app import clock
from sessions_app.models import Action, DailyUsage, Memory, Session, Turn
from sessions_app.stores import renames
from tests.behaviour import kinds, steps
from tests.durability.ledger.tables import back_up
from tests.governance.people import BY, command, exported, owner_of, tenant
from tests.quick.turns import start
from tests.support import admin, agents, chat
from tests.support.client import decide, ok, refusal, text
from tests.support.database import change, new_key, prune_now, rows
from tests.support.servers import wait_until

UNKNOWN = (404, "model_not_found")


@pytest.fixture(autouse=True)
def small_batches(settings):
    settings.AGENTHOST_BATCH_SIZE, settings.AGENTHOST_BATCH_PAUSE_SECONDS = 3, 0


def noter(name, **options):
    """Remembers each word of a message, and replies with all that it has."""

    @agenthost.agent(name, **options)
    async def run(turn):
        for word in turn.text.split():
            await turn.memory.put(word, name)
        found = {"notes": await turn.memory.get("note"), "history": len(turn.history), "key": turn.caller.key}
        yield json.dumps(found | {"name": turn.agent})


def said(caller, message="", **fields):
    return json.loads(text(caller.say(message or " ", **fields)))


def deploy(name, register=noter, **options):
    registry.agents.clear()
    return register(name, **options)


def names():
    return {row.agent for model in (Session, Memory, Action, DailyUsage) for row in rows(model)}


@pytest.mark.sqlite_only
@pytest.mark.parametrize("kind", kinds.KINDS)
def test_a_conversation_and_its_pause_go_on_for_every_kind(alice, model, ledger, kind):
    kinds.load(kind).register("old", model.url, ledger.pay)
    earlier = alice.say("pay 4", model="old", conversation="c")
    alice.say(steps.decide(earlier), conversation="c")
    paused = alice.say("pay 5", conversation="c")
    registry.agents.clear()
    kinds.load(kind).register("new", model.url, ledger.pay)

    command("agents", "rename", "old", "new")

    done = alice.say(steps.decide(paused), conversation="c")
    assert steps.shown(done) == {"heard": ["pay 4", "pay 5"], "results": ["receipt 4", "receipt 5"]}
    assert (done["model"], names(), len(rows(Action))) == ("new", {"new"}, 2)


def test_memory_keys_replays_retries_usage_and_policy_go_on_in_every_tenant(api, alice):
    noter("old", default=True)
    carol, _ = api.user("carol", key=new_key("acme")), new_key("stranger")
    before = [said(caller, "note a b c d", conversation="c") for caller in (alice, carol)]
    window = [chat.user("one"), chat.reply_to(alice, "one"), chat.user("two")]
    retry = {"json": {"input": "once"}, "headers": {"idempotency-key": "k"}}
    first = ok(alice.http.post("/responses", **retry))
    command("policy", "set", "--agents", "old,other")
    command("suspension", "add", "--agent", "old", "--tenant", "acme")
    deploy("new", default=True)
    alice_sessions = len(rows(Session))

    assert "acme: moved 1 session, 5 memories." in command("agents", "rename", "old", "new")

    assert said(alice, conversation="c") == before[0] | {"history": 2, "name": "new"}
    assert ok(alice.http.post("/responses", **retry))["id"] == first["id"]
    chat.reply_to(alice, window)
    assert (len(rows(Session)), names()) == (alice_sessions, {"new"})
    assert sum(row.turns for row in rows(DailyUsage)) == len(rows(Turn))
    assert (tenant().agents, tenant("acme").suspended_agents) == (["new", "other"], ["new"])
    assert carol.refusal(conversation="c") == (403, "agent_suspended")
    assert sorted(entry.tenant for entry in admin.audited("agent.rename")) == ["acme", "default"]


@pytest.mark.sqlite_only
def test_a_tenant_that_had_nothing_stores_nothing_under_the_old_name(api, alice):
    noter("old")
    newcomer = api.user("ann", key=new_key("acme"))
    alice.say("note", model="old")

    command("agents", "rename", "old", "new")

    assert newcomer.refusal("note", model="old") == UNKNOWN
    deploy("new")
    assert said(newcomer, "note", model="new")["notes"] == "new"


def test_a_retry_may_name_the_agent_as_it_is_now_called(api):
    noter("old")
    alice = api.user("alice", headers={"Idempotency-Key": "once"})
    first = alice.say("note", model="old")

    command("agents", "rename", "old", "new")
    deploy("new")

    assert alice.say("note", model="new")["id"] == first["id"]


def test_a_message_to_a_conversation_whose_agent_is_gone_is_refused(alice):
    noter("old")
    first = alice.say("note", model="old", conversation="c")
    deploy("new", default=True)

    for named in ({}, {"model": "old"}, {"model": "new"}, {"model": "gpt-5"}):
        for place in ({"conversation": "c"}, {"previous_response_id": first["id"]}):
            reply = alice.post(**named, **place)
            assert refusal(reply) == UNKNOWN
            assert "belongs to the agent 'old'" in reply.text
    assert len(rows(Session)) == 1


@pytest.mark.sqlite_only
def test_old_code_takes_no_turn_but_new_code_may_use_the_name_again(alice):
    noter("old")
    before = said(alice, "note", model="old", conversation="c")
    command("agents", "rename", "old", "new")

    assert "'old' is now called 'new'" in alice.post(model="old").text
    noter("new")
    assert alice.refusal(model="old", conversation="c") == UNKNOWN
    other = said(alice, model="old")
    assert other["notes"] is None
    assert other["key"] != before["key"] == said(alice, model="new")["key"]


@pytest.mark.sqlite_only
def test_a_rename_can_be_repeated_continued_and_undone(alice):
    noter("a")
    before = said(alice, "note", model="a", conversation="c")

    for old, new in ("ab", "ab", "bc", "ca"):
        command("agents", "rename", old, new)

    assert said(alice, model="a", conversation="c") == before | {"history": 2}


def test_a_clash_refuses_the_rename_or_is_left_as_it_is(alice, bob):
    noter("old"), noter("new")
    for name in ("old", "new"):
        alice.say(f"note {name}", model=name, conversation="c")
    bob.say("note", model="old", conversation="c")

    with pytest.raises(CommandError, match=r"1 session, 1 memory whose id or key .* --skip-clashes"):
        command("agents", "rename", "old", "new")
    assert (tenant().renames, len(rows(Session, agent="old"))) == (None, 2)

    assert "left 1 session, 1 memory under old" in command("agents", "rename", "old", "new", "--skip-clashes")
    assert [said(one, model="new", conversation="c")["notes"] for one in (alice, bob)] == ["new", "old"]
    assert len(alice.get("/conversations/c/items", agent="old")["data"]) == 2


def test_what_a_hold_keeps_is_moved_and_what_was_altered_is_not_vouched_for(alice, bob):
    noter("old")
    alice.say("note", model="old", conversation="c"), bob.say(" ", model="old", conversation="b")
    holds.place(owner_of("alice"), **BY)
    alice.say("note", model="old", conversation="c")
    ok(alice.http.delete("/conversations/c"))
    change(Session, {"key": "forged"}, key="b")

    assert "left 1 session under old" in command("agents", "rename", "old", "new")

    kept = json.dumps(exported(owner_of("alice")))
    assert "a-new/u-alice/c-c" in kept and "a-old" not in kept
    assert [(row.agent, bool(row.deleted_at)) for row in rows(Memory)] == [("new", True), ("new", False)]
    assert rows(Session, agent="old")[0].key == "forged"


@pytest.mark.parametrize("resume", [lambda: command("agents", "rename", "old", "new"), prune_now])
def test_users_go_on_after_a_rename_was_cut_off_and_it_can_be_finished(api, alice, bob, monkeypatch, resume):
    noter("old")
    carol = api.user("carol")
    for caller, words in ((alice, "note a b c d e f"), (bob, "note"), (carol, "note")):
        caller.say(words, model="old", conversation="c")
    deploy("new")

    def killed():
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(renaming.deletion, "pause_between_batches", killed)
        command("agents", "rename", "old", "new")

    assert said(bob, conversation="c")["notes"] == "old"
    assert alice.refusal(conversation="c") == (409, "rename_in_progress")
    assert "agents rename old new` has not finished" in command("preflight")
    with pytest.raises(CommandError, match="has to finish first"):
        command("agents", "rename", "new", "newer")
    resume()
    assert (names(), renames.unfinished(tenant())) == ({"new"}, None)
    assert said(alice, conversation="c")["notes"] == "old"
    assert [len(admin.audited(action)) for action in ("agent.rename", "rename.finish")] == [1, 1]


def test_a_rename_waits_for_a_running_turn_and_moves_a_queued_one(alice, bob, no_worker):
    gate = agents.gated("old")
    queued = bob.say(model="old", background=True)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(alice.say, model="old", conversation="c")
        assert gate.entered.acquire(timeout=30)
        renamed = pool.submit(command, "agents", "rename", "old", "new")
        wait_until(lambda: rows(Session, agent="new"))
        assert (rows(Session, key="c")[0].agent, bob.refusal(model="old")) == ("old", UNKNOWN)
        gate.open.set()
        assert running.result()["status"] == "completed"
        renamed.result()

    deploy("new", agents.recall)
    no_worker()

    assert bob.wait(queued)["status"] == "completed"
    assert names() == {"new"}


@pytest.mark.sqlite_only
def test_a_dead_hosts_turn_does_not_hold_a_rename_up():
    start(conversation="c")
    change(Turn, {"lease_expires_at": clock.now() - timedelta(seconds=1)})

    command("agents", "rename", "plain", "new")

    assert ([turn.status for turn in rows(Turn)], names()) == (["failed"], {"new"})


def test_a_restore_repeats_a_rename(alice, restore, reconcile):
    agents.payer("old")
    paused = alice.say("5", model="old", conversation="c")
    backup = back_up()
    command("agents", "rename", "old", "new")
    payer = deploy("new", agents.payer)

    restore(backup)
    reconcile()

    alice.say(decide(paused), conversation="c")
    assert (payer.paid, names()) == ([5], {"new"})


def test_the_route_renames_in_its_own_tenant_and_the_page_in_all(api, alice, operator, monkeypatch):
    noter("old")
    for caller in (alice, api.user("carol", key=new_key("acme"))):
        caller.say("note", model="old")
    ops = operator("acme")

    done = ok(ops.post("/agents/old/rename", params={"to": "new", "reason": "T-1"}))
    assert done == {
        "object": "rename",
        "status": "completed",
        "moved": {"sessions": 1, "memories": 1},
        "left": {},
    }
    assert [row.tenant_id for row in rows(Session, agent="old")] == [tenant().id]

    form = {"old": "old", "new": "new", "reason": "T-2"}
    page = admin.operator("ada", "administrator").post(admin.path_of("agent_rename"), form, follow=True)
    assert "The agent old is now called new." in page.text
    assert names() == {"new"}

    monkeypatch.setattr(renaming, "SECONDS_AT_ONCE", 0)
    assert ops.post("/agents/new/rename", params={"to": "newer"}).status_code == 202
    wait_until(lambda: not renames.unfinished(tenant("acme")))
    assert names() == {"new", "newer"}
    entries = admin.audited("agent.rename")
    assert (entries[0].details, entries[0].actor[:4]) == ({"old": "old", "new": "new"}, "key:")


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("a", "a", "same as the old"),
        ("a", "b c", "up to 64 letters"),
        ("typo", "b", "Nothing is stored under"),
    ],
)
def test_a_bad_rename_is_refused(old, new, problem):
    with pytest.raises(CommandError, match=problem):
        command("agents", "rename", old, new)


TAKEN = {
    "used": lambda api: api.user("ann", key=new_key("open")).say(model="new"),
    "listed": lambda _: (new_key("hr"), command("policy", "set", "--agents", "new", "--tenant", "hr")),
    "registered": lambda _: None,
}


@pytest.mark.parametrize("how", TAKEN)
def test_a_rename_gives_no_tenant_another_agent(api, alice, how):
    noter("old"), noter("new")
    alice.say(model="old")
    new_key("acme")
    for name in ("default", "acme"):
        command("policy", "set", "--agents", "old", "--tenant", name)
    TAKEN[how](api)
    if how != "registered":
        deploy("new")

    with pytest.raises(CommandError, match="but not that one: acme, default"):
        command("agents", "rename", "old", "new")

    assert (alice.refusal(model="new"), admin.audited("agent.rename")) == (UNKNOWN, [])
    command("policy", "set", "--agents", "old,new")
    command("policy", "set", "--agents", "other", "--tenant", "acme")
    command("agents", "rename", "old", "new")
    assert (tenant().agents, tenant("acme").agents) == (["new"], ["other"])


@pytest.mark.sqlite_only
def test_a_rename_in_one_tenant_adds_nothing_to_its_list_and_one_in_all_says_so(operator):
    command("policy", "set", "--agents", "old")

    assert refusal(operator().post("/agents/old/rename?to=new")) == (409, "rename_widens_access")

    assert "default: its list of agents now allows new in place of old" in command(
        "agents", "rename", "old", "new"
    )
