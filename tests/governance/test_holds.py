import json
from datetime import timedelta

import pytest
from django.core.management import CommandError
from django.utils import timezone

import agenthost
from agenthost.governance import holds, policy
from agenthost.governance.erasure import erase_session, erase_tenant, erase_user
from agenthost.governance.errors import Refused
from agenthost.models import Erasure
from checkpoints_app.models import Checkpoint
from sessions_app import audit
from sessions_app.models import EndUser, EventBatch, Session
from sessions_app.stores import deletion
from tests.governance.people import BY, actions, census, command, exported, leave_traces, owner_of, tenant
from tests.support import agents
from tests.support.client import ok, refusal, text
from tests.support.database import change, everything_stored, prune_now, rows


@pytest.fixture
def held(api):
    owner = leave_traces(api, "carol")
    assert holds.place(owner, **BY)
    return owner


@pytest.mark.parametrize("scope", ["user", "session", "tenant"])
def test_a_hold_blocks_erasure_until_its_release(api, held, scope):
    erase = {
        "user": lambda: erase_user(held, **BY),
        "session": lambda: erase_session(held, rows(Session, key="talk")[0].id, **BY),
        "tenant": lambda: erase_tenant(tenant(), **BY),
    }[scope]
    before = census(held)

    with pytest.raises(Refused, match="legal hold"):
        erase()

    prune_now(scheduled=True)
    assert census(held) == before
    assert api.user("carol").say(model="hoarder", conversation="talk")["status"] == "completed"
    assert holds.release(held, **BY)
    assert erase().finished_at
    assert b"carol-input" not in everything_stored()
    assert actions()[-5:] == ["hold.place", "erase.refused", "hold.release", f"erase.{scope}", "erase.finish"]


def test_placing_or_releasing_twice_changes_nothing(held):
    assert not holds.place(held, **BY)
    assert holds.release(held, **BY)
    assert not holds.release(held, **BY)

    assert actions()[2:] == ["hold.place", "hold.release"]


def test_each_hold_is_kept_with_its_reason_and_only_the_last_release_destroys(api, held, operator):
    ops = operator()
    assert "under 2 legal holds" in command("hold", "add", "--user", "carol", "--reason", "Case 2")
    third = ok(ops.put("/users/carol/hold", params={"reason": "Case 3"}))
    ok(api.user("carol").http.delete("/conversations/talk"))

    assert [hold["reason"] for hold in third["holds"]] == ["Ticket 1", "Case 2", "Case 3"]
    assert [hold["actor"].partition(":")[0] for hold in third["holds"]] == ["test", "command", "key"]
    assert ok(ops.get("/users/carol"))["holds"] == third["holds"]
    first, second, last = (hold["id"] for hold in third["holds"])
    release = ("hold", "release", "--user", "carol", "--reason", "Closed")
    with pytest.raises(CommandError, match=f"none was released. Name one of {first}, {second}, {last}"):
        command(*release)
    with pytest.raises(CommandError, match="under no hold 'hold_1'"):
        command(*release, "--hold", "hold_1")
    assert refusal(ops.delete("/users/carol/hold", params={"reason": "Closed"})) == (409, "several_holds")
    assert f"still under {first}, {last}" in command(*release, "--hold", second)
    assert ok(ops.delete("/users/carol/hold", params={"reason": "Closed", "hold": first}))["held"]
    assert command("hold", "show", "--user", "carol").split()[::3] == [last, "Case"]
    assert "carol-input" in json.dumps(exported(held))
    with pytest.raises(Refused, match="legal hold"):
        erase_user(held, **BY)
    assert "no longer" in command(*release)
    assert b"carol-input" not in everything_stored()


def test_a_hold_of_the_first_release_has_its_reason_and_outlasts_a_later_one(api):
    carol = leave_traces(api, "carol")
    about = {"actor": "command:ann", "tenant": "default", "subject": carol.id}
    for action, reason in (("place", "Case 1"), ("release", "Closed"), ("place", "Case 2")):
        entry = audit.record(f"hold.{action}", reason=reason, **about)
    change(EndUser, {"held_since": entry.at})

    assert holds.release(carol, hold=holds.place(carol, **BY).id, **BY)

    [hold] = holds.in_place(rows(EndUser)[0])
    assert (hold.actor, hold.placed_at, hold.reason) == ("command:ann", entry.at, "Case 2")
    holds.place(carol, **BY)
    assert holds.release(carol, hold=holds.ALL, **BY)
    assert erase_user(carol, **BY).finished_at


