"""Text that an agent's own code holds back stays back."""

import asyncio
import json
import threading

import pytest
from agents import GuardrailFunctionOutput, handoff, input_guardrail, output_guardrail
from agents.extensions.handoff_filters import remove_all_tools
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    PIIMiddleware,
    SummarizationMiddleware,
    after_agent,
    after_model,
    dynamic_prompt,
    wrap_model_call,
)
from langchain_core.messages import AIMessage, AnyMessage, RemoveMessage
from langgraph.graph import MessagesState
from langgraph.prebuilt import ToolNode
from langgraph.types import interrupt
from pydantic_ai.capabilities import Hooks

from agenthost.toolboxes.langgraph import middleware as toolbox_middleware
from tests.adapters.agent_framework.building import serve
from tests.adapters.langgraph.graphs import asking, say, sequence, tool_loop
from tests.adapters.openai_agents import building as sdk
from tests.adapters.pydantic_ai import building as pydantic_ai
from tests.behaviour.steps import decide
from tests.privacy import forms
from tests.privacy.looking import delete_item_with, shown_last
from tests.support.client import answer, events, items, text
from tests.support.database import everything_stored
from tests.support.model_replies import Call, Hold, Think

pytestmark = pytest.mark.sqlite_only

INTERNAL = "INTERNAL: likely fraud, stall."


class WithVerdict(MessagesState):
    verdict: AnyMessage


def classifiers(llm):
    async def dropped(state):
        await llm.ainvoke("classify")
        return {}

    async def under_another_key(state):
        return {"verdict": await llm.ainvoke("classify")}

    async def sub_agent(state):
        await create_agent(llm).ainvoke({"messages": ["classify"]})

    return {one.__name__: one for one in (dropped, under_another_key, sub_agent)}


@pytest.mark.parametrize("how", ["dropped", "under_another_key", "sub_agent"])
@pytest.mark.parametrize("streaming", [True, False])
@pytest.mark.parametrize("nested", [False, True])
def test_only_what_enters_a_graphs_messages_is_sent(alice, model, how, streaming, nested):
    llm = forms.llm(model, disable_streaming=not streaming)
    graph = sequence(classifiers(llm)[how], asking(llm), state=WithVerdict)
    serve(sequence(("only", graph.compile())) if nested else graph)
    model.queue([Think("INTERNAL"), INTERNAL], "How can I help?")

    streamed = alice.stream()

    assert "INTERNAL" not in json.dumps(streamed)
    assert text(streamed[-1]["response"]) == "How can I help?"


@pytest.mark.parametrize("build", [create_agent, lambda llm, tools: tool_loop(llm, ToolNode(tools))])
def test_a_tools_own_model_and_tools_are_not_heard(alice, model, build):
    llm = forms.llm(model)

    def inner() -> str:
        """Look."""
        return "INTERNAL"

    async def judge() -> str:
        """Judge."""
        await create_agent(llm, [inner]).ainvoke({"messages": ["judge"]})
        return "judged"

    serve(build(llm, [judge]))
    model.queue(Call("judge"), Call("inner"), INTERNAL, "Fine.")
    response = alice.say()

    assert (text(response), [call["output"] for call in items(response, "mcp_call")]) == ("Fine.", ["judged"])


@pytest.mark.parametrize("called", [False, True])
def test_a_subgraphs_messages_and_tools_are_sent_once_they_are_the_graphs(alice, model, ledger, called):
    def look() -> str:
        """Look."""
        return "seen"

    inner = create_agent(
        forms.llm(model), [look, ledger.pay], middleware=[HumanInTheLoopMiddleware({"pay": True})]
    )

    async def calling(state):
        return await inner.ainvoke(state)

    serve(sequence(("first", lambda state: {}), ("inner", calling if called else inner)))
    model.queue(["Looking.", Call("look")], Call("pay", {"amount": 5}), "Done.")
    paused = alice.say()
    done = alice.say(decide(paused), after=paused)

    assert text(paused) + text(done) == "Looking.Done."
    calls = items(paused, "mcp_call") + items(done, "mcp_call")
    assert sorted(call["output"] for call in calls) == ["receipt 5", "seen"]


def replacing(state, runtime):
    return {"messages": [AIMessage("Sorry.", id=state["messages"][-1].id)]}


def swapping(state, runtime):
    return {"messages": [RemoveMessage(state["messages"][-1].id), AIMessage("Sorry.")]}


async def wrapping(request, handler):
    await handler(request)
    return AIMessage("Sorry.")


