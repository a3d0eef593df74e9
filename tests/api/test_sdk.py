"""The openai SDK in strict mode checks every reply against its schema, and llm-comply checks the spec's."""

import json
import subprocess
import sys
from pathlib import Path

import openai
import pytest
from pydantic import BaseModel

import agenthost
from tests.support import agents

WEATHER = {"type": "function", "name": "weather", "parameters": {"type": "object", "properties": {}}}
PIXEL = "data:image/png;base64,iVBORw0KGgo="


@pytest.fixture
def client(alice):
    agents.recall()
    return alice.sdk


@pytest.fixture
def everything():
    @agenthost.agent("everything")
    async def run(turn):
        yield agenthost.Reasoning("Let me ")
        yield agenthost.Reasoning("think.")
        yield "One"
        yield agenthost.MessageBreak()
        yield "Two"
        yield agenthost.ToolCall("search", {"q": "x"}, {"hits": 1})
        yield agenthost.ToolCall("search", {"q": "y"}, error="It is down.")
        yield agenthost.FunctionCall("weather", {"city": "Oslo"})
        yield agenthost.ApprovalRequest("pay", {"amount": 5})
        yield agenthost.Question({"ask": "Which?"})
        yield agenthost.Usage(10, 4, cached_tokens=3)
        yield agenthost.Usage(1, 2, reasoning_tokens=2)


@pytest.mark.parametrize("background", [False, True])
def test_every_kind_of_output_streams_and_is_stored_alike(client, everything, background):
    with client.responses.stream(
        model="everything", input="hi", tools=[WEATHER], background=background
    ) as stream:
        events = list(stream)
        final = stream.get_final_response()

    assert [event.sequence_number for event in events] == list(range(len(events)))
    kinds = "reasoning message message mcp_call mcp_call function_call mcp_approval_request function_call"
    assert [item.type for item in final.output] == kinds.split()
    for step in ("added", "done"):
        announced = [event.item.id for event in events if event.type == f"response.output_item.{step}"]
        assert announced == [item.id for item in final.output]
    assert (final.usage.input_tokens, final.usage.total_tokens) == (11, 17)
    stored = client.responses.retrieve(final.id)
    assert (stored.output_text, stored.output[0].summary[0].text) == ("OneTwo", "Let me think.")
    assert [item.id for item in stored.output] == [item.id for item in final.output]


def test_the_response_routes(client, everything):
    content = [
        {"type": "input_text", "text": "look"},
        {"type": "input_image", "image_url": PIXEL},
        {"type": "input_file", "filename": "a.txt", "file_data": "data:text/plain;base64,aGk="},
    ]
    sent = [{"role": "developer", "content": "be brief"}, {"role": "user", "content": content}]
    first = client.responses.create(model="everything", input=sent, reasoning={"effort": "low"}, top_p=0.5)
    replies = [
        {"type": "function_call_output", "call_id": first.output[5].call_id, "output": "rain"},
        {"type": "mcp_approval_response", "approval_request_id": first.output[6].id, "approve": True},
    ]
    second = client.responses.create(model="everything", input=replies, previous_response_id=first.id)

    listed = list(client.responses.input_items.list(second.id, order="asc", limit=3))
    assert [item.id for item in listed[2:-2]] == [item.id for item in first.output]
    assert [part.type for part in listed[1].content] == [part["type"] for part in content]
    assert client.responses.retrieve(first.id) == first
    client.responses.delete(second.id)
    with pytest.raises(openai.NotFoundError):
        client.responses.retrieve(second.id)


def test_the_background_routes(client):
    gate = agents.gated()
    queued = client.responses.create(model="gated", input="hi", background=True)
    assert gate.entered.acquire(timeout=60)

    assert (queued.status, client.responses.retrieve(queued.id).status) == ("queued", "in_progress")
    assert client.responses.cancel(queued.id).status == "cancelled"
    last = list(client.responses.retrieve(queued.id, stream=True, starting_after=1))[-1]
    assert (last.type, last.response.status) == ("response.failed", "cancelled")


def test_the_conversation_routes(client, everything):
    conversations = client.conversations
    made = conversations.create(metadata={"a": "b"}, items=[{"role": "user", "content": "one"}])
    added = conversations.items.create(made.id, items=[{"role": "assistant", "content": "two"}])
    response = client.responses.create(model="everything", input="three", conversation=made.id)

    assert response.conversation.id == made.id
    assert conversations.update(made.id, metadata={"c": "d"}) == conversations.retrieve(made.id)
    listed = list(conversations.items.list(made.id, limit=2))
    assert len(listed) == 3 + len(response.output)
    assert [conversations.items.retrieve(item.id, conversation_id=made.id) for item in listed] == listed
    assert conversations.items.delete(added.first_id, conversation_id=made.id).id == made.id
    assert conversations.delete(made.id).deleted


def test_the_model_routes(client):
    assert list(client.models.list()) == [client.models.retrieve("recall")]


def test_structured_output(client):
    class Answer(BaseModel):
        city: str

    @agenthost.agent("structured")
    async def run(turn):
        yield json.dumps(dict.fromkeys(turn.options["text"]["format"]["schema"]["properties"], "Oslo"))

    assert (
        client.responses.parse(model="structured", input="?", text_format=Answer).output_parsed.city == "Oslo"
    )


def test_failed_and_incomplete_turns(client):
    agenthost.register("short", lambda turn: agenthost.Incomplete())

    assert client.responses.create(model="recall", input="fail").error.code == "server_error"
    assert client.responses.create(model="short", input="hi").incomplete_details.reason == "max_output_tokens"
    with pytest.raises(openai.APIError, match="The agent failed"):
        list(client.responses.create(model="recall", input="fail", stream=True))


def test_the_routes_are_also_at_the_root(client, api):
    response = client.with_options(base_url=api.url).responses.with_raw_response.create(
        input="hi", extra_body={"agent_reference": {"name": "recall"}}, extra_headers={"x-request-id": "r-1"}
    )
    assert response.headers["x-request-id"] == "r-1"
    assert response.parse().agent_reference == {"type": "agent_reference", "name": "recall"}


def test_an_agent_is_chosen_by_reference_then_model_then_metadata(alice):
    for name in "abc":
        agents.recall(name)
    reference, metadata = {"name": "a"}, {"entity_id": "c"}

    assert alice.say(agent_reference=reference, model="b", metadata=metadata)["model"] == "a"
    assert alice.say(model="b", metadata=metadata)["model"] == "b"
    assert alice.say(metadata=metadata)["model"] == "c"
    assert alice.refusal(model="gpt-5") == (404, "model_not_found")
    assert alice.refusal() == (400, "missing_required_parameter")
    agents.recall()
    assert alice.say()["model"] == "recall"
    assert alice.refusal(model="gpt-5") == (404, "model_not_found")


@pytest.mark.e2e
@pytest.mark.sqlite_only
def test_llm_comply_finds_no_failure(api):
    @agenthost.agent("comply")
    async def run(turn):
        required = turn.options.get("tool_choice") == "required"
        yield agenthost.FunctionCall(turn.tools[0]["name"], {}) if required else "Hello."

    command = [Path(sys.executable).with_name("llm-comply"), "--format", "open-responses", "--json"]
    ran = subprocess.run([*command, "-u", f"{api.url}/v1", "-k", "x", "-m", "comply"], capture_output=True)

    results = json.loads(ran.stdout)["results"]
    assert [result for result in results if result["status"] == "failed"] == []
    assert [result["status"] for result in results].count("passed") == 12
