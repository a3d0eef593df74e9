"""Dependencies, prompts, output types, deferred tools and URLs."""

import json
from dataclasses import dataclass, replace

import pytest
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    CallDeferred,
    CustomEvent,
    DeferredToolRequests,
    FunctionToolset,
    ModelRetry,
    RunContext,
    Tool,
    UsageLimits,
)
from pydantic_ai.agent import WrapperAgent
from pydantic_ai.capabilities import Hooks, ProcessHistory, WebSearch
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, UserPromptPart
from pydantic_ai.models import Model
from pydantic_ai.models.function import FunctionModel

import agenthost
from agenthost.agents import registry
from tests.adapters.pydantic_ai.building import agent
from tests.behaviour.steps import decide, heard, shown, user
from tests.support import client
from tests.support.model_replies import Call

LOCATE = [{"type": "function", "name": "locate"}]


def serve(built, **options):
    registry.agents.clear()
    agenthost.register("subject", built, default=True, **options)


async def user_of(turn):
    return turn.user_id


@pytest.mark.parametrize("deps", ["alice", lambda turn: turn.user_id, user_of])
def test_deps_and_the_prompt_reach_the_authors_code(alice, model, deps):
    def whoami(ctx: RunContext[str]) -> str:
        return f"{ctx.deps} said {ctx.prompt}"

    serve(agent(model, tools=[whoami], deps_type=str), deps=deps)
    model.queue(Call("whoami"))

    assert shown(alice.say("hi"))["results"] == ["alice said hi"]


def test_system_prompts_are_current_and_given_once(alice, model, ledger):
    def with_prompt(text):
        built = agent(model, system_prompt=text, approved=[ledger.pay])
        built.system_prompt(dynamic=True)(lambda: f"Step {len(model.requests)}.")
        return built

    serve(with_prompt("Old."))
    paused = alice.say(
        "pay 5", after=alice.say([user("one"), {"role": "assistant", "content": "ok"}, user("two")])
    )
    serve(with_prompt("New."))
    alice.say("thanks", after=alice.say(decide(paused), after=paused))

    assert [request.instructions.split("\n") for request in model.requests] == [
        *(["Old.", "Step 0."], ["Old.", "Step 1."], ["New.", "Step 2."], ["New.", "Step 3."])
    ]


def test_a_processed_history_is_kept_until_an_item_in_it_is_deleted(alice, model):
    def summarised(messages):
        return [ModelRequest([UserPromptPart("summary")]), messages[-1]] if len(messages) == 5 else messages

    serve(agent(model, capabilities=[ProcessHistory(summarised)]))
    for word in ("one", "two", "three"):
        alice.say(word, conversation="c")
    serve(agent(model))
    assert heard(alice.say("four", conversation="c")) == ["summary", "three", "four"]

    first = alice.get("/conversations/c/items", order="asc")["data"][0]
    client.ok(alice.http.delete(f"/conversations/c/items/{first['id']}"))

    assert heard(alice.say("five", conversation="c")) == ["two", "three", "four", "five"]


@pytest.mark.parametrize("wrap", [lambda built: built, WrapperAgent])
def test_a_reply_that_a_validator_rejects_is_never_shown(alice, model, ledger, wrap):
    built = agent(model, approved=[ledger.pay], output_type=[str, DeferredToolRequests])

    @built.output_validator
    def polite(output):
        if output == "Go away.":
            raise ModelRetry("Be polite.")
        return output

    serve(wrap(built))
    paused = alice.say("pay 5")
    model.queue("Go away.", "Paid.")

    assert client.text(alice.say(decide(paused), after=paused)) == "Paid."


def test_an_agent_that_cannot_pause_is_not_offered_client_functions(alice, model):
    built = agent(model)
    built.output_validator(lambda output: output)
    serve(built)

    assert heard(alice.say("hi", tools=LOCATE)) == ["hi"]
    assert model.requests[-1].tools == []


