import json
from datetime import timedelta

import pytest
from django.utils import timezone

import agenthost
from agenthost.governance import holds, policy
from agenthost.governance.erasure import erase_session, erase_tenant, erase_user
from agenthost.governance.errors import Refused
from agenthost.models import Erasure
from checkpoints_app.models import Checkpoint
from sessions_app.models import EventBatch, Session
from sessions_app.stores import deletion
from tests.governance.people import BY, actions, census, exported, leave_traces, owner_of, tenant
from tests.support import agents
from tests.support.client import ok, text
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
