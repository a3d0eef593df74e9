"""What gateways, chat front ends and histories from other providers need."""

import typing

import openai
import pytest
from openai.types.responses import ResponseInputItem

import agenthost
from tests.support import agents
from tests.support.chat import user
from tests.support.client import ok, refusal
from tests.support.database import new_key

pytestmark = pytest.mark.sqlite_only

GATEWAY = "x-openwebui-user-id"
OWN_KINDS = {
    *("message", "function_call", "function_call_output", "item_reference"),
    *("mcp_call", "mcp_approval_request", "mcp_approval_response"),
}
SEARCH = {"type": "web_search_call", "id": "ws_1", "status": "completed"}


@pytest.fixture
def key(settings):
    settings.AGENTHOST_IDENTITY, settings.AGENTHOST_USER_HEADER = "api_key", "X-OpenWebUI-User-Id"
    return new_key("acme")


def test_either_header_names_the_same_user(api, key):
    turns = agents.recall()

    first = api.user(key=key, headers={GATEWAY: "alice"}).say()
    api.user("alice", key=key).say(after=first)
    api.user("alice", key=key, headers={GATEWAY: "alice"}).say(after=first)

    assert [turn.user_id for turn in turns] == ["alice"] * 3
    assert (
        refusal(api.user(key=key, headers={GATEWAY: "bob"}).http.get(f"/responses/{first['id']}"))[0] == 404
    )


@pytest.mark.parametrize(
    ("sent", "code"),
    [
        ([(GATEWAY, "alice"), ("x-agent-user-id", "bob")], "invalid_user_id"),
        ([(GATEWAY, "alice"), ("x-agent-user-isolation-key", "bob")], "invalid_user_id"),
        ([(GATEWAY, ""), ("x-agent-user-id", "bob")], "invalid_user_id"),
        ([(GATEWAY, "alice"), (GATEWAY, "bob")], "invalid_user_id"),
        ([(GATEWAY, "../bob")], "invalid_user_id"),
        ([], "missing_user_identity"),
    ],
)
def test_headers_that_do_not_name_one_user_are_refused(api, key, sent, code):
    reply = api.user(key=key).http.get("/conversations", headers=sent)

    assert (refusal(reply), reply.json()["error"]["param"]) == ((400, code), GATEWAY)


def test_a_gateways_header_counts_only_once_it_is_named(api):
    turns = agents.recall()

    api.user("alice", headers={GATEWAY: "bob"}).say()

    assert turns[0].user_id == "alice"


def test_a_key_alone_reads_the_models_and_nothing_else(api, key):
    agents.recall()
    gateway = api.user(key=key)

    assert list(gateway.sdk.models.list()) == [gateway.sdk.models.retrieve("recall")]
    assert gateway.refusal() == (400, "missing_user_identity")
    assert refusal(gateway.http.post("/chat/completions")) == (400, "missing_user_identity")
    assert refusal(api.user().http.get("/models")) == (401, "invalid_api_key")


def kinds_in(annotation):
    if isinstance(annotation, str):
        return {annotation}
    if field := getattr(annotation, "model_fields", {}).get("type"):
        return kinds_in(field.annotation)
    return {kind for member in typing.get_args(annotation) for kind in kinds_in(member)}


def test_every_other_kind_of_item_in_the_sdk_is_skipped(alice):
    turns = agents.recall()
    kinds = sorted(kinds_in(ResponseInputItem) - OWN_KINDS)
    foreign = [{"type": kind, "id": f"id_{kind}", "encrypted_content": "gAAAA"} for kind in kinds]

    response = alice.say(
        [user("one"), *foreign, {"type": "reasoning", "id": "rs_1", "summary": []}, user("two")]
    )

    assert {"web_search_call", "custom_tool_call_output", "compaction", "reasoning"} < set(kinds)
    assert [item["type"] for item in turns[0].history + turns[0].input] == ["message"] * 2
    assert len(alice.get(f"/responses/{response['id']}/input_items")["data"]) == 2
    assert alice.refusal([{"type": "web_serch_call"}]) == (400, "invalid_value")
    assert alice.refusal([user("one"), {"type": "compaction_trigger"}]) == (400, "unsupported_parameter")


