"""What the user sees of a run."""

import asyncio
import operator
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI
from langgraph.cache.memory import InMemoryCache
from langgraph.config import get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import CachePolicy, Command

import agenthost
from tests.adapters.langgraph.graphs import (
    asking,
    parallel,
    say,
    sequence,
    serve,
    texts,
    tool_calls,
    tool_loop,
)
from tests.support.client import events
from tests.support.model_replies import Call, Cite, CutShort, Fail, Hold, Raw, Think


class Appended(TypedDict):
    messages: Annotated[list, operator.add]


@pytest.mark.parametrize("state", [MessagesState, Appended])
@pytest.mark.parametrize(
    "update",
    [
        lambda state: say("hello"),
        lambda state: {"messages": [("assistant", "hello")]},
        lambda state: {"messages": [{"role": "assistant", "content": "hello"}]},
        lambda state: Command(update=[("messages", [("user", "unseen")]), ("messages", [("ai", "hello")])]),
    ],
)
@pytest.mark.parametrize("nested", [False, True])
def test_a_whole_message_is_sent_once(ann, state, update, nested):
    graph = sequence(("greet", update), state=state)
    serve(sequence(("inner", graph.compile()), state=state) if nested else graph)
    first = ann.send("one")

    assert texts(first) == texts(first.send("two")) == ["hello"]


def test_a_whole_message_streams_before_the_next_node_ends(alice, model, llm):
    serve(sequence(("greet", lambda state: say("One moment.")), asking(llm)))
    model.queue([hold := Hold(), "Done."])

    with alice.http.stream("POST", "/responses", json={"input": "hi", "stream": True}) as live:
        deltas = (event["delta"] for event in events(live.iter_lines()) if "delta" in event)
        assert next(deltas) == "One moment."
        hold.release.set()
        assert list(deltas) == ["Done."]


def test_a_cached_node_is_heard_too(ann):
    runs, graph = [], StateGraph(MessagesState).add_edge(START, "greet")
    graph.add_node(
        "greet", lambda _: runs.append(1) or say("hello"), cache_policy=CachePolicy(key_func=lambda _: "key")
    )
    serve(graph.compile(cache=InMemoryCache()))

    assert (texts(ann.send("one")), texts(ann.send("two")), runs) == (["hello"], ["hello"], [1])


def test_streamed_text_that_a_node_wraps_anew_is_not_repeated(ann, model, llm):
    async def wrap(state):
        return say((await llm.ainvoke("hi")).text)

    serve(sequence(wrap, ("echo", lambda state: say("Hello."))))
    model.queue(["Hel", "lo."])

    assert texts(ann.send("hi")) == ["Hello.", "Hello."]


def test_nodes_that_write_at_once_do_not_mix_their_text(ann, model, llm):
    slow_started, hold = asyncio.Event(), Hold()

    async def slow(state):
        async for chunk in llm.astream("slow"):
            if chunk.text:
                slow_started.set()

    async def quick(state):
        await slow_started.wait()
        await llm.ainvoke("quick")
        hold.release.set()

    model.script = lambda request: ["a", hold, "b"] if request.heard == ["slow"] else ["1", "2"]
    serve(parallel(slow, quick), nodes=["slow", "quick"])

    assert texts(ann.send("go")) == ["ab", "12"]


def test_the_author_chooses_the_nodes_that_are_seen_and_all_are_counted(ann, model, llm):
    def look() -> str:
        """Look."""
        return "private"

    async def untold(state):
        await llm.with_config(tags=["nostream"]).ainvoke("hi")

    research = tool_loop(llm, ToolNode([look])).compile()
    public = sequence(untold, ("write", asking(llm))).compile()
    serve(sequence(("research", research), ("public", public)), nodes=["public"])
    model.queue(Call("look"), "notes", "untold", "answer")
    reply = ann.send("go")

    assert (texts(reply), tool_calls(reply)) == (["answer"], [])
    usage = reply.response["usage"]
    assert (usage["input_tokens"], usage["output_tokens"]) == (44, 28)
    assert usage["input_tokens_details"]["cached_tokens"] == 12
    assert usage["output_tokens_details"]["reasoning_tokens"] == 8


def test_a_failed_turn_counts_what_it_used(host, ann, model, llm):
    host.raise_failures = False
    serve(sequence(("first", asking(llm)), ("second", asking(llm))))
    model.queue("fine", Fail())
    failed = ann.send("go")

    assert (failed.status, failed.response["usage"]["input_tokens"]) == ("failed", 11)


def test_tools_are_shown_with_their_results_and_errors(ann, model, llm):
    def halve(number: int) -> int:
        """Halve a number."""
        return number // 2

    serve(tool_loop(llm, ToolNode([halve])), nodes=["agent"])
    model.queue(["Let me see.", Call("halve", {"number": 8}), Call("halve", {"number": "x"})], "Four.")
    reply = ann.send("go")

    assert [item["type"] for item in reply.response["output"]] == [
        "message",
        "mcp_call",
        "mcp_call",
        "message",
    ]
    assert tool_calls(reply) == [("halve", {"number": 8}, "4"), ("halve", {"number": "x"}, None)]
    assert reply.items("mcp_call")[1]["status"] == "failed"