@pytest.mark.parametrize(
    "hook", [after_model(replacing), after_model(swapping), after_agent(replacing), wrap_model_call(wrapping)]
)
def test_a_reply_that_a_hook_replaces_is_never_sent(alice, model, hook):
    serve(create_agent(forms.llm(model), middleware=[hook]))
    model.queue(INTERNAL)

    streamed = alice.stream()

    assert ("INTERNAL" in json.dumps(streamed), text(streamed[-1]["response"])) == (False, "Sorry.")


@pytest.mark.parametrize("order", [1, -1])
def test_a_reply_is_redacted_also_when_the_graph_pauses_first(alice, model, ledger, order):
    hooks = [PIIMiddleware("email", apply_to_output=True), HumanInTheLoopMiddleware({"pay": True})]
    serve(create_agent(forms.llm(model), [ledger.pay], middleware=hooks[::order]))
    model.queue(["Paying a@b.example.", Call("pay", {"amount": 5})], "Done.")
    paused = alice.say()
    done = alice.say(decide(paused), after=paused)

    assert text(paused) + text(done) == "Paying [REDACTED_EMAIL].Done."
    assert [call["output"] for call in items(done, "mcp_call")] == ["receipt 5"]


def streams_live(caller, model):
    """Returns only if the first word comes while the model is still at work."""
    model.queue(["First ", hold := Hold(), "second."])
    with caller.http.stream("POST", "/responses", json={"input": "hi", "stream": True}, timeout=30) as live:
        deltas = (event["delta"] for event in events(live.iter_lines()) if "delta" in event)
        first = next(deltas)
        hold.release.set()
        return [first, *deltas] == ["First ", "second."]


HARMLESS = [HumanInTheLoopMiddleware({"pay": True}), toolbox_middleware()]


@pytest.mark.parametrize(
    ("build", "options"),
    [
        (lambda llm: sequence(asking(llm)), {}),
        (lambda llm: sequence(("only", create_agent(llm))), {}),
        (lambda llm: create_agent(llm, middleware=HARMLESS), {}),
        (lambda llm: tool_loop(llm, ToolNode([])), {"nodes": ["agent"]}),
    ],
)
def test_a_graph_streams_live_where_the_text_is_certainly_the_reply(alice, model, build, options):
    serve(build(forms.llm(model)), **options)

    assert streams_live(alice, model)


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("ending", ["trips", "raises"])
def test_text_waits_for_an_input_guardrail(alice, model, background, ending):
    spoken = Hold()
    spoken.release.set()

    @input_guardrail
    async def slow(*_):
        await asyncio.to_thread(spoken.reached.wait, 60)
        await asyncio.sleep(0.2)
        return GuardrailFunctionOutput(None, True if ending == "trips" else 1 / 0)

    serve(sdk.agent(model, input_guardrails=[slow]))
    model.queue([Think("FORBIDDEN"), "FORBIDDEN", spoken])

    streamed = alice.stream(background=background)

    assert streamed[-1]["type"] == "response.failed"
    assert b"FORBIDDEN" not in json.dumps(streamed).encode() + everything_stored()


def test_text_flows_as_soon_as_the_input_guardrails_have_passed(alice, model):
    asked = threading.Event()

    @input_guardrail
    async def passing(*_):
        while not model.requests:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.2)
        asked.set()
        return GuardrailFunctionOutput(None, False)

    serve(sdk.agent(model, input_guardrails=[passing]))

    assert streams_live(alice, model) and asked.is_set()


def refusing_hook(model):
    async def refuse(ctx, *, request_context, response):
        raise PermissionError

    return pydantic_ai.agent(model, capabilities=[Hooks(after_model_request=refuse)])


def output_guarded(model):
    return sdk.agent(
        model, output_guardrails=[output_guardrail(lambda *_: GuardrailFunctionOutput(None, True))]
    )


@pytest.mark.parametrize("build", [refusing_hook, output_guarded])
def test_text_and_reasoning_wait_for_what_checks_the_output(alice, model, build):
    serve(build(model))
    model.queue([Think("FORBIDDEN"), "FORBIDDEN"])

    streamed = alice.stream()

    assert (streamed[-1]["type"], "FORBIDDEN" in json.dumps(streamed)) == ("response.failed", False)


def only_the_last(data):
    return remove_all_tools(data).clone(input_history=data.input_history[-1:], pre_handoff_items=())


