"""What a graph is given, and how it is registered."""

import json
import operator
import runpy
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import ToolNode
from langgraph.store.memory import InMemoryStore

import agenthost
from agenthost.agents import registry
from tests.adapters.langgraph.graphs import answer, asking, recite, sequence, serve, tool_calls, tool_loop
from tests.support.client import decide, ok, text
from tests.support.model_replies import Call
from tests.support.processes import ROOT

WEATHER = {"type": "function", "name": "weather", "parameters": {"type": "object", "properties": {}}}


def test_images_and_files_reach_the_model(ann, model, llm):
    serve(sequence(asking(llm)))
    image, pdf = "data:image/png;base64,AAAA", "data:application/pdf;base64,BBBB"
    parts = [
        {"type": "input_text", "text": "Look."},
        {"type": "input_image", "image_url": image, "detail": "low"},
        {"type": "input_file", "filename": "a.pdf", "file_data": pdf},
    ]
    ann.send([{"role": "user", "content": parts}]).send("And now?")

    assert model.requests[-1].body["messages"][0]["content"] == [
        {"type": "text", "text": "Look."},
        {"type": "image_url", "image_url": {"url": image, "detail": "low"}},
        {"type": "file", "file": {"file_data": pdf, "filename": "a.pdf"}},
    ]


def test_items_posted_to_a_conversation_reach_the_graph_once(alice, model, llm):
    serve(sequence(asking(llm)))
    key = ok(alice.http.post("/conversations", json={"items": [{"role": "user", "content": "first"}]}))["id"]
    model.queue("reply", "reply")
    alice.say("one", conversation=key)
    posted = [{"role": "assistant", "content": "aside"}, {"role": "user", "content": "posted"}]
    ok(alice.http.post(f"/conversations/{key}/items", json={"items": posted}))
    alice.say("two", conversation=key)
    alice.say("three", conversation=key)

    said = ["first", "one", "reply", "aside", "posted", "two", "reply", "three"]
    assert model.requests[-1].said("user", "assistant") == said


def test_deleted_items_leave_the_graphs_messages(alice, model, llm):
    serve(tool_loop(llm, ToolNode([])))
    model.queue("A", Call("look"), "B", "C", "D")
    for said in ("one", "two", "three"):
        alice.say(said, conversation="c")
    items = alice.get("/conversations/c/items", order="asc")["data"]
    assert [item["type"] for item in items[2:5]] == ["message", "mcp_call", "message"]
    for item in (items[0], items[3]):
        ok(alice.http.delete(f"/conversations/c/items/{item['id']}"))
    alice.say("four", conversation="c")
    alice.say("five", conversation="c")

    assert [said for _, said in model.requests[-1].entries] == [
        "A",
        "two",
        "B",
        "three",
        "C",
        "four",
        "D",
        "five",
    ]


def test_history_limit_bounds_the_graphs_messages(ann, model, llm):
    serve(sequence(asking(llm)), history_limit=4)
    model.script = lambda request: request.heard[-1].upper()
    ann.send("a").send("b").send("c").send("d").send("e")

    assert [said for _, said in model.requests[-1].entries] == ["c", "C", "d", "D", "e"]


def test_a_graph_takes_over_another_agents_sessions(ann):
    @agenthost.agent("graph", default=True)
    def plain(turn):
        yield agenthost.ApprovalRequest("pay", {}, ref="its own")

    paused = ann.send("one")
    registry.agents.clear()
    serve(sequence(recite))

    assert json.loads(paused.send("two").text) == ["one", "two"]


@pytest.fixture
def offers_client_functions(llm):
    async def agent(state):
        return {"messages": [await llm.bind_tools(agenthost.current_turn().tools).ainvoke(state["messages"])]}

    serve(sequence(agent))