def test_all_approvals_of_a_step_are_decided_together(alice, model, ledger):
    serve(agent(model, approved=[ledger.pay]))
    paused = alice.say("pay 5 7")

    assert alice.refusal(decide(paused)[:1], previous_response_id=paused["id"]) == (
        400,
        "approvals_incomplete",
    )
    assert shown(alice.say(decide(paused), after=paused))["results"] == ["receipt 5", "receipt 7"]


def test_a_tool_may_ask_for_approval_only_sometimes(alice, model, ledger):
    def pay(ctx: RunContext, amount: int) -> str:
        if amount > 6 and not ctx.tool_call_approved:
            raise ApprovalRequired
        return ledger.pay(amount)

    serve(agent(model, tools=[pay]))
    paused = alice.say("pay 5 7")
    assert ([item["type"] for item in paused["output"]], ledger.paid) == (
        ["mcp_call", "mcp_approval_request"],
        [5],
    )

    assert shown(alice.say(decide(paused), after=paused))["results"] == ["receipt 5", "receipt 7"]
    assert ledger.paid == [5, 7]


def test_a_tool_that_asks_for_a_retry_is_reported_as_failed(alice, model):
    def look_up() -> str:
        raise ModelRetry("No such order.")

    serve(agent(model, tools=[look_up]))
    model.queue(Call("look_up"))

    [call] = client.items(alice.say(), "mcp_call")
    assert (call["status"], "No such order." in json.dumps(call["error"])) == ("failed", True)


def test_a_deferred_call_goes_to_the_client(alice, model):
    def render(page: int) -> str:
        raise CallDeferred

    serve(agent(model, tools=[render]))
    model.queue(Call("render", {"page": 2}))
    asked = alice.say()
    picture = [{"type": "input_image", "image_url": "data:image/png;base64,iVBORw0KGgo="}]

    assert [(call["name"], call["arguments"]) for call in asked["output"]] == [("render", '{"page": 2}')]
    assert alice.say(client.answer(asked, picture), after=asked)["status"] == "completed"
    assert picture[0]["image_url"] in json.dumps(model.requests[-1].body)


def test_a_deferred_question_is_answered_once(alice, model):
    def ask(question: str) -> str:
        raise CallDeferred(kind="question")

    serve(agent(model, tools=[ask]))
    model.queue(Call("ask", {"question": "Which?"}))
    asked = alice.say()

    [call] = asked["output"]
    assert call["name"] == "request_info"
    assert json.loads(call["arguments"])["request"] == {"name": "ask", "arguments": {"question": "Which?"}}
    assert shown(alice.say(client.answer(asked, "Red"), after=asked))["results"] == ["Red"]
    assert (
        alice.refusal(client.answer(asked, "Blue"), previous_response_id=asked["id"])[1]
        == "approval_already_used"
    )


def test_a_file_url_that_chat_completions_would_download_becomes_text(alice, model):
    link = f"{model.url}/report.pdf"
    serve(agent(model, chat=True))

    assert heard(alice.say([user([{"type": "input_file", "file_url": link}])])) == [link]


def test_an_unknown_model_is_given_a_clients_urls_only_as_text(alice, model):
    link, seen = f"{model.url}/cat.png", []

    async def reply(messages, info):
        seen.extend(part.content for message in messages for part in message.parts)
        yield "Nice."

    serve(agent(model))
    first = alice.say([user([{"type": "input_image", "image_url": link}])])
    serve(Agent(FunctionModel(stream_function=reply)))

    assert client.text(alice.say("again", after=first)) == "Nice."
    assert seen[0] == [link]


def test_usage_limits_end_a_loop(alice, model):
    def again() -> str:
        return "again"

    serve(agent(model, tools=[again]), usage_limits=UsageLimits(request_limit=3))
    model.script = lambda request: Call("again")

    assert (alice.say()["status"], len(model.requests)) == ("failed", 3)


def test_settings_from_a_function_cannot_turn_storing_on(alice, model):
    serve(agent(model, model_settings=lambda ctx: {"openai_store": True, "temperature": 0.25}))
    alice.say()

    assert model.requests[0].body.items() >= {"store": False, "temperature": 0.25}.items()