@pytest.mark.parametrize("streaming", [True, False])
def test_reasoning_and_the_providers_own_tools(ann, model, streaming):
    options = {"use_responses_api": True, "disable_streaming": not streaming}
    serve(sequence(asking(ChatOpenAI(model="m", base_url=model.url, api_key="unused", **options))))
    action = {"type": "search", "query": "rain"}
    search = Raw({"type": "web_search_call", "id": "ws_1", "status": "completed", "action": action})
    model.queue([Think("Let me "), Think("look."), search, "It ", "rains."])
    reply = ann.send("Weather?")

    assert [item["type"] for item in reply.response["output"]] == ["reasoning", "mcp_call", "message"]
    assert reply.items("reasoning")[0]["summary"][0]["text"] == "Let me look."
    assert (tool_calls(reply), reply.text) == ([("web_search", action, None)], "It rains.")
    assert reply.response["usage"]["input_tokens"] == 11


@pytest.mark.parametrize("responses_api", [True, False])
def test_a_reply_that_was_cut_short_is_incomplete(ann, model, responses_api):
    llm = ChatOpenAI(model="m", base_url=model.url, api_key="unused", use_responses_api=responses_api)
    serve(sequence(asking(llm)))
    model.queue(["Once upon", CutShort()])
    reply = ann.send("go")

    assert (reply.status, reply.text) == ("incomplete", "Once upon")
    assert reply.send("more").status == "completed"


def test_a_node_may_write_outputs_to_the_custom_stream(ann):
    async def work(state):
        for output in (float("nan"), {"progress": 1}, agenthost.Reasoning("H"), agenthost.Reasoning("m.")):
            get_stream_writer()(output)
        get_stream_writer()(agenthost.ToolCall("look", {}, "seen"))
        return {"messages": AIMessage("Done.")}

    serve(sequence(work))
    reply = ann.send("go")

    assert [item["summary"][0]["text"] for item in reply.items("reasoning")] == ["Hm."]
    assert (tool_calls(reply), reply.text) == ([("look", {}, "seen")], "Done.")


def test_cancelling_stops_every_node(alice, model, llm):
    holds = {"left": Hold(), "right": Hold()}

    async def left(state):
        await llm.ainvoke("left")

    async def right(state):
        await sequence(asking(llm)).compile().ainvoke({"messages": ["right"]})

    model.script = lambda request: ["so ", holds[request.heard[0]]]
    serve(parallel(left, right))
    running = alice.say(background=True)
    assert all(hold.reached.wait(60) for hold in holds.values())

    assert alice.http.post(f"/responses/{running['id']}/cancel").json()["status"] == "cancelled"
    assert all(hold.dropped.wait(60) for hold in holds.values())


def test_custom_events_are_progress(alice):
    async def work(state):
        for event in ("Searching", {"done": 1}, agenthost.Progress([2])):
            get_stream_writer()(event)
        return say("Done.")

    serve(sequence(work))

    assert [one["progress"] for one in alice.stream() if "progress" in one] == ["Searching", {"done": 1}, [2]]


@pytest.mark.parametrize("streaming", [True, False])
def test_chat_completions_keep_their_citations(ann, model, llm, streaming):
    serve(sequence(asking(llm.model_copy(update={"disable_streaming": not streaming}))))
    model.queue(["It rains.", Cite("https://a.example/", "A")])

    [note] = ann.send("Rain?").items("message")[0]["content"][0]["annotations"]
    assert (note["url"], note["end_index"]) == ("https://a.example/", 9)


@pytest.mark.parametrize("live", [True, False])
def test_claude_without_tools_keeps_its_text_and_its_citations(ann, model, live):
    claude = ChatAnthropic(model="m", base_url=model.url.removesuffix("/v1"), api_key="unused")
    serve(sequence(asking(claude), *([] if live else [("rest", lambda _: None)])))
    model.queue(["It rains.", Cite("https://a.example/", "A")])

    [part] = ann.send("Rain?").items("message")[0]["content"]
    assert (part["text"], [note["end_index"] for note in part["annotations"]]) == ("It rains.", [9])


def test_a_hook_holds_back_even_a_named_node(alice, model, llm):
    def post_model_hook(state):
        return {"messages": [AIMessage("Sorry.", id=state["messages"][-1].id)]}

    serve(sequence(("write", asking(llm)), post_model_hook), nodes=["write"])
    model.queue("The secret.")

    assert [one["delta"] for one in alice.stream() if "delta" in one] == ["Sorry."]


def test_middleware_replaces_what_a_named_node_has_streamed(ann, model, llm):
    @wrap_model_call
    async def shorten(request, handler):
        return AIMessage((await handler(request)).result[0].text[:4])

    serve(create_agent(llm, middleware=[shorten]), nodes=["model"])
    model.queue("Long story.")

    assert texts(ann.send("go")) == ["Long"]
