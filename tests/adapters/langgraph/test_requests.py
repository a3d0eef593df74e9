"""A request's fields reach the graph's model, or are refused, or are not echoed."""

import json
import operator
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware, SummarizationMiddleware, dynamic_prompt
from langchain.agents.structured_output import ToolStrategy
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage, SystemMessage, convert_to_messages
from langgraph.channels import DeltaChannel
from langgraph.graph import MessagesState
from langgraph.prebuilt import ToolNode
from pydantic import BaseModel

from agenthost.adapters.langgraph import needs_approval
from tests.adapters.langgraph.graphs import asking, recite, say, sequence, serve, tool_loop
from tests.differential.langgraph.building import agent, anthropic, approval, chat, responses, thinking, tools
from tests.differential.scenario import Stage
from tests.support.client import answer, decide, items, text
from tests.support.model_replies import Call, CutShort, Think
from tests.support.model_server import ModelServer

WEATHER = {"type": "function", "name": "weather", "parameters": {"type": "object", "properties": {}}}
SCHEMA = {"type": "object", "properties": {"degrees": {"type": "integer"}}, "additionalProperties": False}
FORMAT = {"format": {"type": "json_schema", "name": "forecast", "schema": SCHEMA, "strict": True}}
ONLY_LOOK = {"type": "allowed_tools", "tools": [{"type": "function", "name": "look"}]}
SOUND = {"type": "input_audio", "input_audio": {"data": "CCCC", "format": "wav"}}
each_api = pytest.mark.parametrize("llm", [chat, responses, anthropic])


@pytest.fixture
def model():
    with ModelServer(lambda request: "Fine.", strict=True) as server:
        yield server
    assert not server.faults


@pytest.fixture
def stage(model):
    return Stage(model.url)


def with_a_prompt_if_it_has_none(stage):
    async def reply(state):
        given = convert_to_messages(state["messages"])
        prompt = [] if given[0].type == "system" else [SystemMessage("Be good.")]
        return {"messages": [await chat(stage).ainvoke(prompt + given)]}

    return sequence(("route", lambda state: {}), reply)


@pytest.mark.parametrize(
    "build", [agent(model=anthropic, system_prompt="Be good."), with_a_prompt_if_it_has_none]
)
def test_instructions_follow_the_graphs_own_prompt_for_one_request(alice, model, stage, build):
    serve(build(stage))
    for rule in (None, "Be brief.", "Be kind.", None):
        alice.say(conversation="c", instructions=rule)

    said = [request.instructions.replace("\n", "") for request in model.requests]
    assert said == ["Be good.", "Be good.Be brief.", "Be good.Be kind.", "Be good."]
    assert [role for role, _ in model.requests[1].entries][-3:] == ["user", "assistant", "user"]


def test_instructions_hold_only_until_a_pause_and_reach_no_middleware(alice, model, stage):
    @dynamic_prompt
    async def prompt(request):
        return (await chat(stage).ainvoke("Aside")).text

    summary = SummarizationMiddleware(chat(stage), trigger=("messages", 3), keep=("messages", 2))
    serve(agent(approval(), prompt, summary)(stage))
    model.queue("P", Call("pay", {"amount": 5}), "In short.", "P")
    paused = alice.say(instructions="Be brief.")
    alice.say(decide(paused), after=paused, instructions="Be kind.")

    assert [request.instructions for request in model.requests] == ["", "P\nBe brief.", "", "", "P\nBe kind."]


def appending(state, writes):
    return [*state, *(one for write in writes for one in write)]


@pytest.mark.parametrize("reducer", [None, operator.add, DeltaChannel(appending)])
def test_a_graph_without_a_chat_model_finds_instructions_first_in_its_messages(alice, reducer):
    def show(state):
        return say("".join(one.text if one.type == "system" else "." for one in state["messages"]))

    serve(
        sequence(
            show,
            state=TypedDict("State", {"messages": Annotated[list, reducer]}) if reducer else MessagesState,
        )
    )
    said = [text(alice.say(conversation="c", instructions=rule)) for rule in (None, "A", "B", None)]

    assert said == [".", "A...", "B.....", "......."]


