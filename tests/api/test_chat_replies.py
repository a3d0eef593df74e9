"""What Chat Completions answers, as the openai SDK's strict mode reads it."""

import asyncio

import openai
import pydantic
import pytest

import agenthost
from agenthost.agents.fields import Unsupported
from agenthost.protocol.chat.completion import REPLACED
from tests.support import agents
from tests.support.chat import chunks, post, reply_to, user
from tests.support.client import ok, text

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def yielding(*outputs):
    turns = []

    @agenthost.agent("scripted", default=True)
    async def run(turn):
        turns.append(turn)
        for output in outputs:
            if isinstance(output, Exception):
                raise output
            yield output
            await asyncio.sleep(0)

    return turns


def complete(client, stream, **fields):
    fields = {"model": "scripted", "messages": [user("hi")], **fields}
    if not stream:
        return client.chat.completions.parse(**fields)
    with client.chat.completions.stream(**fields, stream_options={"include_usage": True}) as events:
        return events.get_final_completion()


@both_ways
def test_a_completion_holds_every_message_with_reasoning_citations_calls_and_usage(alice, stream):
    turns = yielding(
        agenthost.Reasoning("First."),
        agenthost.Commentary("Looking\u2028é."),
        agenthost.Citation("https://example.com/a", "A"),
        agenthost.ToolCall("search", {}, "a server's result"),
        agenthost.Reasoning("Second."),
        agenthost.FunctionCall("one", {"x": 1}, call_id="call_1"),
        "Sunny ",
        "today.",
        agenthost.Citation("https://example.com/b", "B"),
        agenthost.FunctionCall("two", {}, call_id="call_2"),
        agenthost.Usage(5, 7, cached_tokens=2, reasoning_tokens=3),
    )

    completion = complete(alice.sdk, stream)

    [choice] = completion.choices
    message, usage = choice.message, completion.usage
    assert (message.content, message.reasoning_content) == (
        "Looking\u2028é.\n\nSunny today.",
        "First.\n\nSecond.",
    )
    cited = [one.url_citation for one in message.annotations]
    assert [(one.title, message.content[one.start_index : one.end_index]) for one in cited] == [
        ("A", "Looking\u2028é."),
        ("B", "Sunny today."),
    ]
    calls = [(call.id, call.function.name, call.function.arguments) for call in message.tool_calls]
    assert calls == [("call_1", "one", '{"x": 1}'), ("call_2", "two", "{}")]
    assert choice.finish_reason == "tool_calls"
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (5, 7, 12)
    assert (usage.prompt_tokens_details.cached_tokens, usage.completion_tokens_details.reasoning_tokens) == (
        2,
        3,
    )
    assert text(alice.get(f"/responses/{completion.id}")) == "Looking\u2028é.Sunny today."

    results = [{"role": "tool", "tool_call_id": call.id, "content": "ok"} for call in message.tool_calls]
    complete(alice.sdk, stream, messages=[user("hi"), message, *results])
    assert [item["type"] for item in turns[1].input] == ["function_call_output"] * 2


@both_ways
@pytest.mark.parametrize(
    ("outputs", "reason"),
    [
        ([], "stop"),
        ([agenthost.Incomplete()], "length"),
        ([agenthost.Incomplete("content_filter")], "content_filter"),
    ],
)
def test_the_finish_reason_says_why_the_turn_ended(alice, stream, outputs, reason):
    yielding("Some", *outputs)

    answer = alice.sdk.chat.completions.create(model="scripted", messages=[user("hi")], stream=stream)

    assert (list(answer)[-1] if stream else answer).choices[0].finish_reason == reason


def test_usage_is_streamed_only_on_request(alice):
    yielding("Hi", agenthost.Usage(1, 2))

    assert not any("usage" in chunk for chunk in chunks(alice))
    *others, last = chunks(alice, stream_options={"include_usage": True})
    assert [chunk["usage"] for chunk in others] == [None] * 3
    assert (last["choices"], last["usage"]["total_tokens"]) == ([], 3)
    assert post(alice, stream=True).text.endswith("data: [DONE]\n\n")


@both_ways
def test_a_format_is_parsed_even_if_the_agent_corrects_itself(alice, stream):
    class City(pydantic.BaseModel):
        name: str

    turns = yielding('{"name": ', '"Olso"}', agenthost.Replacement('{"name": "Oslo"}'))

    assert complete(alice.sdk, stream, response_format=City).choices[0].message.parsed == City(name="Oslo")
    assert turns[0].options["text"]["format"]["schema"]["required"] == ["name"]


