"""Bad input gets a 4xx that names the parameter, and stores nothing. Odd input breaks nothing."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import agenthost
from sessions_app.models import EndUser, Turn
from tests.support import agents
from tests.support.client import ok, refusal, text
from tests.support.database import content, rows


@pytest.fixture(autouse=True)
def seen():
    return agents.recall()


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


def message(content, role="user"):
    return {"input": [{"role": role, "content": content}]}


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"input": None}, "input"),
        ({"input": 5}, "input"),
        ({"input": ["text"]}, "input[0]"),
        ({"input": [{"type": "hologram"}]}, "input[0].type"),
        ({"input": [{"role": "user"}]}, "input[0].content"),
        ({"input": [{"role": "user", "content": "x"}] * 10_001}, "input"),
        ({"input": [{"id": "a\0b"}]}, "input[0].id"),
        ({"input": [{"type": "function_call_output", "call_id": "never", "output": "x"}]}, "input"),
        ({"input": [{"type": "mcp_approval_response", "approval_request_id": "a"}]}, "input[0].approve"),
        (message("x", "wizard"), "input[0].role"),
        (message([{"type": "input_text"}]), "input[0].content[0].text"),
        (message([{"type": "input_image"}]), "input[0].content[0]"),
        ({"model": 5}, "model"),
        ({"agent_reference": {"name": "nobody"}}, "agent_reference.name"),
        ({"metadata": {"entity_id": "nobody"}}, "metadata.entity_id"),
        ({"stream": "yes"}, "stream"),
        ({"temperature": 3}, "temperature"),
        ({"temperature": float("nan")}, "temperature"),
        ({"max_output_tokens": 10**30}, "max_output_tokens"),
        ({"conversation": "a/b"}, "conversation"),
        ({"conversation": {"id": "x" * 129}}, "conversation.id"),
        ({"conversation": "c", "previous_response_id": "r"}, "previous_response_id"),
        ({"previous_response_id": "\0"}, "previous_response_id"),
        ({"background": True, "store": False}, "store"),
        ({"metadata": {str(n): "" for n in range(17)}}, "metadata"),
        ({"metadata": {"k": "x" * 513}}, "metadata.k"),
        ({"tools": [{"type": "function"}]}, "tools[0].name"),
        ({"tools": [{"name": "f", "parameters": nested(70)}]}, "tools"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_field_is_named_and_nothing_is_stored(alice, fields, param):
    reply = alice.post(**fields)

    assert reply.status_code in (400, 404)
    assert set(reply.json()["error"]) == {"message", "type", "param", "code"}
    assert reply.json()["error"]["param"] == param
    assert rows(EndUser) == []


@pytest.mark.parametrize(
    "body", [b"{", b"[]", b"\xff\xfe\xfd", b"[" * 100_000, b'{"a":' + b"9" * 9999 + b"}"], ids=len
)
def test_a_body_that_is_no_json_object_is_refused(alice, body):
    reply = alice.http.post("/responses", content=body)
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, "body")


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_past_the_limit_is_refused(alice, settings, chunked):
    settings.AGENTHOST_MAX_BODY_BYTES = 1000
    body = json.dumps({"input": "x" * 1000}).encode()
    reply = alice.http.post("/responses", content=iter([body]) if chunked else body)
    assert refusal(reply) == (413, "request_too_large")


def test_the_largest_image_that_clients_send_fits(alice, seen):
    url = "data:image/png;base64," + "A" * 20 * 2**20
    alice.say(**message([{"type": "input_image", "image_url": url}]))
    assert seen[0].input[0]["content"][0]["image_url"] == url


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_a_body_as_an_editor_saves_it_reads_as_a_clean_one(alice, seen, encoding):
    body = '{\r\n  "input": "Grüße, 山田 😀"\r\n}\r\n'.encode(encoding)
    ok(alice.http.post("/responses", content=body))
    assert seen[0].text == "Grüße, 山田 😀"


@pytest.mark.parametrize(
    "query",
    ["limit=0", "limit=101", "limit=x", "limit=１", "order=up", "after=nothing", "after=%00", "agent=%00"],
)
def test_a_bad_query_is_named(alice, query):
    alice.say(conversation="c")
    for path in ("/conversations/c/items", "/conversations"):
        reply = alice.http.get(f"{path}?{query}")
        assert (reply.status_code, reply.json()["error"]["param"]) == (400, query.partition("=")[0])


@pytest.mark.parametrize(
    "path", ["/responses/%00", "/conversations/%ff", "/conversations/c/items/%00", "/responses/"]
)
def test_an_impossible_path_is_not_found(alice, path):
    alice.say(conversation="c")
    assert refusal(alice.http.get(path))[0] == 404


def test_a_wrong_method_names_the_right_ones(alice):
    reply = alice.http.put("/responses")
    assert (reply.status_code, reply.headers["allow"]) == (405, "POST, OPTIONS")


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize(
    ("odd", "kept"), [("a\0b", "a\0b"), ("a\ud83db", "a\ufffdb")], ids=["NUL", "half a pair"]
)
def test_odd_characters_break_neither_a_turn_nor_the_next(alice, odd, kept, background, caplog):
    caplog.set_level("CRITICAL", "agenthost")  # xdist cannot pass on a log with half a pair.

    @agenthost.agent("odd")
    async def run(turn):
        before = [turn.state.get(odd), await turn.memory.get(odd), await turn.checkpoints.latest()]
        assert before == [odd if turn.history else None] * 3
        turn.state[odd] = odd
        await turn.memory.put(odd, odd)
        await turn.checkpoints.save(odd, label=odd)
        yield odd
        yield agenthost.Reasoning(odd)
        yield agenthost.ToolCall(odd, {odd: odd}, odd, server_label=odd)
        yield agenthost.ApprovalRequest(odd, {odd: odd}, ref=odd)
        if turn.text == "fail":
            raise ValueError(odd)

    fields = {"model": "odd", "conversation": "c", "instructions": odd, "metadata": {odd: odd}}
    for said, status in ((odd, "completed"), ("fail", "failed"), (odd, "completed")):
        response = alice.stream(said, background=background, **fields)[-1]["response"]
        assert (response["status"], text(response), response["metadata"]) == (status, kept, {kept: kept})
        assert alice.get(f"/responses/{response['id']}") == response
    assert alice.get("/conversations")["data"][0]["preview"] == kept


def test_a_pair_split_across_pieces_is_joined(alice):
    @agenthost.agent("split")
    async def run(turn):
        yield "\ud83d"
        yield "\ude00"

    assert text(alice.stream(model="split")[-1]["response"]) == "😀"


def test_an_agents_exception_is_for_operators_only(alice, caplog):
    events = alice.stream("fail")

    assert [event["type"] for event in events[-2:]] == ["error", "response.failed"]
    assert "private" not in json.dumps([events, alice.get(f"/responses/{events[0]['response']['id']}")])
    assert b"RuntimeError: a private detail" in content(rows(Turn)[0], "exception")
    assert "a private detail" in caplog.text


_KEYS = st.sampled_from(
    [
        "type",
        "role",
        "content",
        "id",
        "text",
        "output",
        "call_id",
        "name",
        "format",
        "tools",
        "mode",
        "summary",
        "error",
    ]
)
_WORDS = st.sampled_from(
    ["message", "user", "assistant", "function", "function_call", "mcp_call", "reasoning", "json_schema"]
)
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | _WORDS | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner, max_size=4),
)
_FIELDS = st.sampled_from(
    ["input", "tools", "tool_choice", "text", "reasoning", "metadata", "conversation", "agent_reference"]
)


@settings(max_examples=150, suppress_health_check=list(HealthCheck))
@given(fields=st.dictionaries(_FIELDS, _VALUES, max_size=2))
def test_no_body_gives_a_server_error(alice, fields):
    reply = alice.post(**fields)
    assert reply.status_code in (400, 404) or ok(reply)["status"] == "completed"