@pytest.mark.parametrize("scope", ["user", "tenant"])
def test_a_hold_pauses_an_erasure_that_is_under_way(api, small_batches, monkeypatch, scope):
    carol = leave_traces(api, "carol")
    with monkeypatch.context() as patch:
        patch.setattr(deletion, "pause_between_batches", lambda: holds.place(carol, **BY))
        erasure = erase_user(carol, **BY) if scope == "user" else erase_tenant(tenant(), **BY)
    prune_now()

    assert (erasure.finished_at, census(carol)["Turn"]) == (None, 3)
    holds.release(carol, **BY)
    prune_now()
    assert rows(Erasure)[0].finished_at
    assert not any(census(carol).values())


def test_a_hold_blocks_expiry(held, settings):
    settings.AGENTHOST_EVENT_SECONDS = 0
    policy.change(tenant(), {"retention_days": 1}, actor="test")
    change(Session, {"active_at": timezone.now() - timedelta(days=2)})
    before = census(held)

    assert prune_now().sessions_expired == 0
    assert census(held) == before
    holds.release(held, **BY)
    assert prune_now().sessions_expired == 2
    assert rows(Session) == rows(EventBatch) == []


def test_a_hold_blocks_pruning_and_pruning_returns_after_it(alice):
    @agenthost.agent("steps", default=True)
    async def steps(turn):
        for step in range(3):
            await turn.checkpoints.save(step)
        yield "done"

    alice.say()
    holds.place(owner_of("alice"), **BY)

    assert prune_now().checkpoints_deleted == 0
    holds.release(owner_of("alice"), **BY)
    assert prune_now().checkpoints_deleted == 2
    assert len(rows(Checkpoint)) == 1


@pytest.mark.parametrize("what", ["conversation", "item", "response", "chain"])
def test_under_a_hold_a_users_own_delete_hides_and_keeps_until_the_release(alice, what):
    agents.recall()
    chain = alice.say("in-the-chain")
    first = alice.say("in-the-talk", conversation="c")
    item = alice.get(f"/responses/{first['id']}/input_items")["data"][0]
    ok(alice.http.post("/conversations/c/items", json={"items": [{"role": "user", "content": "later"}]}))
    path, words = {
        "conversation": ("/conversations/c", "in-the-talk"),
        "item": (f"/conversations/c/items/{item['id']}", "in-the-talk"),
        "response": (f"/responses/{first['id']}", "in-the-talk"),
        "chain": (f"/responses/{chain['id']}", "in-the-chain"),
    }[what]
    holds.place(owner_of("alice"), **BY)

    ok(alice.http.delete(path))
    prune_now()

    assert alice.http.get(path).status_code == 404
    assert words not in text(alice.say(conversation="c"))
    assert words in json.dumps(exported(owner_of("alice")))
    holds.release(owner_of("alice"), **BY)
    assert words.encode() not in everything_stored()


def test_under_a_hold_a_replaced_memory_is_kept_until_the_release(alice):
    @agenthost.agent("notes", default=True)
    async def notes(turn):
        await turn.memory.put("note", turn.text[::-1])
        yield str(len(await turn.memory.items()))

    alice.say("tsrif")
    holds.place(owner_of("alice"), **BY)

    assert text(alice.say("dnoces")) == "1"
    remembered = exported(owner_of("alice"))["a-notes/u-alice/memory.json"]
    assert [(entry["value"], bool(entry["deleted_at"])) for entry in remembered] == [
        ("first", True),
        ("second", False),
    ]
    holds.release(owner_of("alice"), **BY)
    assert [entry["value"] for entry in exported(owner_of("alice"))["a-notes/u-alice/memory.json"]] == [
        "second"
    ]
