"""Graphs that are built by hand behave as they do in a direct run."""

import json
from datetime import UTC, datetime

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, RemoveMessage, SystemMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime, tools_condition
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from agenthost.adapters.langgraph import needs_approval
from tests.adapters.langgraph.graphs import asking, say, sequence, tool_loop
from tests.differential import mishaps
from tests.differential.comparing import compare
from tests.differential.langgraph.building import agent, anthropic, approval, chat, responses, tools
from tests.differential.langgraph.direct import Direct
from tests.differential.langgraph.test_agents import HIDDEN_STATE, LOOK, said
from tests.differential.scenario import Answer, Say, Scenario
from tests.support.model_replies import Call


def moderated(stage):
    def moderate(state):
        last = state["messages"][-1]
        if "swap" in last.text:
            return {"messages": [RemoveMessage(last.id), AIMessage("Swapped.")]}
        return {"messages": [AIMessage(last.text.replace("secret", "***"), id=last.id)]}

    return sequence(asking(chat(stage)), moderate)


def redacting_results(stage):
    def redact(state):
        return {"messages": [state["messages"][-1].model_copy(update={"content": "A page."})]}

    graph = sequence(asking(chat(stage).bind_tools(tools(stage))))
    graph.add_sequence([("tools", ToolNode(tools(stage))), ("log", lambda state: {}), redact])
    return graph.add_conditional_edges("agent", tools_condition).add_edge("redact", "agent")


def hides_the_address(record):
    assert record.requests[-1][-1].results == ["A page."]
    assert "ann@" not in json.dumps(record.responses)


def handing_off(stage):
    @tool
    def transfer(runtime: ToolRuntime):
        """Hand over to billing."""
        done = ToolMessage("Transferred.", tool_call_id=runtime.tool_call_id)
        update = {"messages": [*runtime.state["messages"], done]}
        return Command(goto="billing", update=update, graph=Command.PARENT)

    graph = StateGraph(MessagesState).add_edge(START, "triage")
    graph.add_node(
        "triage", create_agent(chat(stage), [transfer], system_prompt="Sort."), destinations=("billing",)
    )
    return graph.add_node("billing", create_agent(chat(stage), system_prompt="Bill."))


def reaches_billing(record):
    said("One moment.You owe 5.", "Bye.")(record)
    assert [request.instructions for request in record.requests[0]] == ["Sort.", "Bill."]


class Basket(BaseModel):
    since: datetime
    things: list[str]


class Shopping(MessagesState):
    basket: Basket


def shopping(stage):
    def add(state):
        basket = state.get("basket") or Basket(since=datetime(2030, 1, 2, tzinfo=UTC), things=[])
        basket = basket.model_copy(update={"things": [*basket.things, state["messages"][-1].text]})
        return {"basket": basket} | say(f"{basket.things} since {basket.since.year}")

    return sequence(add, state=Shopping)


def asking_back(stage):
    async def book(state, config):
        prompt = SystemMessage(f"Book for {interrupt('When?')} at {config['configurable']['place']}.")
        return {"messages": [await anthropic(stage).ainvoke([prompt, *state["messages"]])]}

    return sequence(("greet", lambda state: say("Gladly.")), ("inner", sequence(book).compile()))


def uses_the_answer(record):
    assert (record.got[0].questions, record.requests[1][0].instructions) == (1, "Book for Monday at Bergen.")


def trimming(stage):
    def trim(state):
        return {"messages": [RemoveMessage(one.id) for one in state["messages"][:-2]]}

    return sequence(asking(chat(stage)), trim)


def forgets_the_first_turn(record):
    assert record.requests[-1][-1].heard == ["Two", "Three"]


def remembering(stage):
    async def recall(state, runtime):
        text = state["messages"][-1].text
        found = await runtime.store.asearch(("facts",), query=text, limit=1)
        await runtime.store.aput(("facts",), text, {"text": text, "at": datetime(2030, 1, 2, tzinfo=UTC)})
        return say("".join(f"{one.key} in {one.value['at'].year}" for one in found) or "Nothing.")

    return sequence(recall)


def by_letters(texts):
    return [[float(text.count(letter)) for letter in "aeo"] for text in texts]


SCENARIOS = {
    "a_later_node_rewrites_the_reply": Scenario(
        moderated,
        [Say("Tell.", ["The ", "secret."]), Say("Again.", "I swap."), Say("Oh.", "Yes.")],
        said("The ***.", "Swapped.", "Yes."),
        {"nodes": ["agent"]},
    ),
    "a_later_node_redacts_a_result": Scenario(
        redacting_results, [Say("Look.", LOOK, "Seen."), Say("Oh.", "Yes.")], hides_the_address
    ),
    "a_handoff": Scenario(
        handing_off,
        [Say("My bill?", ["One moment.", Call("transfer")], "You owe 5."), Say("Thanks.", "Bye.")],
        reaches_billing,
    ),
    "typed_state": Scenario(
        shopping,
        [Say("tea"), Say("jam")],
        said("['tea'] since 2030", "['tea', 'jam'] since 2030"),
        differs=HIDDEN_STATE,
    ),
    "a_question_in_a_subgraph": Scenario(
        asking_back,
        [Say("Book."), Answer("Monday", "Booked.")],
        uses_the_answer,
        {"configurable": {"place": "Bergen"}},
    ),
    "trimmed_history": Scenario(
        trimming,
        [Say("One", "A"), Say("Two", "B"), Say("Three", "C")],
        forgets_the_first_turn,
        differs=HIDDEN_STATE,
    ),
    "semantic_memory": Scenario(
        remembering,
        [Say("banana"), Say("cheese"), Say("salad")],
        said("Nothing.", "banana in 2030", "banana in 2030"),
        {"index": {"embed": by_letters, "dims": 3, "fields": ["text"]}},
    ),
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_hosted_graph_behaves_as_in_a_direct_run(api, name):
    compare(api, SCENARIOS[name], Direct)


def looping(stage):
    node = ToolNode(tools(stage), awrap_tool_call=needs_approval("pay"))
    return tool_loop(chat(stage).bind_tools(tools(stage)), node)


BUILDS = {
    "chat": looping,
    "responses": agent(approval(interrupt_mode="per_call"), model=responses),
    "anthropic": agent(approval(), model=anthropic, system_prompt="Be good."),
}


@pytest.mark.parametrize("name", BUILDS)
def test_every_request_is_well_formed_after_any_mishaps(api, name):
    mishaps.survive(api, BUILDS[name], seed=6, turns=20)