def test_another_providers_settled_approval_is_only_history(alice):
    turns = agents.recall()
    tool = {"server_label": "wiki", "name": "ask", "arguments": "{}"}

    alice.say(
        [
            user("one"),
            {"type": "mcp_list_tools", "id": "mcpl_1", "server_label": "wiki", "tools": []},
            {"type": "mcp_approval_request", "id": "mcpr_1", **tool},
            {"type": "mcp_approval_response", "approval_request_id": "mcpr_1", "approve": True},
            {"type": "mcp_call", "id": "mcp_1", "approval_request_id": "mcpr_1", "output": "Yes.", **tool},
            user("two"),
        ]
    )

    assert turns[0].approvals == []


@pytest.mark.parametrize(
    ("bad", "key"),
    [({"role": "user"}, "content"), ({"type": "item_reference", "id": "msg_unknown"}, "id")],
    ids=["as it is parsed", "as it is admitted"],
)
def test_an_error_counts_the_skipped_items(alice, bad, key):
    agents.recall()
    sent = [SEARCH, user("one"), SEARCH, bad]
    made = ok(alice.http.post("/conversations", json={"items": [SEARCH]}))
    items = f"/conversations/{made['id']}/items"

    replies = [
        alice.post(sent),
        alice.http.post("/responses/compact", json={"model": "recall", "input": sent}),
        *(alice.http.post(at, json={"items": sent}) for at in ("/conversations", items)),
    ]

    assert [reply.json()["error"]["param"] for reply in replies] == [
        f"{name}[3].{key}" for name in ("input", "input", "items", "items")
    ]
    assert ok(alice.http.post(items, json={"items": [SEARCH]}))["data"] == []


def test_a_server_run_tool_says_that_it_began_and_how_it_ended(alice):
    @agenthost.agent("tools")
    async def run(turn):
        yield agenthost.ToolCall("search", {}, "found")
        yield agenthost.ToolCall("search", {}, error="It is down.")

    events = list(alice.sdk.responses.create(model="tools", input="hi", stream=True))

    for index, (item, ending) in enumerate(
        zip(events[-1].response.output, ["completed", "failed"], strict=True)
    ):
        its = [event for event in events if getattr(event, "output_index", None) == index]
        assert [event.type.removeprefix("response.") for event in its] == [
            *("output_item.added", "mcp_call.in_progress", "mcp_call_arguments.delta"),
            *("mcp_call_arguments.done", f"mcp_call.{ending}", "output_item.done"),
        ]
        assert {event.item_id for event in its[1:-1]} == {item.id}


def test_the_sdk_is_told_not_to_retry_what_no_quick_retry_cures(api, settings):
    settings.AGENTHOST_IDENTITY, settings.AGENTHOST_CORS_ORIGINS = "platform", ("https://app.example",)
    nobody = api.user(headers={"origin": "https://app.example"})

    with pytest.raises(openai.InternalServerError) as raised:
        nobody.sdk.with_options(max_retries=2).responses.create(input="hi")

    reply = raised.value.response
    assert reply.request.headers["x-stainless-retry-count"] == "0"
    assert "x-should-retry" in reply.headers["access-control-expose-headers"]


@pytest.mark.parametrize("stream", [False, True])
def test_strict_mode_reads_a_consent_request_as_text(api, stream):
    agents.consenting()
    client = api.user("alice", headers={"x-agent-pauses": "text"}).sdk

    answer = client.responses.create(model="consenting", input="hi", stream=stream)

    assert agents.CONSENT_LINK in (list(answer)[-1].response if stream else answer).output_text


@pytest.mark.parametrize("headers", [{}, {"user-agent": "ai-sdk/openai/4", "x-agent-pauses": "items"}])
def test_a_consent_item_comes_with_no_null_reason(api, headers):
    agents.consenting()

    response = api.user("alice", headers=headers).say(model="consenting")

    assert (response["status"], response["incomplete_details"]) == ("incomplete", None)
    assert response["output"][-1]["consent_link"] == agents.CONSENT_LINK


def test_the_ai_sdk_still_gets_an_approval_as_an_item(api):
    agents.payer(default=True)
    caller = api.user("alice", headers={"user-agent": "ai/7 ai-sdk/provider-utils/5"})

    for response in (caller.say("5"), caller.stream("6")[-1]["response"]):
        assert [item["type"] for item in response["output"]] == ["mcp_approval_request"]
