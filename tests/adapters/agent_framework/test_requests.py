"""What a request asks for is applied or refused, and what the model gives reaches the client."""

import json

import pytest
from agent_framework import (
    Agent,
    AgentContext,
    AgentResponse,
    AgentResponseUpdate,
    BaseAgent,
    Content,
    Message,
    MiddlewareTermination,
)
from agent_framework.anthropic import AnthropicClient

from agenthost import Citation
from agenthost.adapters.agent_framework.replies import Reply
from tests.adapters.agent_framework.building import Wrapper, agent, serve
from tests.privacy.looking import delete_item_with, shown_last
from tests.support.client import decide, items, text
from tests.support.model_replies import Call, Cite, Raw
from tests.support.turn_files import cited_urls

pytestmark = pytest.mark.sqlite_only

PDF = {"type": "input_file", "file_data": "data:application/pdf;base64,JVBERg=="}
SOUND = {"type": "input_audio", "input_audio": {"data": "UklGRg==", "format": "wav"}}
ONLY_LOOK = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "look"}]}


class Narrow(Wrapper):
    def run(self, messages=None, *, stream, session):
        return self.inner.run(messages, stream=stream, session=session)


@pytest.fixture(params=[lambda one: one, Narrow], ids=["agent", "wrapper"])
def looked(request, model, ledger):
    looked = []

    async def look() -> str:
        looked.append(True)
        return "seen"

    serve(request.param(agent(model, pay=ledger.pay, tools=[look])))
    return looked


@pytest.mark.parametrize(
    ("limit", "looks"),
    [({"tool_choice": "none"}, 0), ({"tool_choice": ONLY_LOOK}, 2), ({"max_tool_calls": 1}, 1)],
)
def test_a_call_beyond_the_requests_limit_neither_runs_nor_asks(alice, model, looked, limit, looks):
    model.queue([Call("look"), Call("look"), Call("pay", {"amount": 5})], "Fine.")
    response = alice.say(**limit)

    assert (len(looked), items(response, "mcp_approval_request"), text(response)) == (looks, [], "Fine.")
    assert [call["status"] for call in items(response, "mcp_call")].count("failed") == 3 - looks


def test_a_refused_call_stays_refused_when_its_batch_is_approved(alice, model, ledger, looked):
    model.queue([Call("pay", {"amount": 5}), Call("pay", {"amount": 7}), Call("look")])
    asked = alice.say(max_tool_calls=1)
    alice.say(decide(asked), after=asked)

    assert (ledger.paid, looked, len(model.requests[-1].results)) == ([5], [], 3)


def test_a_model_that_insists_on_a_tool_is_not_asked_for_ever(alice, model, looked):
    model.script = lambda request: Call("pay", {"amount": 5})
    assert "does not allow" in text(alice.say(tool_choice="none"))
    assert len(model.requests) == 4


def test_the_limits_do_not_reach_into_an_agent_that_serves_as_a_tool(alice, model):
    async def look() -> str:
        return "seen"

    serve(Wrapper(agent(model, tools=[agent(model, name="helper", tools=[look]).as_tool()])))
    model.queue(Call("helper", {"task": "x"}), Call("look"))
    alice.say(max_tool_calls=1)

    assert model.requests[2].results == ["seen"]


def test_options_reach_the_only_agent_of_a_wrapper_that_passes_none_on(alice, model):
    serve(Narrow(agent(model)))
    alice.say(instructions="Use French.", max_output_tokens=20)

    assert (model.requests[0].instructions, model.requests[0].body["max_completion_tokens"]) == (
        "Use French.",
        20,
    )


def test_an_agent_without_a_model_gets_instructions_as_a_message_and_no_limits(alice):
    class Roles(BaseAgent):
        async def run(self, messages, **_):
            yield AgentResponseUpdate(contents=[Content.from_text(" ".join(one.role for one in messages))])

    serve(Roles())
    second = alice.say(after=alice.say(instructions="One."), instructions="Two.", temperature=0.25)

    assert (text(second), second["temperature"] == 0.25) == ("system user assistant user", False)
    for field in ({"max_output_tokens": 20}, {"tool_choice": "none"}):
        assert alice.refusal(**field)[0] == 400


def test_what_a_client_would_drop_is_refused(alice, model):
    serve(Agent(AnthropicClient(model="m", base_url=model.url.removesuffix("/v1"), api_key="unused")))

    assert alice.refusal([{"role": "user", "content": [SOUND]}])[0] == 400
    assert "input_file" in alice.say([{"role": "user", "content": [PDF]}])["error"]["message"]
    assert model.requests == []