@pytest.mark.parametrize(
    ("outputs", "streamed", "whole"),
    [
        (["Bad", agenthost.Replacement("Good"), "!"], f"Bad!\n\n{REPLACED}\n\nGood!", "Good!"),
        (
            ["Go", agenthost.Replacement("Good"), agenthost.MessageBreak(), "Bye"],
            "Good\n\nBye",
            "Good\n\nBye",
        ),
        (
            ["Bad", agenthost.MessageBreak(), agenthost.Replacement(""), "Good"],
            f"Bad\n\n{REPLACED}\n\nGood",
            "Good",
        ),
    ],
    ids=["the open message", "by a longer one", "an earlier message"],
)
def test_a_stream_shows_a_replacement_and_its_replay_drops_the_old_text(alice, outputs, streamed, whole):
    turns = yielding(*outputs, agenthost.Citation("https://example.com"))

    kept = reply_to(alice, stream=True)
    reply_to(alice, [user("hi"), kept, user("again")])

    assert (kept["content"], reply_to(alice, "other")["content"]) == (streamed, whole)
    assert kept["annotations"][0]["url_citation"]["end_index"] == len(streamed)
    assert turns[1].session_key == turns[0].session_key
    said = [item for item in turns[1].history if item.get("role") == "assistant"]
    assert "".join(item["content"][0]["text"] for item in said).replace("\n", "") == whole.replace("\n", "")


@both_ways
def test_a_failed_turn_is_an_error_that_the_sdk_does_not_retry(alice, stream):
    turns = yielding("Partly", agenthost.FunctionCall("one", {}), RuntimeError("a private detail"))

    with pytest.raises(openai.APIError, match="The agent failed") as raised:
        complete(alice.sdk.with_options(max_retries=2), stream)

    assert (len(turns), raised.value.code) == (1, "agent_error")
    assert alice.get(f"/responses/{raised.value.body['response_id']}")["status"] == "failed"
    reply = post(alice, "other", stream=stream)
    assert reply.status_code == (200 if stream else 500)
    assert not any(word in reply.text for word in ("private", "tool_calls", "[DONE]"))


@both_ways
def test_a_field_that_fails_a_running_turn_has_its_chat_name(alice, stream):
    yielding(Unsupported("max_output_tokens", "is too low"))

    with pytest.raises(openai.APIError if stream else openai.BadRequestError) as raised:
        complete(alice.sdk, stream, max_tokens=5)

    assert (raised.value.param, raised.value.body["message"]) == ("max_tokens", "'max_tokens' is too low.")


@both_ways
def test_a_retry_gets_the_same_reply_in_either_form(api, stream):
    turns = yielding(
        agenthost.Reasoning("Hm."), "One", agenthost.MessageBreak(), "Two", agenthost.FunctionCall("f", {})
    )
    caller = api.user("alice", headers={"idempotency-key": "k"})

    first, again = (complete(caller.sdk, way) for way in (not stream, stream))

    def gist(completion):
        message = completion.choices[0].message
        return completion.id, message.content, message.reasoning_content, message.tool_calls[0].id

    assert (gist(again), len(turns)) == (gist(first), 1)


def test_text_comes_at_once_a_silence_is_kept_alive_and_leaving_stops_the_agent(alice, settings):
    settings.AGENTHOST_HEARTBEAT_SECONDS = 0.05
    settings.AGENTHOST_RETRY_SECONDS = 0
    gate = agents.gated(default=True)

    with alice.http.stream(
        "POST", "/chat/completions", json={"messages": [user("hi")], "stream": True}
    ) as reply:
        lines = reply.iter_lines()
        assert any("before " in line for line in lines)
        assert ": keep-alive" in lines

    assert gate.cancelled.wait(5)


def test_it_is_served_at_the_root_too_and_takes_only_posts(api, alice):
    yielding("Hi")

    at_root = ok(alice.http.post(f"{api.url}/chat/completions", json={"messages": [user("hi")]}))
    listing = alice.http.get("/chat/completions")

    assert at_root["choices"][0]["message"]["content"] == "Hi"
    assert (listing.status_code, listing.headers["allow"]) == (405, "POST, OPTIONS")
