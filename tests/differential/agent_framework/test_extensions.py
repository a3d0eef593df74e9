"""Middleware, context providers, history providers, compaction and sub-agents."""

import re

import pytest
from agent_framework import (
    Agent,
    AgentContext,
    AgentResponse,
    AgentResponseUpdate,
    ChatContext,
    CompactionProvider,
    Content,
    ContextProvider,
    FunctionInvocationContext,
    HistoryProvider,
    InMemoryHistoryProvider,
    Message,
    MiddlewareTermination,
    ResponseStream,
    SlidingWindowStrategy,
    SummarizationStrategy,
    ToolApprovalMiddleware,
    ToolResultCompactionStrategy,
    create_harness_agent,
    register_state_type,
)
from pydantic import BaseModel

from tests.differential.agent_framework.agents import agent, built, client, tools
from tests.differential.agent_framework.direct import Direct
from tests.differential.agent_framework.test_content import expect, last
from tests.differential.comparing import compare
from tests.differential.scenario import Decide, Say, Scenario
from tests.support.model_replies import Call

pytestmark = pytest.mark.sqlite_only

AFRESH = {"unmatched": "Its session holds the messages as the client sent them."}
THREE_TURNS = [Say("One.", "1"), Say("Two.", "2"), Say("Three.", "3")]


def masked(text):
    return re.sub(r"\S+@\S+", "[address]", text)


async def mask_input(context: AgentContext, call_next):
    context.messages = [
        Message(one.role, [masked(one.text)]) if one.text else one for one in context.messages
    ]
    await call_next()


async def mask_results(context: FunctionInvocationContext, call_next):
    await call_next()
    context.result = masked(context.result[0].text)


async def block_passwords(context: AgentContext, call_next):
    async def refusal():
        yield AgentResponseUpdate(role="assistant", contents=[Content.from_text("Not that.")])

    if "password" not in context.messages[-1].text:
        await call_next()
    else:
        context.result = ResponseStream(refusal(), finalizer=AgentResponse.from_updates)


async def replace_the_reply(context: AgentContext, call_next):
    context.stream_result_hooks.append(
        lambda reply: AgentResponse(messages=Message("assistant", [masked(reply.text)]))
    )
    await call_next()


async def stop_after_a_tool(context: FunctionInvocationContext, call_next):
    await call_next()
    raise MiddlewareTermination


async def add_a_reminder(context: ChatContext, call_next):
    context.messages = [*context.messages, Message("user", ["Remember the rules."])]
    await call_next()


class Basket(BaseModel):
    things: list[str] = []


register_state_type(Basket, type_id="tests.basket")


class Shopping(ContextProvider):
    async def before_run(self, *, context, state, **_):
        basket = state.setdefault("basket", Basket())
        context.extend_instructions(self.source_id, f"The basket holds {basket.things}.")
        context.extend_messages(self, [Message("user", ["The shop closes at six."])])

    async def after_run(self, *, context, state, **_):
        state["basket"].things.append(context.input_messages[-1].text)


class LastExchange(HistoryProvider):
    async def get_messages(self, session_id, *, state, **_):
        return state.get("messages", [])[-2:]

    async def save_messages(self, session_id, messages, *, state, **_):
        state.setdefault("messages", []).extend(messages)


def compacting(make_strategy):
    def build(stage):
        compaction = CompactionProvider(after_strategy=make_strategy(stage))
        return agent(stage, context_providers=[compaction, InMemoryHistoryProvider(skip_excluded=True)])

    return build


def with_a_helper(stage):
    return agent(
        stage, more=[Agent(client(stage), "You help.", name="helper", tools=tools(stage)[0]).as_tool()]
    )


def harness(stage):
    return create_harness_agent(
        client(stage),
        tools=tools(stage),
        disable_todo=True,
        disable_file_memory=True,
        disable_web_search=True,
    )


def never_shown(word):
    return lambda record: expect(word not in str([its.body for turn in record.requests for its in turn]))