@pytest.mark.parametrize("deleted", ["first", "transfer me", "later", None])
@pytest.mark.parametrize("input_filter", [only_the_last, remove_all_tools])
def test_what_a_handoff_filtered_stays_filtered(alice, model, input_filter, deleted):
    def look_up() -> str:
        return "SECRET result"

    billing = sdk.agent(model, "billing", instructions="Bill.")
    triage = sdk.agent(model, tools=[look_up], handoffs=[handoff(billing, input_filter=input_filter)])
    serve(triage, history_limit=None if deleted else 9)
    model.queue("A", Call("look_up"), "B", Call("transfer_to_billing"))
    own_words = "SECRET words" if input_filter is only_the_last else "look"
    for words in ("first", own_words, "transfer me", "later"):
        alice.say(words, conversation="c")
    if deleted:
        delete_item_with(alice, deleted)

    for words in ("next", "last"):
        alice.say(words, conversation="c")
        assert ("SECRET" in shown_last(model), model.requests[-1].instructions) == (False, "Bill.")
    assert {"transfer me", "later", "next", "last"} - {deleted} <= set(model.requests[-1].heard)


def removing(llm):
    def moderate(state):
        return {"messages": [RemoveMessage(one.id) for one in state["messages"][:-1] if "@" in one.text][:1]}

    return sequence(moderate, asking(llm))


@pytest.mark.parametrize("deleted", ["first", "second"])
@pytest.mark.parametrize(
    "build", [removing, lambda llm: create_agent(llm, middleware=[PIIMiddleware("email")])]
)
def test_what_a_graph_removed_or_redacted_does_not_come_back(alice, model, build, deleted):
    serve(build(forms.llm(model)))
    for words in ("first", "I am a@b.example", "second", "third"):
        alice.say(words, conversation="c")
    assert "a@b" not in shown_last(model)
    serve(sequence(asking(forms.llm(model))))
    delete_item_with(alice, deleted)

    for words in ("next", "last"):
        alice.say(words, conversation="c")
        assert "a@b" not in shown_last(model)
    assert "third" in model.requests[-1].heard


def test_what_a_graph_only_summarised_is_given_to_it_again(alice, model):
    llm = forms.llm(model)
    serve(
        create_agent(
            llm, middleware=[SummarizationMiddleware(llm, trigger=("messages", 5), keep=("messages", 1))]
        )
    )
    for words in ("first", "second", "third"):
        alice.say(words, conversation="c")
    assert "second" not in shown_last(model)
    serve(create_agent(llm))
    delete_item_with(alice, "first")

    alice.say("next", conversation="c")

    assert model.requests[-1].heard == ["second", "third", "next"]


def test_history_limit_bounds_a_graph_that_only_appends(alice, model, ledger):
    forms.register("appending_graph", "subject", model, ledger.pay, default=True, history_limit=2)
    said = [text(alice.say(words, conversation="c")) for words in ("a", "b", "c", "d")]

    assert said == [f"Reply {number}." for number in (1, 2, 3, 4)]
    assert [words for _, words in model.requests[-1].entries] == ["c", "Reply 3.", "d"]


def test_a_model_that_a_dynamic_prompt_asks_is_not_heard(alice, model):
    llm = forms.llm(model)

    @dynamic_prompt
    async def prompt(request):
        return (await llm.ainvoke("classify")).text

    serve(create_agent(llm, middleware=[prompt]))
    model.queue(INTERNAL, "Hello.")

    assert text(alice.say()) == "Hello."


def test_what_a_subgraph_says_before_it_asks_comes_with_the_question(alice):
    inner = sequence(("draft", lambda _: say("The draft.")), ("ask", lambda _: say(interrupt("Send it?"))))
    serve(sequence(("first", lambda state: {}), ("inner", inner.compile())))
    asked = alice.say()

    assert (text(asked), text(alice.say(answer(asked, "Sent."), after=asked))) == ("The draft.", "Sent.")


def test_a_hook_in_a_subgraph_comes_before_the_user(alice, model):
    inner = create_agent(forms.llm(model), middleware=[after_model(replacing)])
    serve(sequence(("inner", inner), ("last", lambda _: say(" Bye."))))
    model.queue(INTERNAL)

    assert text(alice.say()) == "Sorry. Bye."


def test_a_redacted_message_keeps_its_other_words_after_a_deletion(alice, model):
    serve(create_agent(forms.llm(model), middleware=[PIIMiddleware("email")]))
    for words in ("first", "I am a@b.example with order 77", "third"):
        alice.say(words, conversation="c")
    delete_item_with(alice, "first")

    for words in ("next", "last"):
        alice.say(words, conversation="c")
    assert model.requests[-1].heard == ["I am [REDACTED] with order 77", "third", "next", "last"]
