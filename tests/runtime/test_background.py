"""Background turns: polling, replay and cancelling."""

import asyncio
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import agenthost
from agenthost.runtime import supervisor
from sessions_app.models import EventBatch, Turn
from tests.support import agents
from tests.support.client import events, ok, refusal, text
from tests.support.database import prune_now, rows


def replay(caller, response, after=None):
    query = {"stream": "true"} | ({} if after is None else {"starting_after": after})
    reply = caller.http.get(f"/responses/{response['id']}", params=query)
    assert reply.text.endswith("data: [DONE]\n\n"), reply.text
    return list(events(reply.text.split("\n")))


def cancel(caller, response):
    return caller.http.post(f"/responses/{response['id']}/cancel")


@pytest.fixture
def counter():
    @agenthost.agent("counter", default=True)
    async def run(turn):
        for number in range(30):
            yield f"{number} "
            await asyncio.sleep(0.005)


def test_replay_from_any_point_has_no_gap_and_no_repeat(alice, counter):
    live = alice.stream(background=True)
    response = live[-1]["response"]

    steps = [event["type"] for event in live[:3]]
    assert steps == ["response.created", "response.queued", "response.in_progress"]
    assert [event["sequence_number"] for event in live] == list(range(len(live)))
    assert replay(alice, response) == live
    for after in range(len(live) + 1):
        assert replay(alice, response, after) == live[after + 1 :]
    assert 1 < len(rows(EventBatch)) < len(live), "events are written in batches"


def test_a_dropped_stream_goes_on_and_can_be_resumed(alice):
    gate = agents.gated(default=True)
    with alice.http.stream(
        "POST", "/responses", json={"input": "hi", "background": True, "stream": True}
    ) as live:
        seen = list(itertools.islice(events(live.iter_lines()), 6))
    assert seen[-1]["delta"] == "before "

    with ThreadPoolExecutor() as pool:
        followers = [pool.submit(replay, alice, seen[0]["response"], 5) for _ in range(5)]
        gate.open.set()
    whole = replay(alice, seen[0]["response"])
    assert [seen + follower.result() for follower in followers] == [whole] * 5
    assert text(whole[-1]["response"]) == "before after"


def test_a_worker_runs_many_turns_at_a_time_up_to_its_limit(alice, settings):
    settings.AGENTHOST_WORKER_TURNS = 10
    gate = agents.gated(default=True)
    started = [alice.say(background=True) for _ in range(12)]
    assert all(gate.entered.acquire(timeout=60) for _ in range(10))
    assert len(rows(Turn, status="queued")) == 2

    gate.open.set()
    assert {alice.wait(response)["status"] for response in started} == {"completed"}


def test_a_cancelled_turn_stays_cancelled_even_if_its_agent_finishes(alice):
    entered, go, finished = threading.Event(), threading.Event(), threading.Event()

    @agenthost.agent("stubborn", default=True)
    def run(turn):
        if turn.text == "next":
            return str(turn.state)
        entered.set()
        go.wait(60)
        turn.state["written"] = True
        finished.set()
        return "done anyway"

    response = alice.say(background=True, conversation="c")
    assert entered.wait(60)
    cancelled = ok(cancel(alice, response))
    go.set()
    assert finished.wait(60)

    assert text(alice.say("next", conversation="c")) == "{}"
    assert cancelled["status"] == "cancelled"
    assert cancelled == ok(cancel(alice, response)) == replay(alice, response)[-1]["response"]


def test_cancel_reaches_the_agent_and_keeps_what_was_said(alice):
    gate = agents.gated(default=True)
    response = alice.say(background=True)
    with alice.http.stream("GET", f"/responses/{response['id']}?stream=true") as live:
        following = events(live.iter_lines())
        next(event for event in following if "delta" in event)
        cancelled = ok(cancel(alice, response))
        assert list(following)[-1]["response"] == cancelled

    assert gate.cancelled.wait(60)
    assert (text(cancelled), cancelled["output"][0]["status"]) == ("before ", "incomplete")


def test_only_an_unfinished_background_turn_can_be_cancelled(alice, counter):
    for response in (alice.say(), alice.wait(alice.say(background=True))):
        assert refusal(cancel(alice, response)) == (400, "not_cancellable")


def test_a_turn_whose_nudge_was_lost_is_found_by_the_sweep(alice, counter, monkeypatch):
    monkeypatch.setattr(supervisor, "nudge_workers", lambda: None)
    assert alice.wait(alice.say(background=True))["status"] == "completed"


def test_a_turn_that_no_worker_takes_fails_in_time(alice, counter, settings):
    settings.AGENTHOST_WORKER_TURNS, settings.AGENTHOST_QUEUE_SECONDS = 0, 0.1
    assert alice.stream(background=True)[-1]["response"]["error"]["cause"] == "queue_timeout"


def test_events_expire_and_the_response_stays(alice, counter, settings):
    response = alice.wait(alice.say(background=True))
    prune_now()
    assert replay(alice, response)

    settings.AGENTHOST_EVENT_SECONDS = 0
    prune_now()

    assert rows(EventBatch) == []
    assert refusal(alice.http.get(f"/responses/{response['id']}?stream=true")) == (400, "stream_expired")
    assert alice.get(f"/responses/{response['id']}") == response
