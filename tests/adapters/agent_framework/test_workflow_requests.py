"""A request's fields reach a workflow's agents, or are refused."""

import pytest
from agent_framework import (
    Agent,
    AgentExecutorResponse,
    AgentResponseUpdate,
    Content,
    Message,
    WorkflowContext,
    WorkflowExecutor,
    agent_middleware,
    executor,
)
from agent_framework.orchestrations import ConcurrentBuilder, HandoffBuilder

from tests.adapters.agent_framework.building import WithMiddleware, agent, chain, serve
from tests.adapters.agent_framework.test_opening import connection, searches, shop  # noqa: F401
from tests.adapters.agent_framework.test_wrappers import Buffering
from tests.behaviour.steps import user
from tests.differential.comparing import got_from
from tests.differential.scenario import Stage
from tests.differential.workflows import building
from tests.support.client import decide, items, text
from tests.support.model_replies import Call, Cite, CutShort
from tests.support.turn_files import cited_urls

pytestmark = pytest.mark.sqlite_only
SCHEMA = {"format": {"type": "json_schema", "name": "title", "schema": {"type": "object"}, "strict": True}}
IMAGE = [{"role": "user", "content": [{"type": "input_image", "image_url": "data:image/png;base64,aGk="}]}]
CHAT = [user("one"), {"role": "assistant", "content": "1"}, user("two")]


@executor
async def echo(said: str, ctx: WorkflowContext[str, str]):
    await ctx.yield_output(said)


@executor
async def square(number: int, ctx: WorkflowContext[None, int]):
    await ctx.yield_output(number**2)


@executor
async def sign(said: AgentExecutorResponse, ctx: WorkflowContext[None, str]):
    await ctx.yield_output("Signed.")


@pytest.fixture
def stage(model):
    model.strict = True
    return Stage(model.url)


def pair(stage, tools=(), **settings):
    drafter = building.agent(stage, "drafter", tools=tools, **settings)
    editor = building.agent(stage, "editor", tools=tools)
    return chain(drafter, editor, intermediate_output_from=[drafter], output_from=[editor])


@pytest.mark.parametrize("form", [lambda built: built, lambda built: built.as_agent()])
def test_limits_bind_every_agent_and_the_format_only_the_one_that_answers(alice, model, stage, form):
    serve(form(pair(stage, options={"max_tokens": 20})))
    first = alice.say(instructions="Be brief.", max_output_tokens=50, text=SCHEMA, temperature=0.5)
    alice.say(after=first)

    names = ("max_completion_tokens", "temperature")
    sent = [(r.instructions, *map(r.body.get, names), "response_format" in r.body) for r in model.requests]
    assert sent == [
        ("drafter\nBe brief.", 20, None, False),
        ("editor\nBe brief.", 50, 0.5, True),
        ("drafter", 20, None, False),
        ("editor", None, None, False),
    ]


def test_a_draft_that_the_requests_limit_cut_off_makes_the_response_incomplete(alice, model, stage):
    serve(pair(stage))
    for limit, status in [({}, "completed"), ({"max_output_tokens": 16}, "incomplete")]:
        model.queue(["So", CutShort()])
        assert alice.say(**limit)["status"] == status


@pytest.mark.parametrize(
    ("build", "fields", "named"),
    [
        (lambda model: chain(echo), {"instructions": "Be brief."}, "instructions"),
        (lambda model: chain(echo), {"max_output_tokens": 50}, "max_output_tokens"),
        (lambda model: chain(echo), {"input": IMAGE}, "input_image"),
        (lambda model: chain(square), {"input": CHAT}, "messages besides"),
        (
            lambda model: chain(agent(model, name="a"), sign, output_from=[sign]),
            {"text": SCHEMA},
            "text.format",
        ),
        (
            lambda model: chain(agent(model, name="a"), agent(model, name="b")),
            {"text": SCHEMA},
            "text.format",
        ),
    ],
)
def test_what_cannot_be_applied_is_refused_by_name(alice, model, build, fields, named):
    serve(build(model))
    reply = alice.post(**fields)

    assert (reply.status_code, named in reply.text) == (400, True)


def test_a_start_that_takes_text_is_given_each_message_once(alice):
    serve(chain(echo))
    replayed = alice.say(CHAT, conversation="c")
    assert text(replayed) == "The conversation so far:\nuser: one\nassistant: 1\n\nThe new message:\ntwo"
    assert text(alice.say("three", conversation="c")) == "three"

    alice.http.post("/conversations/c/items", json={"items": [user("posted")]})
    assert "user: posted" in text(alice.say("four", conversation="c"))


def test_a_start_that_takes_one_message_is_given_earlier_images_too(alice):
    @executor
    async def kinds(message: Message, ctx: WorkflowContext[None, str]):
        await ctx.yield_output(" ".join(content.type for content in message.contents))

    serve(chain(kinds))
    assert text(alice.say([*IMAGE, user("What?")])) == "text data"


def test_an_image_in_a_yielded_message_reaches_the_client(alice):
    @executor
    async def draw(said: str, ctx: WorkflowContext[None, Message]):
        await ctx.yield_output(Message("assistant", ["Here.", Content.from_data(b"hi", "image/png")]))

    serve(chain(draw))
    response = alice.say()
    assert (text(response), cited_urls(response)) == ("Here.", ["data:image/png;base64,aGk="])


def only(*names):
    return {
        "type": "allowed_tools",
        "mode": "auto",
        "tools": [{"type": "function", "name": n} for n in names],
    }