SCENARIOS = {
    "middleware masks the input": Scenario(
        built(middleware=[mask_input]),
        [Say("I am ann@example.com", "Hello."), Say("Who?", "Unknown.")],
        never_shown("ann@"),
    ),
    "middleware masks a result": Scenario(
        built(middleware=[mask_results]),
        [Say("Look.", Call("look", {"page": 1}), "Seen."), Say("Who?", "Unknown.")],
        never_shown("ann@"),
    ),
    "a guard answers in the model's place": Scenario(
        built(middleware=[block_passwords]),
        [Say("Hello.", "Hi."), Say("My password is 7."), Say("Well?", "Fine.")],
        never_shown("password"),
        differs=AFRESH,
    ),
    "a result hook replaces the reply": Scenario(
        built(middleware=[replace_the_reply]),
        [Say("Who?", ["It is ", "ann@example.com"])],
        lambda record: expect(record.got[0].text == "It is [address]"),
    ),
    "middleware ends the run after a tool": Scenario(
        built(middleware=[stop_after_a_tool]),
        [Say("Look.", Call("look", {"page": 1})), Say("And?", "Seen.")],
        lambda record: expect(record.got[0].text == "", len(last(record).results) == 1),
    ),
    "chat middleware adds a message that is not kept": Scenario(
        built(middleware=[add_a_reminder]),
        THREE_TURNS[:2],
        lambda record: expect(last(record).heard == ["One.", "Two.", "Remember the rules."]),
    ),
    "a provider keeps typed state, and comes before the history": Scenario(
        built(context_providers=[Shopping("shopping"), InMemoryHistoryProvider()]),
        THREE_TURNS,
        lambda record: expect(
            "['One.', 'Two.']" in last(record).instructions, "shop" in last(record).heard[0]
        ),
        differs=AFRESH,
    ),
    "a history provider with a window": Scenario(
        built(context_providers=[LastExchange("recent")]),
        THREE_TURNS,
        lambda record: expect(last(record).heard == ["Two.", "Three."]),
        differs=AFRESH,
    ),
    "a window on each model call": Scenario(
        built(compaction_strategy=SlidingWindowStrategy(keep_last_groups=3)),
        THREE_TURNS,
        lambda record: expect(last(record).heard == ["Two.", "Three."]),
    ),
    "a summary replaces old turns, and is written once": Scenario(
        compacting(lambda stage: SummarizationStrategy(client=client(stage), target_count=2, threshold=1)),
        [Say("One.", "1"), Say("Two.", "2", "They counted."), Say("Three.", "3", "They counted on.")],
        lambda record: expect(
            "They counted." in str(record.requests[2][0].body), "One." not in record.requests[2][0].heard
        ),
        differs=AFRESH,
    ),
    "old results are collapsed": Scenario(
        compacting(lambda stage: ToolResultCompactionStrategy(keep_last_tool_call_groups=0)),
        [Say("Look.", Call("look", {"page": 5}), "Seen."), Say("And?", "No more.")],
        lambda record: expect(last(record).results == [], "page 5" in str(last(record).body)),
        differs=AFRESH,
    ),
    "a window moves during a pause": Scenario(
        compacting(lambda stage: SlidingWindowStrategy(keep_last_groups=3)),
        [Say("One.", "1"), Say("Pay.", Call("pay", {"amount": 5})), Decide(True, "Paid.")],
        lambda record: expect(last(record).entries[1:3] == [("assistant", "1"), ("user", "Pay.")]),
    ),
    "an agent serves as a tool": Scenario(
        with_a_helper,
        [
            Say(
                "Ask.", Call("helper", {"task": "Look."}), Call("look", {"page": 3}), "Found.", "It is there."
            ),
            Say("Good.", "Yes."),
        ],
        lambda record: expect(last(record).results == ["Found."], record.got[0].text == "It is there."),
    ),
    "a rule approves one call of two": Scenario(
        built(
            middleware=[
                ToolApprovalMiddleware(
                    auto_approval_rules=[lambda call: call.parse_arguments()["amount"] < 10]
                )
            ]
        ),
        [
            Say("Pay.", [Call("pay", {"amount": 5}), Call("pay", {"amount": 50})]),
            Decide(True, "Paid."),
            Say("Good.", "Yes."),
        ],
        lambda record: expect(record.got[0].approvals == [("pay", {"amount": 50})], len(record.ran[1]) == 2),
        differs={"unmatched": "Items do not say which calls were made together."},
    ),
    "the harness agent, which saves after each model call": Scenario(
        harness,
        [
            Say("Go.", Call("look", {"page": 1}), Call("pay", {"amount": 5})),
            Decide(True, "Paid."),
            Say("Good.", "Yes."),
        ],
        lambda record: expect(last(record).results[1:] == ["receipt 5"]),
    ),
}


@pytest.mark.filterwarnings("ignore::agent_framework._feature_stage.ExperimentalWarning")
@pytest.mark.parametrize("name", SCENARIOS)
def test_a_hosted_agent_behaves_as_in_a_direct_run(api, name):
    compare(api, SCENARIOS[name], Direct)
