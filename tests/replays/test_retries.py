"""Each row of the table in docs/sessions.md#retries."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from types import SimpleNamespace

import httpx
import pytest
from django.db.models import F

import agenthost
from agenthost.runtime import queue
from agenthost.runtime.output_files import OutputFiles
from sessions_app import clock, db
from sessions_app.models import EndUser, EventBatch, SpentKey, Tenant, Turn
from tests.replays.windows import Window, user
from tests.support import agents
from tests.support.client import events, ok, refusal, text
from tests.support.database import change, prune_now, rows
from tests.support.servers import wait_until

RETRY = {"x-stainless-retry-count": "1"}
KEY = {"idempotency-key": "k"}


def worker(**options):
    """Does what each word of the message says. "wait" waits for the gate."""
    seen = SimpleNamespace(runs=0, effects=0, gate=threading.Event())

    @agenthost.agent("worker", default=True, **options)
    async def run(turn):
        seen.runs += 1
        yield agenthost.Reasoning("Hm.")
        yield f"Run {seen.runs}."
        yield agenthost.Citation("https://a.test", "A")
        for word in turn.text.split():
            if word in ("pay", "search"):
                seen.effects += 1
                yield agenthost.ToolCall(word, {}, "done")
            while word == "wait" and not seen.gate.is_set():
                await asyncio.sleep(0.01)
            if word == "consent":
                yield agenthost.ConsentRequest("https://a.test")
            if word == "fail":
                raise RuntimeError

    return seen


def send(caller, message, headers=None, timeout=60, **fields):
    return caller.http.post("/responses", json={"input": message, **fields}, headers=headers, timeout=timeout)


def leave(caller, message, **fields):
    """Send a request, and close its connection while its turn runs."""
    with pytest.raises(httpx.ReadTimeout):
        send(caller, message, timeout=httpx.Timeout(60, read=0.3), **fields)
    wait_until(lambda: rows(Turn, awaited_until__isnull=False))


def age(seconds):
    change(Turn, {"finished_at": F("finished_at") - timedelta(seconds=seconds)})


@pytest.mark.parametrize("route", ["responses", "conversation", "chat"])
def test_the_sdks_own_retry_after_a_time_out_gets_the_answer_and_causes_one_effect(alice, route):
    seen = worker()
    client = alice.sdk.with_options(timeout=0.5, max_retries=8)
    with ThreadPoolExecutor() as pool:
        if route == "chat":
            answer = pool.submit(client.chat.completions.create, model="worker", messages=[user("pay wait")])
        else:
            named = {"conversation": "c"} if route == "conversation" else {}
            answer = pool.submit(client.responses.create, model="worker", input="pay wait", **named)
        wait_until(lambda: rows(Turn, awaited_until__isnull=False))
        seen.gate.set()

        assert "Run 1." in answer.result().to_json()
    assert (seen.runs, seen.effects) == (1, 1)


@pytest.mark.parametrize("store", [True, False])
def test_a_turn_runs_on_while_a_retry_waits_and_streams_to_it(alice, settings, store):
    settings.AGENTHOST_RETRY_SECONDS = 1.5
    seen = worker()
    leave(alice, "pay wait", store=store)
    left_until = rows(Turn)[0].awaited_until
    with ThreadPoolExecutor() as pool:
        retry = pool.submit(send, alice, "pay wait", RETRY, stream=True, store=store)
        wait_until(lambda: rows(Turn, awaited_until__gt=left_until + timedelta(seconds=5)))
        seen.gate.set()

        streamed = list(events(retry.result().text.split("\n")))
    assert (streamed[-1]["type"], text(streamed[-1]["response"]), seen.runs) == (
        "response.completed",
        "Run 1.",
        1,
    )


def test_a_turn_that_nobody_retries_is_cancelled_after_the_window(alice, settings):
    settings.AGENTHOST_RETRY_SECONDS = 0.3
    worker()
    leave(alice, "wait")

    wait_until(lambda: rows(Turn, status="cancelled"))


def test_a_turn_that_nobody_waits_for_gives_way_to_the_conversations_next_message(alice):
    worker()
    leave(alice, "wait", conversation="c")

    assert text(alice.say("something else", conversation="c")) == "Run 2."
    assert [turn.status for turn in rows(Turn)] == ["cancelled", "completed"]


def test_a_stored_response_is_streamed_as_it_was(alice):
    worker()

    def streamed(headers):
        return list(events(send(alice, "pay", headers, stream=True).text.split("\n")))

    assert streamed(None) == streamed(RETRY)


def test_a_completed_turn_answers_only_a_like_request_that_says_it_is_a_retry(alice, bob, settings):
    settings.AGENTHOST_CHAT_HEADER = "x-chat"
    worker()
    alice.say("a")

    assert text(ok(send(alice, "a", RETRY))) == "Run 1."
    assert text(ok(send(alice, "a", {"x-stainless-retry-count": "0"}))) == "Run 2."
    assert text(ok(send(alice, "a", RETRY))) == "Run 2."
    assert text(ok(send(bob, "a", RETRY))) == "Run 3."
    assert text(ok(send(alice, "a", RETRY | {"x-chat": "c"}))) == "Run 4."
    assert text(ok(send(alice, "a", RETRY, temperature=0))) == "Run 5."
    age(11)
    assert text(ok(send(alice, "a", RETRY))) == "Run 6."
    settings.AGENTHOST_RETRY_SECONDS = 0
    assert text(ok(send(alice, "a", RETRY))) == "Run 7."


def test_a_second_next_in_a_conversation_runs_even_as_a_retry(alice):
    worker()
    alice.say("next", conversation="c")

    assert text(ok(send(alice, "next", RETRY, conversation="c"))) == "Run 2."


def test_the_retry_of_a_request_that_got_a_429_runs(alice):
    worker()
    change(Tenant, {"user_turns_per_minute": 1})
    alice.say("roll a die")
    assert ok(send(alice, "roll a die", RETRY))["status"] == "completed"
    assert alice.refusal("roll a die") == (429, "rate_limit_exceeded")
    change(EndUser, {"minute_turns": 0})

    assert text(ok(send(alice, "roll a die", RETRY))) == "Run 2."


@pytest.mark.parametrize(
    ("repeatable", "message", "runs"), [((), "a", 1), (True, "pay", 2), (["search"], "search", 1)]
)
def test_an_unstored_turn_is_repeated_only_if_that_is_known_to_be_harmless(alice, repeatable, message, runs):
    seen = worker(repeatable=repeatable)
    alice.say(message, store=False)

    reply = send(alice, message, RETRY, store=False)

    assert seen.runs == runs
    assert runs == 2 or refusal(reply) == (400, "response_not_stored")


def test_a_consent_request_runs_again(alice):
    seen = worker()
    for headers in (KEY, KEY, None, RETRY):
        assert ok(send(alice, "pay consent", headers))["status"] == "incomplete"

    assert seen.runs == 4


@pytest.mark.parametrize("store", [True, False])
def test_a_failure_after_a_tool_is_repeated_until_the_window_ends(alice, store):
    seen = worker()
    failed = alice.say("pay fail", store=store)
    age(6)

    again = alice.stream("pay fail", store=store)[-1]["response"]
    assert (again["id"], again["status"], again["error"]["cause"]) == (failed["id"], "failed", "agent_error")
    assert "A tool has run" in again["error"]["message"] and "try again in" in again["error"]["message"]
    assert seen.effects == 1
    age(5)
    alice.say("pay fail", store=store)
    assert seen.effects == 2


def test_a_retry_that_adds_what_the_failed_turn_said_is_the_same_request(alice):
    seen = worker()
    history = [user("pay fail")]
    for _ in range(6):
        history += [item for item in alice.say(history)["output"] if item["type"] != "mcp_call"]

    assert seen.effects == 1


def test_a_client_that_would_go_on_retrying_gets_a_400(alice):
    seen = worker()
    window = Window(alice, "chat")
    window.post([user("pay fail")])
    assert refusal(window.post([user("pay fail")])) == (400, "failed_after_tool")
    alice.say("pay fail")
    assert refusal(send(alice, "pay fail", {"user-agent": "litellm/1.108"})) == (400, "failed_after_tool")

    assert seen.effects == 2


@pytest.mark.parametrize(
    ("repeatable", "message", "headers", "runs"),
    [
        ((), "fail", None, 2),
        (["search"], "search fail", None, 2),
        (["search"], "search pay fail", None, 1),
        ((), "fail", RETRY, 1),
        ((), "fail", KEY, 1),
        (True, "pay fail", RETRY, 2),
    ],
)
def test_a_failure_runs_again_only_if_no_effect_can_repeat(alice, repeatable, message, headers, runs):
    seen = worker(repeatable=repeatable)
    for _ in range(2):
        assert ok(send(alice, message, headers))["status"] == "failed"

    assert seen.runs == runs


def test_a_stream_that_broke_after_a_tool_is_not_run_again(alice):
    seen = worker()
    with alice.http.stream("POST", "/responses", json={"input": "pay wait", "stream": True}) as reply:
        next(line for line in reply.iter_lines() if "mcp_call" in line)
    wait_until(lambda: rows(Turn, status="cancelled"))

    assert alice.stream("pay wait")[-1]["response"]["error"]["cause"] == "cancelled"
    assert seen.effects == 1


def test_a_key_names_one_request_of_one_user_for_a_day(alice, bob, settings):
    settings.AGENTHOST_RETRY_SECONDS = 0
    worker()
    first = ok(send(alice, "pay", KEY, conversation="c"))
    age(23 * 3600)
    prune_now()

    reordered = alice.http.post("/responses", json={"conversation": "c", "input": "pay"}, headers=KEY)
    assert ok(reordered) == first
    assert refusal(send(alice, "search", KEY, conversation="c")) == (400, "idempotency_key_reused")
    assert text(ok(send(bob, "pay", KEY, conversation="c"))) == "Run 2."
    age(3600)
    assert text(ok(send(alice, "search", KEY, conversation="c"))) == "Run 3."
    assert refusal(send(alice, "a", {"idempotency-key": "k" * 1025})) == (400, "invalid_value")


def test_requests_with_one_key_at_one_moment_run_once(alice):
    seen = worker()
    with ThreadPoolExecutor(6) as pool:
        replies = [pool.submit(send, alice, "pay wait", KEY) for _ in range(6)]
        wait_until(lambda: rows(Turn, awaited_until__isnull=False))
        seen.gate.set()

        assert len({ok(reply.result())["id"] for reply in replies}) == 1
    assert seen.runs == 1


def test_a_deleted_response_is_neither_shown_nor_run_again(alice):
    seen = worker()
    ok(alice.http.delete(f"/responses/{ok(send(alice, 'pay', KEY, conversation='c'))['id']}"))

    assert refusal(send(alice, "pay", KEY, conversation="c")) == (400, "response_not_stored")
    assert seen.effects == 1


def test_a_key_outlasts_its_session_for_the_rest_of_its_day(alice):
    seen = worker()
    ok(alice.http.delete(f"/responses/{ok(send(alice, 'pay', KEY))['id']}"))
    prune_now()

    assert refusal(send(alice, "pay", KEY)) == (400, "response_not_stored")
    assert seen.effects == 1 and not rows(Turn)
    change(SpentKey, {"until": clock.now()})
    prune_now()
    assert not rows(SpentKey) and ok(send(alice, "pay", KEY)) and seen.effects == 2


def test_a_background_turn_is_queued_once(alice):
    seen = worker()
    first, second = (ok(send(alice, "pay wait", headers, background=True)) for headers in (None, RETRY))
    seen.gate.set()

    streamed = list(events(send(alice, "pay wait", RETRY, background=True, stream=True).text.split("\n")))

    assert first["id"] == second["id"] == streamed[-1]["response"]["id"]
    assert (streamed[-1]["type"], seen.runs) == ("response.completed", 1)


@pytest.mark.parametrize("cause", ["queue_timeout", "interrupted"])
def test_a_turn_that_could_not_resume_is_not_taken_for_one_that_never_ran(alice, monkeypatch, cause):
    seen = worker(resumable=True)
    first = ok(send(alice, "wait", KEY, background=True))
    wait_until(lambda: rows(EventBatch, last__gt=2))

    async def unavailable(*_):
        raise db.DatabaseUnavailable

    monkeypatch.setattr(OutputFiles, "resume", unavailable)
    requeued = {"status": "queued", "lease_expires_at": clock.now() + timedelta(minutes=10)}
    if cause == "queue_timeout":
        monkeypatch.setattr(queue, "claim", lambda *_: None)
        requeued["lease_expires_at"] = clock.now()
    change(Turn, requeued)
    assert alice.wait(first)["error"]["cause"] == cause

    assert (ok(send(alice, "wait", KEY, background=True))["id"], seen.runs) == (first["id"], 1)


def test_a_repeated_response_hides_results_from_a_direct_caller_and_shows_its_pause_as_text(direct):
    payer = agents.payer(default=True)
    window = Window(direct, headers={"x-agent-pauses": "text"})
    for message in ("5", "approve"):
        first, second = (ok(window.post([user(message)], **headers)) for headers in ({}, RETRY))
        assert first == second and "receipt" not in str(second)
        window.exchanges.append(([user(message)], second["output"]))

    assert payer.paid == [5] and len(payer.turns) == 2


def test_pruning_forgets_what_no_retry_can_ask_for(alice):
    worker()
    alice.say("old", store=False)
    age(11)
    alice.say("new", store=False)

    prune_now()

    assert [turn.retry_digest is None for turn in rows(Turn)] == [True, False]


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("landed", [False, True])
def test_an_admission_whose_commit_lost_its_reply_is_found(alice, monkeypatch, landed, background):
    seen, write, lost = worker(), db.write, []

    def undone(work):
        work()
        raise db.DatabaseUnavailable

    async def losing(work, *arguments, **keywords):
        if getattr(work, "__name__", "") == "work_and_keep" and not lost:
            lost.append(work)
            await (write(work) if landed else write(undone, work))
            raise db.DatabaseUnavailable
        return await write(work, *arguments, **keywords)

    monkeypatch.setattr(db, "write", losing)
    reply = send(alice, "pay", conversation="c", background=background)
    if not landed:
        assert refusal(reply) == (503, "database_unavailable")
        reply = send(alice, "pay", RETRY, conversation="c", background=background)

    assert alice.wait(ok(reply))["status"] == "completed"
    assert (seen.effects, len(rows(Turn)), len(lost)) == (1, 1, 1)


def test_another_requests_429_does_not_free_a_key(alice, settings):
    settings.AGENTHOST_RETRY_SECONDS = 0
    seen = worker()
    change(Tenant, {"user_turns_per_minute": 1})
    first = ok(send(alice, "pay", KEY))
    assert alice.refusal("other")[0] == 429

    assert ok(send(alice, "pay", KEY)) == first and seen.effects == 1