def test_a_tool_may_return_the_image_that_the_user_sent(alice, model):
    async def look() -> Content:
        return Content.from_data(b"hi", "image/png")

    serve(agent(model, tools=[look]))
    model.queue(Call("look"))
    image = {"type": "input_image", "image_url": "data:image/png;base64,aGk="}

    assert alice.say([{"role": "user", "content": [image]}])["status"] == "completed"


@pytest.mark.parametrize("service", ["chat", "responses"])
def test_a_citation_is_streamed_and_stored_with_its_place(alice, model, service):
    serve(agent(model, service))
    model.queue(["The moon", Cite("https://example.com/moon", "Moon"), " does it."])
    events = alice.stream()

    [streamed] = [event["annotation"] for event in events if "annotation" in event]
    [message] = alice.get(f"/responses/{events[-1]['response']['id']}")["output"]
    assert message["content"][0]["annotations"] == [streamed]
    assert (streamed["title"], streamed["start_index"], streamed["end_index"]) == ("Moon", 0, 8)


def test_a_source_that_comes_before_its_text_stands_for_that_text():
    def piece(event, said="", **about):
        raw = type("Event", (), {"type": event})
        content = Content.from_text(said, merge_mode="append", raw_representation=raw, **about)
        return AgentResponseUpdate(contents=[content])

    source = piece("citations_delta", annotations=[{"type": "citation", "url": "https://example.com"}])
    updates = [piece("text", "See: "), piece("text"), source, piece("text_delta", "moon"), piece("text", ".")]
    reply = Reply()

    outputs = [output for update in updates for output in reply.take(update)]
    assert outputs == ["See: ", "moon", Citation("https://example.com", start=5, end=9), "."]


def test_the_images_of_tools_reach_the_client(alice, model):
    async def draw() -> Content:
        return Content.from_data(b"png", "image/png")

    serve(agent(model, "responses", tools=[draw]))
    made = {"type": "image_generation_call", "id": "ig_1", "status": "completed", "result": "iVBORw0KGgo="}
    model.queue(Call("draw"), [Raw(made), "There."])

    images = cited_urls(alice.say())
    assert images == ["data:image/png;base64,cG5n", "data:image/png;base64,iVBORw0KGgo="]


def test_a_file_in_a_reply_reaches_the_client(alice):
    class Reporter(BaseAgent):
        async def run(self, messages, **_):
            yield AgentResponseUpdate(contents=[Content.from_uri(PDF["file_data"])])

    serve(Reporter())
    assert cited_urls(alice.say()) == [PDF["file_data"]]


def test_a_guard_that_gives_a_whole_response_is_heard(alice, model):
    async def guard(context: AgentContext, call_next):
        context.result = AgentResponse(messages=Message("assistant", ["Not that."]))
        raise MiddlewareTermination

    serve(agent(model, middleware=[guard]))
    assert text(alice.say()) == "Not that."


def test_a_hook_that_masks_the_stream_is_not_undone_by_the_whole_response(alice, model):
    async def mask(context: AgentContext, call_next):
        context.stream_transform_hooks.append(
            lambda update: AgentResponseUpdate(contents=[Content.from_text("*" * len(update.text))])
        )
        await call_next()

    serve(agent(model, middleware=[mask]))
    model.queue("secret")
    assert "secret" not in json.dumps(alice.say())


@pytest.mark.parametrize("rebuilt_by", ["a deletion", "a new message on a pause"])
def test_what_middleware_masked_does_not_come_back(alice, model, ledger, rebuilt_by):
    async def mask(context: AgentContext, call_next):
        context.messages = [
            Message(one.role, [one.text.replace("4111-1111", "*")]) for one in context.messages
        ]
        await call_next()

    serve(agent(model, pay=ledger.pay, middleware=[mask]))
    model.queue("Hello.", "Noted." if rebuilt_by == "a deletion" else Call("pay", {"amount": 5}))
    for said in ("first", "card 4111-1111"):
        alice.say(said, conversation="c")
    if rebuilt_by == "a deletion":
        delete_item_with(alice, "first")

    for said in ("next", "last"):
        assert alice.say(said, conversation="c")["status"] == "completed"
        assert "4111-1111" not in shown_last(model)
