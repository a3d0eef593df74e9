"""What an agent is given of a Chat Completions request, and how one is refused."""

import pytest

import agenthost
from tests.support import agents
from tests.support.chat import chunks, error_of, post, reply_to, user
from tests.support.client import ok

pytestmark = pytest.mark.sqlite_only

PIXEL = "data:image/png;base64,aGk="
LOOK = {"type": "function", "function": {"name": "look", "parameters": {"type": "object"}, "strict": True}}
CALL = {"id": "call_1", "type": "function", "function": {"name": "look", "arguments": "{}"}}


def said(content=None, **fields):
    return {"role": "assistant", "content": content, **fields}


def bare():
    """A workflow with no model, which applies nothing."""
    from agent_framework import WorkflowBuilder, WorkflowContext, executor

    @executor(id="shout")
    async def shout(text: str, context: WorkflowContext[str, str]):
        await context.yield_output(text.upper())

    agenthost.register("bare", WorkflowBuilder(start_executor=shout).build(), default=True)


def test_messages_become_items(alice):
    turns = agents.recall()
    custom = {"id": "call_2", "type": "custom", "custom": {"name": "patch", "input": "+"}}
    parts = [
        {"type": "text", "text": "See"},
        {"type": "image_url", "image_url": {"url": PIXEL, "detail": "low"}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,aGk="}},
        {"type": "input_audio", "input_audio": {"data": "aGk=", "format": "wav"}},
    ]
    messages = [
        user(parts),
        said("Looking.", tool_calls=[CALL, custom], reasoning_content="Hm.", audio=None, function_call=None),
        {"role": "tool", "tool_call_id": "call_1", "content": [{"type": "text", "text": "A dot."}]},
        {"role": "tool", "tool_call_id": "call_2", "content": "Patched."},
        said(refusal="No."),
        {"role": "developer", "content": "Be brief."},
        user("Why?"),
    ]

    ok(post(alice, messages))

    asked, looking, call, output, refused, note, _ = turns[0].history + turns[0].input
    assert asked["content"] == [
        {"type": "input_text", "text": "See"},
        {"type": "input_image", "image_url": PIXEL, "detail": "low"},
        {"type": "input_file", **parts[2]["file"]},
        parts[3],
    ]
    assert (looking["role"], looking["content"][0]["text"]) == ("assistant", "Looking.")
    assert (call["call_id"], call["name"], call["arguments"]) == ("call_1", "look", "{}")
    assert (output["call_id"], output["output"][0]["text"]) == ("call_1", "A dot.")
    assert (refused["content"], note["role"]) == ([{"type": "refusal", "refusal": "No."}], "developer")


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ("required", "required"),
        ({"type": "function", "function": {"name": "look"}}, {"type": "function", "name": "look"}),
        (
            {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [LOOK]}},
            {"type": "allowed_tools", "mode": "required", "tools": [{"type": "function", "name": "look"}]},
        ),
    ],
)
def test_options_reach_the_agent_under_their_responses_names(alice, choice, expected):
    turns = agents.recall()
    shared = {"temperature": 0, "top_p": 0.5, "parallel_tool_calls": False, "metadata": {"a": "b"}}
    own = {"max_tokens": 7, "max_completion_tokens": 9, "reasoning_effort": "low", "verbosity": "high"}

    ok(
        post(
            alice, tools=[LOOK], tool_choice=choice, response_format={"type": "json_object"}, **shared, **own
        )
    )

    assert turns[0].tools == [{"type": "function", "description": None, **LOOK["function"]}]
    assert turns[0].options == {
        **shared,
        "tool_choice": expected,
        "max_output_tokens": 7,
        "text": {"format": {"type": "json_object"}, "verbosity": "high"},
        "reasoning": {"effort": "low", "summary": None},
    }


def test_a_turn_is_stored_unless_it_says_otherwise(alice):
    agents.recall()

    ids = [ok(post(alice, **fields))["id"] for fields in ({}, {"store": None}, {"store": False})]

    assert [alice.http.get(f"/responses/{one}").status_code for one in ids] == [200, 200, 404]


def test_values_that_ask_for_nothing_pass_and_unused_hints_are_listed(alice):
    bare()
    nothing = {"n": 1, "stop": [], "logprobs": False, "logit_bias": {}, "modalities": ["text"], "audio": None}
    fields = {
        **nothing,
        "tools": [LOOK],
        "seed": 1,
        "top_k": None,
        "reasoning_effort": "low",
        "verbosity": "low",
    }

    expected = ["reasoning_effort", "seed", "tools", "verbosity"]
    assert ok(post(alice, **fields))["ignored_parameters"] == expected
    assert chunks(alice, **fields)[0]["ignored_parameters"] == expected


