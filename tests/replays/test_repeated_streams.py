"""However a client came by a background turn's stream, it can resume it from any event."""

import asyncio

import pytest

import agenthost
from tests.support.client import events, ok, refusal

KEY = {"idempotency-key": "k"}


@pytest.fixture(autouse=True)
def worker():
    @agenthost.agent("worker", default=True, resumable=True)
    async def run(turn):
        yield "One, "
        yield "two."
        if "pay" in turn.text:
            async with turn.action("pay", {}):
                pass
            yield agenthost.ToolCall("pay", {}, "done")
            await turn.checkpoints.save(1)
        if "wait" in turn.text:
            await asyncio.Event().wait()
        if "fail" in turn.text:
            raise RuntimeError
        if "ask" in turn.text:
            yield agenthost.File("a.txt", b"Text")
            yield agenthost.ApprovalRequest("pay", {})


def send(caller, message, headers=None, **fields):
    return caller.http.post(
        "/responses", json={"input": message, "background": True, **fields}, headers=headers
    )


def streamed(reply):
    assert reply.status_code == 200, reply.text
    return list(events(reply.text.split("\n")))


def resume(caller, response, after=-1, headers=None):
    query = {"stream": "true", "starting_after": after}
    return caller.http.get(f"/responses/{response['id']}", params=query, headers=headers)


def test_the_retry_of_an_ended_turn_is_given_its_stored_events(alice):
    first = alice.wait(ok(send(alice, "hi", KEY)))

    assert streamed(send(alice, "hi", KEY, stream=True)) == streamed(resume(alice, first))


@pytest.mark.parametrize("ending", ["failed", "cancelled"])
def test_a_repeated_failure_differs_from_the_stored_stream_only_in_its_advice(alice, settings, ending):
    settings.AGENTHOST_RETRY_SECONDS = 3600
    message = "pay fail" if ending == "failed" else "pay wait"
    first = ok(send(alice, message))
    if ending == "cancelled":
        with alice.http.stream("GET", f"/responses/{first['id']}?stream=true") as reply:
            next(one for one in events(reply.iter_lines()) if one["type"] == "response.mcp_call.completed")
        ok(alice.http.post(f"/responses/{first['id']}/cancel"))
    alice.wait(first, until=[ending])

    repeated, stored = streamed(send(alice, message, stream=True)), streamed(resume(alice, first))

    with_advice = [event["type"] for event in repeated if "A tool has run" in str(event)]
    assert with_advice == ["error"] * (ending == "failed") + ["response.failed"]
    assert repeated[: -len(with_advice)] == stored[: -len(with_advice)]
    assert [event["sequence_number"] for event in repeated] == list(range(len(stored)))
    assert (repeated[-1]["response"]["status"], stored[-1]["response"]["status"]) == ("failed", ending)


def test_a_pause_as_text_changes_only_the_ending_of_a_background_stream(alice):
    sent = streamed(send(alice, "ask", {"x-agent-pauses": "text"}, stream=True))
    stored = streamed(resume(alice, sent[0]["response"]))

    ending = next(
        at for at, one in enumerate(stored) if "mcp_approval_request" in one.get("item", {}).values()
    )
    assert sent[:ending] == stored[:ending]
    assert any(event.get("annotation") for event in sent[:ending])
    assert "approve" in sent[-1]["response"]["output"][-1]["content"][0]["text"]


def test_a_retry_is_still_streamed_once_the_events_have_expired(alice, settings):
    first = alice.wait(ok(send(alice, "hi", KEY)))
    settings.AGENTHOST_EVENT_SECONDS = 0

    assert streamed(send(alice, "hi", KEY, stream=True))[-1]["response"] == first
    assert refusal(resume(alice, first)) == (400, "stream_expired")