def test_a_later_system_message_reaches_anthropic(alice, model, stage):
    serve(agent(model=anthropic, system_prompt="Be good.")(stage))
    alice.say(
        [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": "Hi"}], after=alice.say()
    )

    assert model.requests[-1].instructions == "Be good.Be brief."


@each_api
def test_constraints_and_hints_reach_the_model(alice, model, stage, llm):
    serve(agent(model=llm)(stage))
    model.queue(['{"degrees"', CutShort()])
    hints = {"temperature": 0.5, "parallel_tool_calls": False, "top_logprobs": 3}
    response = alice.say(text=FORMAT, max_output_tokens=77, **hints)

    body = model.requests[0].body
    assert '"degrees"' in json.dumps([body.get(key) for key in ("response_format", "text", "output_config")])
    assert [body[key] for key in body if key.startswith("max_")] == [77]
    assert body.get("parallel_tool_calls") is False or body["tool_choice"]["disable_parallel_tool_use"]
    assert (body["temperature"], response["temperature"], response["top_logprobs"]) == (0.5, 0.5, 0)
    assert response["status"] == "incomplete"


def test_only_the_node_that_replies_is_constrained(alice, model, stage):
    llm = chat(stage, max_tokens=50)
    serve(sequence(("classify", asking(llm)), asking(llm)), nodes=["agent"])
    alice.say(text=FORMAT, max_output_tokens=77)

    assert ["response_format" in request.body for request in model.requests] == [False, True]
    assert model.requests[1].body["max_completion_tokens"] == 50


class Forecast(BaseModel):
    degrees: int


@pytest.mark.parametrize(
    ("build", "fields"),
    [
        (lambda stage: sequence(recite), {"text": FORMAT}),
        (lambda stage: sequence(recite), {"tool_choice": "none"}),
        (
            lambda stage: sequence(("one", asking(chat(stage))), asking(chat(stage))),
            {"max_output_tokens": 77},
        ),
        (lambda stage: create_agent(FakeListChatModel(responses=["Hi"])), {"text": FORMAT}),
        (agent(response_format=Forecast), {"text": FORMAT}),
        (agent(model=responses), {"input": [{"role": "user", "content": [SOUND]}]}),
    ],
)
def test_what_a_graph_cannot_apply_is_refused(alice, stage, build, fields):
    serve(build(stage))
    refused = alice.post(**fields)

    assert refused.status_code == 400
    assert refused.json()["error"]["param"].startswith(*fields)


def test_a_constraint_that_only_the_run_can_refuse_fails_the_turn(alice, model, stage):
    serve(agent(ModelRetryMiddleware(max_retries=0), model=thinking)(stage))
    failed = alice.say(tool_choice="required")

    assert (failed["status"], text(failed), model.requests) == ("failed", "", [])
    assert "'tool_choice' cannot insist" in failed["error"]["message"]


def test_a_format_that_no_model_call_took_fails_the_turn(alice, stage):
    llm = chat(stage)
    serve(sequence(("canned", lambda state: llm and say("Prose."))))

    assert "'text.format' could not be applied" in alice.say(text=FORMAT)["error"]["message"]


CHAT = [
    {"role": role, "content": words} for role, words in [("user", "a"), ("assistant", "b"), ("user", "c")]
]


def test_an_input_function_is_called_for_each_message_of_a_replayed_chat(alice, model, stage):
    serve(sequence(asking(chat(stage))), input=lambda turn: {"messages": [("user", turn.text.upper())]})
    alice.say(CHAT, instructions="Be brief.")

    assert [said for _, said in model.requests[0].entries] == ["Be brief.", "A", "b", "C"]


def test_what_an_input_function_never_reads_is_refused(alice):
    graph = sequence(("write", lambda state: {}), state=TypedDict("State", {"topic": str}))
    serve(graph, input=lambda turn: {"topic": turn.text}, output=lambda state: state["topic"])
    image = [{"role": "user", "content": [{"type": "input_image", "image_url": "https://a.example/"}]}]

    replies = [alice.post(CHAT), alice.post(image), alice.post(instructions="Be brief.")]
    assert [reply.status_code for reply in replies] == [400] * 3


def by_hand(stage):
    """Streams its model, and calls plain functions."""
    llm, functions = chat(stage).bind_tools(tools(stage)), {one.__name__: one for one in tools(stage)}

    async def agent(state):
        first, *rest = [chunk async for chunk in llm.astream(state["messages"])]
        return {"messages": [sum(rest, first)]}

    async def run(state):
        calls = state["messages"][-1].tool_calls
        results = [(call["id"], await functions[call["name"]](**call["args"])) for call in calls]
        return {"messages": [{"role": "tool", "tool_call_id": key, "content": said} for key, said in results]}

    graph = sequence(agent).add_node("tools", run).add_edge("tools", "agent")
    return graph.add_conditional_edges(
        "agent", lambda s: "tools" if s["messages"][-1].tool_calls else "__end__"
    )


def asking_for_approval(stage):
    return tool_loop(
        responses(stage).bind_tools(tools(stage)),
        ToolNode(tools(stage), awrap_tool_call=needs_approval("pay")),
    )


@pytest.mark.parametrize("build", [agent(approval(), model=thinking), asking_for_approval, by_hand])
def test_a_tool_that_the_request_rules_out_neither_runs_nor_asks(alice, model, stage, build):
    serve(build(stage))
    for limit, ran in [
        ({"tool_choice": "none"}, 0),
        ({"tool_choice": ONLY_LOOK}, 1),
        ({"max_tool_calls": 1}, 1),
    ]:
        both = [Think("Hm."), Call("look", {"page": 1}), Call("pay", {"amount": 5})]
        model.queue(both, [Think("Hm."), Call("pay", {"amount": 7})])
        stage.ran.clear()
        response = alice.say(conversation="c", **limit)

        assert (text(response), stage.ran, decide(response)) == ("Fine.", [("look", 1)] * ran, [])
        assert "did not run" in model.requests[-1].results[-1]


def test_a_model_that_insists_fails_the_turn(alice, model, stage):
    serve(agent()(stage))
    model.script = lambda request: Call("look", {"page": 1})
    failed = alice.say(tool_choice="none")

    assert (stage.ran, model.requests[0].body["tool_choice"]) == ([], "none")
    assert "keeps calling" in failed["error"]["message"]


def test_limits_let_an_approved_call_run_and_not_the_one_beside_it(alice, model, stage):
    serve(agent(approval())(stage))
    model.queue([Call("look", {"page": 1}), Call("pay", {"amount": 5})])
    paused = alice.say()
    alice.say(decide(paused), after=paused, tool_choice="none")

    assert stage.ran == [("pay", 5)]


def test_limits_spare_a_structured_response(alice, model, stage):
    serve(agent(response_format=ToolStrategy(Forecast))(stage))
    model.queue(Call("Forecast", {"degrees": 3}))

    assert (text(alice.say(tool_choice="none")), model.requests[0].tools) == ('{"degrees": 3}', ["Forecast"])


@each_api
def test_an_agent_is_offered_the_clients_functions(alice, model, stage, llm):
    serve(agent(approval(), model=llm)(stage))
    model.queue([Call("weather"), Call("look", {"page": 1})])
    asked = alice.say(tools=[WEATHER], tool_choice={"type": "function", "name": "weather"})
    done = alice.say(answer(asked, "fog"), after=asked, tools=[WEATHER])

    assert (model.requests[0].tools, len(asked["tools"])) == (["look", "pay", "weather"], 1)
    assert "weather" in json.dumps(model.requests[0].body["tool_choice"])
    assert sorted(model.requests[1].results) == ["Page 1 is by ann@example.com", "fog"]
    assert (text(done), items(done, "mcp_call"), stage.ran) == ("Fine.", [], [("look", 1)])


@pytest.mark.parametrize("nested", [False, True])
def test_a_tool_is_forced_only_once(alice, model, stage, nested):
    serve(sequence(("first", lambda state: {}), ("inner", agent()(stage))) if nested else agent()(stage))
    model.queue(Call("look", {"page": 1}))
    alice.say(tool_choice="required")

    assert [request.body.get("tool_choice") for request in model.requests] == ["required", None]


def test_a_malformed_call_does_not_block_the_chat(alice, model, stage):
    serve(tool_loop(anthropic(stage).bind_tools(tools(stage)), ToolNode(tools(stage))))
    model.queue([Call("pay", '{"amount": 12'), CutShort()])

    assert (text(alice.say(after=alice.say())), stage.ran) == ("Fine.", [])


def test_configurable_comes_from_the_turn_and_cannot_choose_a_thread(alice):
    def show(state, config):
        return {"messages": [AIMessage(config["configurable"]["tone"])]}

    serve(sequence(show), configurable=lambda turn: turn.options["metadata"])

    assert text(alice.say(metadata={"tone": "dry"})) == "dry"
    for key in ("thread_id", "checkpoint_id", "__pregel_checkpointer"):
        assert alice.say(metadata={"tone": "dry", key: "1"})["status"] == "failed"
