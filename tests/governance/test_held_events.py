"""A hold keeps a background turn's events, and its user cannot tell."""

from datetime import timedelta

import pytest
from django.utils import timezone

import agenthost
from agenthost.governance import holds, prune_batches
from agenthost.runtime import following
from sessions_app import db
from sessions_app.models import EventBatch, Turn
from tests.governance.people import BY, exported, owner_of
from tests.support.client import ok, refusal
from tests.support.database import change, prune_now, rows


@pytest.fixture
def ended(alice):
    @agenthost.agent("teller", default=True)
    def run(turn):
        yield agenthost.Progress("only in the stream")
        yield "Done."

    return alice.wait(alice.say(conversation="c", background=True))


def age():
    change(EventBatch, {"ended_at": timezone.now() - timedelta(days=1)}, ended_at__isnull=False)


REMOVALS = {
    "expiry": lambda alice, response: age(),
    "item": lambda alice, response: ok(
        alice.http.delete(f"/conversations/c/items/{response['output'][0]['id']}")
    ),
    "response": lambda alice, response: ok(alice.http.delete(f"/responses/{response['id']}")),
    "conversation": lambda alice, response: ok(alice.http.delete("/conversations/c")),
}


@pytest.mark.parametrize("removal", REMOVALS)
def test_a_hold_keeps_events_from_all_but_exports_until_its_release(alice, ended, removal):
    def replay():
        return refusal(alice.http.get(f"/responses/{ended['id']}?stream=true"))

    holds.place(owner := owner_of("alice"), **BY)

    REMOVALS[removal](alice, ended)
    prune_now(scheduled=True)

    while_held = replay()
    assert "only in the stream" in str(exported(owner))
    holds.release(owner, **BY)
    prune_now(scheduled=True)
    assert (rows(EventBatch), replay()) == ([], while_held)


def test_a_follower_of_a_held_users_stream_gets_no_deleted_item(alice, ended):
    holds.place(owner := owner_of("alice"), **BY)
    REMOVALS["item"](alice, ended)

    [event], _, is_last = db.write_blocking(following._read, owner, rows(Turn)[0].id, 0)

    assert (event["type"], is_last) == ("error", True)


def test_a_hold_that_is_placed_during_a_prune_keeps_events(ended, monkeypatch):
    look_up = prune_batches._owners

    def hold_first(user_ids):
        holds.place(owner_of("alice"), **BY)
        return look_up(user_ids)

    age()
    monkeypatch.setattr(prune_batches, "_owners", hold_first)

    prune_now(scheduled=True)

    assert rows(EventBatch)