@pytest.mark.parametrize(
    ("fields", "ran"),
    [({"tool_choice": "none"}, []), ({"tool_choice": only("look")}, [1, 2]), ({"max_tool_calls": 1}, [1])],
)
def test_tool_limits_hold_across_a_workflows_agents(alice, model, stage, fields, ran):
    serve(pair(stage, tools=["look", "pay"]))
    model.queue(
        Call("look", {"page": 1}), "Draft.", [Call("look", {"page": 2}), Call("pay", {"amount": 5})], "Final."
    )
    response = alice.say(**fields)

    assert (text(response), items(response, "mcp_approval_request")) == ("Draft.Final.", [])
    assert stage.ran == [("look", page) for page in ran]


def test_calls_past_the_limit_ask_for_no_approval(alice, model, stage):
    serve(pair(stage, tools=["pay"]))
    assert items(alice.say("pay 5 7", max_tool_calls=1), "mcp_approval_request") == []


def test_an_approved_tool_runs_though_the_request_allows_no_other(alice, model, stage):
    serve(pair(stage, tools=["pay"]))
    asked = alice.say("pay 5")

    assert alice.say(decide(asked), after=asked, tool_choice="none")["status"] == "completed"
    assert stage.ran == [("pay", 5)]


def test_a_model_that_insists_is_stopped(alice, model, stage):
    serve(chain(building.agent(stage, "a", tools=["look"])))
    model.script = lambda request: Call("look", {"page": 1})

    assert (alice.say(tool_choice="none")["status"], stage.ran) == ("completed", [])
    assert len(model.requests) < 10


def test_a_forced_tool_is_forced_once_or_refused(alice, model, stage):
    serve(pair(stage, tools=["look"]))
    model.queue(Call("look", {"page": 1}))
    alice.say(tool_choice="required")
    assert [request.body["tool_choice"] for request in model.requests] == ["required", "auto", "auto"]

    serve(pair(stage))
    assert "tool_choice" in alice.say(tool_choice="required")["error"]["message"]


def test_an_agent_that_an_executor_builds_is_held_to_the_request(alice, model, stage):
    @executor
    async def delegate(said: AgentExecutorResponse, ctx: WorkflowContext):
        await building.agent(stage, "late", tools=["look"]).run("Look")

    serve(chain(building.agent(stage, "a"), delegate))
    model.queue("Over.", Call("look", {"page": 1}))
    alice.say(tool_choice="none", instructions="Be brief.")

    assert (stage.ran, model.requests[-1].instructions) == ([], "late\nBe brief.")


@agent_middleware
async def shouting(context, call_next):
    def shout(update: AgentResponseUpdate):
        update.contents = [Content.from_text(update.text.upper())]

    context.stream_transform_hooks.append(shout)
    await call_next()


@pytest.mark.parametrize("wrap", [lambda one: one, Buffering])
def test_a_draft_passes_through_a_wrapper_and_stays_commentary(alice, model, stage, wrap):
    serve(wrap(WithMiddleware(pair(stage), middleware=[shouting] if wrap is not Buffering else [])))
    model.queue("draft", "final")
    got = got_from(alice.say())

    assert (got.commentary, got.text) == (("draft", "final") if wrap is Buffering else ("DRAFT", "FINAL"))


def test_the_agents_of_a_workflow_that_a_function_builds_are_closed(alice, model, shop):  # noqa: F811
    client, tools = agent(model).client, []

    def build():
        tools.append(connection(shop))
        return chain(Agent(client, name="a", tools=tools[-1]))

    serve(build)
    assert searches(alice, model) and searches(alice, model)
    assert not any(tool.is_connected for tool in tools)


def test_the_agents_of_a_registered_workflow_are_connected_once(alice, model, shop):  # noqa: F811
    settings = {"name": "a", "tools": connection(shop), "require_per_service_call_history_persistence": True}
    agents = [Agent(agent(model).client, **settings | {"name": name}) for name in "ab"]
    serve(HandoffBuilder(participants=agents).with_start_agent(agents[0]).build())

    assert searches(alice, model) and searches(alice, model)
    assert len(shop.seen("server/discover")) == 1


@executor
async def repeat(said: AgentExecutorResponse, ctx: WorkflowContext[None, str]):
    await ctx.yield_output(said.agent_response.text)


@executor
async def conclude(said: AgentExecutorResponse, ctx: WorkflowContext[None, AgentResponseUpdate]):
    await ctx.yield_output(AgentResponseUpdate(contents=[Content.from_text(said.agent_response.text)]))


@pytest.mark.parametrize("service", ["chat", "responses"])
@pytest.mark.parametrize(
    "build",
    [
        lambda one, two: ConcurrentBuilder(participants=[one, two]).build(),
        lambda one, _: chain(WorkflowExecutor(chain(one), "inner", allow_direct_output=True)),
        lambda one, _: chain(one, repeat, output_from=[repeat]),
        lambda one, _: chain(one, conclude, output_from=[conclude]),
    ],
    ids=["concurrent", "nested", "repeated", "concluded"],
)
def test_a_reply_that_is_passed_on_keeps_its_citation_and_its_ending(alice, model, build, service):
    serve(build(agent(model, service, name="one"), agent(model, service, name="two")))
    model.script = lambda _: ["The moon", Cite("https://example.com/moon", "Moon"), " do", CutShort()]
    response = alice.say()

    [note] = items(response, "message")[-1]["content"][0]["annotations"]
    assert (response["status"], note["title"], note["end_index"]) == ("incomplete", "Moon", 8)