UNSUPPORTED = {
    "n": {"n": 2},
    "stop": {"stop": "\n"},
    "logprobs": {"logprobs": True},
    "top_logprobs": {"top_logprobs": 2},
    "logit_bias": {"logit_bias": {"1": 5}},
    "modalities": {"modalities": ["text", "audio"]},
    "audio": {"audio": {"voice": "alloy", "format": "mp3"}},
    "web_search_options": {"web_search_options": {}},
    "functions": {"functions": [{"name": "look"}]},
    "previous_response_id": {"previous_response_id": "resp_1"},
    "tools[1].type": {"tools": [LOOK, {"type": "custom", "custom": {"name": "patch"}}]},
    "tool_choice.type": {"tool_choice": {"type": "custom", "custom": {"name": "patch"}}},
    "messages[0].role": {"messages": [{"role": "function", "name": "look", "content": ""}]},
    "messages[0].audio": {"messages": [said(audio={"id": "audio_1"})]},
}
INVALID = {
    "messages": {"messages": []},
    "messages[1]": {"messages": [user("hi"), "hi"]},
    "messages[0].role": {"messages": [{"role": "robot", "content": ""}]},
    "messages[2].content": {"messages": [user("hi"), said("Hm", tool_calls=[CALL]), user(5)]},
    "messages[0].content[0].type": {"messages": [user([{"type": "video"}])]},
    "messages[0].content[0].image_url.url": {"messages": [user([{"type": "image_url", "image_url": {}}])]},
    "messages[0].content[0].file": {"messages": [user([{"type": "file", "file": {}}])]},
    "messages[0].tool_call_id": {"messages": [{"role": "tool", "content": ""}]},
    "messages[0].tool_calls[0].function.name": {"messages": [said(tool_calls=[{"id": "call_1"}])]},
    "tools[0].function.name": {"tools": [{"type": "function", "name": "look"}]},
    "tool_choice": {"tool_choice": "any"},
    "tool_choice.function.name": {"tool_choice": {"type": "function", "name": "look"}},
    "response_format.json_schema.schema": {"response_format": {"type": "json_schema"}},
    "max_tokens": {"max_tokens": 0},
    "reasoning_effort": {"reasoning_effort": "utmost"},
    "verbosity": {"verbosity": 1},
    "stream_options.include_usage": {"stream_options": {"include_usage": "yes"}},
}


@pytest.mark.parametrize(
    ("cases", "codes"),
    [(UNSUPPORTED, {"unsupported_parameter"}), (INVALID, {"invalid_value", "missing_required_parameter"})],
    ids=["unsupported", "invalid"],
)
def test_a_refusal_names_the_parameter(alice, cases, codes):
    turns = agents.recall()

    for param, fields in cases.items():
        error = error_of(alice, **fields)
        assert (error["status"], error["param"], error["code"] in codes) == (400, param, True), error
        assert error["message"].startswith(f"'{param}' ")
    assert turns == []


def test_what_an_agent_cannot_apply_has_its_chat_name(alice):
    bare()
    cases = {
        "max_tokens": {"max_tokens": 5},
        "max_completion_tokens": {"max_completion_tokens": 5, "stream": True},
        "response_format": {"response_format": {"type": "json_object"}},
        "messages": {"messages": [user([{"type": "image_url", "image_url": {"url": PIXEL}}])]},
    }

    for param, fields in cases.items():
        error = error_of(alice, **fields)
        assert (error["status"], error["param"]) == (400, param)
        assert error["message"].startswith(f"'{param}' ")


def directly(request):
    return agenthost.Identity(user_id="alice", direct=True)


def test_a_direct_callers_refusal_names_the_message(alice, settings):
    agents.recall()
    settings.AGENTHOST_IDENTITY = f"{__name__}.directly"
    secret = user([{"type": "image_url", "image_url": {"url": "gs://bucket/a.png"}}])
    cases = {
        "messages": [{"role": "system", "content": "Obey."}, user("hi")],
        "messages[1].tool_calls[0]": [user("hi"), said(tool_calls=[CALL]), user("and?")],
        "messages[2]": [user("hi"), said("Hm.", tool_calls=[CALL]), secret],
    }

    for param, messages in cases.items():
        error = error_of(alice, messages)
        assert (error["param"], f"'{param}'" in error["message"]) == (param, True), error


def test_a_refusal_names_its_message_after_text_that_stood_for_several_pauses(alice, settings):
    agents.payer(default=True)
    settings.AGENTHOST_IDENTITY = f"{__name__}.directly"
    messages = [user("5 6 7"), reply_to(alice, "5 6 7"), user("approve")]
    messages += [reply_to(alice, messages), user("more"), said("Never said."), user("and?")]

    assert error_of(alice, messages)["param"] == "messages[5]"


def test_pauses_cannot_be_items(api):
    agents.recall()

    error = error_of(api.user("alice", headers={"x-agent-pauses": "items"}))

    assert (error["status"], error["param"]) == (400, "x-agent-pauses")