def test_another_of_the_frameworks_objects_is_refused():
    with pytest.raises(agenthost.RegistrationError, match="a UsageLimits is no agent"):
        serve(UsageLimits())


class Whole(Model):
    model_name = system = "whole"

    async def request(self, *_):
        return ModelResponse([TextPart("Whole.")])


@pytest.mark.parametrize("whole", [Whole(), FunctionModel(lambda *_: ModelResponse([TextPart("Whole.")]))])
def test_a_model_need_not_stream(alice, whole):
    serve(Agent(whole))

    assert client.text(alice.say()) == "Whole."


@pytest.mark.parametrize(("visibility", "shown_calls"), [("redacted", 2), ("private", 1)])
def test_what_a_tool_hides_from_a_ui_is_not_sent(alice, model, visibility, shown_calls):
    def look_up() -> str:
        return "SECRET"

    def hidden(ctx, definition):
        return replace(definition, ui_visibility=visibility)

    tools = [Tool(look_up, prepare=hidden), Tool(look_up, name="ask", prepare=hidden, requires_approval=True)]
    serve(agent(model, tools=tools))
    model.queue(Call("look_up"), Call("ask"), "Done.")
    paused = alice.say()
    done = alice.say(decide(paused), after=paused)

    assert len(client.items(paused, "mcp_call") + client.items(done, "mcp_call")) == shown_calls
    assert ("SECRET" in json.dumps([paused, done]), model.requests[-1].results) == (False, ["SECRET"] * 2)


@dataclass(kw_only=True)
class StepEvent(CustomEvent):
    done: int


@dataclass(kw_only=True)
class AuditEvent(CustomEvent, ui=False):
    pass


def test_custom_events_are_progress(alice, model):
    async def work(ctx: RunContext) -> str:
        await ctx.emit(AuditEvent())
        await ctx.emit(StepEvent(done=1))
        return "worked"

    serve(agent(model, tools=[work]))
    model.queue(Call("work"))

    progress = [event["progress"] for event in alice.stream() if "progress" in event]
    assert progress == [{"name": "step", "data": {"done": 1}}]


def test_a_hook_that_a_function_makes_for_the_run_holds_text_back(alice, model):
    async def refuse(ctx, *, request_context, response):
        raise PermissionError

    serve(agent(model, capabilities=[lambda ctx: Hooks(after_model_request=refuse)]))
    model.queue("SECRET")

    assert "SECRET" not in json.dumps(alice.stream())


@pytest.mark.parametrize("built", [False, True])
def test_the_agent_is_entered_and_each_run_enters_its_toolsets(alice, model, built):
    log = []

    class Session(FunctionToolset):
        async def __aenter__(self):
            log.append("connect")
            return self

        async def __aexit__(self, *_):
            log.append("close")

    class Entered(WrapperAgent):
        async def __aenter__(self):
            log.append("enter")
            return await super().__aenter__()

    def build():
        return Entered(agent(model, toolsets=[Session()]))

    serve(build if built else build())
    assert [alice.say()["status"] for _ in range(2)] == ["completed"] * 2

    assert log == ["enter", "connect", "close", *["enter"] * built, "connect", "close"]


def test_a_file_that_the_model_cannot_take_fails_the_turn_by_name(alice, model):
    serve(agent(model, capabilities=[ProcessHistory(lambda messages: messages)]))

    failed = alice.say(
        [user([{"type": "input_audio", "input_audio": {"data": "UklGRg==", "format": "wav"}}])]
    )

    assert ("audio content" in failed["error"]["message"], model.requests) == (True, [])


def test_a_models_own_search_is_limited_or_withheld(alice, model):
    serve(agent(model, capabilities=[WebSearch()]))
    alice.say(max_tool_calls=2)
    alice.say(tool_choice={"type": "allowed_tools", "tools": LOCATE}, tools=LOCATE)

    assert (model.requests[0].body["max_tool_calls"], model.requests[1].tools) == (2, ["locate"])