def test_a_client_runs_its_own_functions(ann, model, offers_client_functions):
    model.queue([Call("weather", {"town": "Oslo"}), Call("weather", {"town": "Rome"})])
    asked = ann.send("Weather?", tools=[WEATHER])
    history = [{"role": "user", "content": "Weather?"}, *asked.response["output"]]
    replayed = ann.send(history + [answer(call, "fog") for call in asked.function_calls], tools=[WEATHER])

    assert model.requests[0].tools == ["weather"]
    assert [json.loads(call["arguments"])["town"] for call in asked.function_calls] == ["Oslo", "Rome"]
    assert json.loads(replayed.text)["results"] == ["fog", "fog"]
    done = asked.answer("rain", "sun", tools=[WEATHER])
    assert (json.loads(done.text)["results"], tool_calls(done)) == (["rain", "sun"], [])


def test_a_function_that_the_client_never_ran_does_not_block_the_chat(ann, model, offers_client_functions):
    model.queue(Call("weather"))
    reply = ann.send("Weather?", tools=[WEATHER]).send("Never mind.", tools=[WEATHER])

    assert json.loads(reply.text)["heard"] == ["Weather?", "Never mind."]


class Essay(TypedDict):
    topic: str
    drafts: Annotated[list, operator.add]


def test_mappers_and_context(ann, model, llm):
    @dataclass
    class Context:
        author: str

    async def draft(state, runtime):
        await llm.ainvoke("unseen")
        return {"drafts": [f"{state['topic']} by {runtime.context.author}"]}

    serve(
        lambda: sequence(draft, state=Essay),
        input=lambda turn: {"topic": turn.text},
        output=lambda state: ", ".join(state["drafts"]),
        context=lambda turn: Context(turn.user_id),
    )

    assert ann.send("Tea").send("Jam").text == "Tea by ann, Jam by ann"


@pytest.mark.parametrize(
    ("thing", "options", "message"),
    [
        (sequence(recite), {"node": []}, "no option 'node'"),
        (sequence(recite), {"nodes": "recite"}, "list of names"),
        (sequence(recite), {"nodes": ["recit"]}, "no node 'recit'. It has recite"),
        (sequence(recite), {"input": "topic"}, "input must be a function"),
        (sequence(recite), {"output": recite}, "output must not be async"),
        (sequence(recite), {"allowed_types": ["Essay"]}, "list of classes"),
        (sequence(recite), {"configurable": {"thread_id": "1"}}, "only the host may set"),
        (sequence(recite), {"index": {"dims": 3}}, "index must be a dict"),
        (sequence(recite, state=Essay), {}, "has no `messages`"),
        (sequence(recite, state=Essay), {"input": str}, "output="),
        (ToolNode([]), {}, "a ToolNode is no graph"),
    ],
)
def test_a_wrong_registration_is_refused_with_its_cause(thing, options, message):
    with pytest.raises(agenthost.RegistrationError, match=message):
        serve(thing, **options)


@pytest.mark.parametrize(
    ("graph", "cure"),
    [
        (sequence(recite).compile(checkpointer=InMemorySaver()), "Leave out checkpointer="),
        (sequence(recite).compile(store=InMemoryStore()), "Leave out store="),
        (sequence(("inner", sequence(recite).compile(checkpointer=InMemorySaver()))), "The subgraph 'inner'"),
    ],
)
def test_a_graph_with_storage_of_its_own_fails_readiness(alice, graph, cure):
    serve(graph)
    readiness = alice.http.get(f"{alice.url}/readiness")

    assert readiness.status_code == 503
    assert cure in readiness.text
    assert alice.post().status_code == 503


def test_the_example(alice, bob, model, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    runpy.run_path(ROOT / "examples/langgraph_agent.py")
    model.queue(
        Call("remember", {"topic": "drink", "fact": "likes tea"}), "Noted.", Call("refund", {"order": 7})
    )

    assert text(alice.say("I like tea.")) == "Noted."
    paused = alice.say("Refund order 7")
    assert "likes tea" in model.requests[-1].instructions
    assert json.loads(text(alice.say(decide(paused), after=paused)))["results"] == [
        "Refunded order 7 to alice."
    ]
    bob.say("Hello")
    assert "likes tea" not in model.requests[-1].instructions
