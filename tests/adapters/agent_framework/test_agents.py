import base64
import json

import pytest
from agent_framework import (
    AgentResponseUpdate,
    AgentSession,
    Content,
    ContextProvider,
    HistoryProvider,
    InMemoryHistoryProvider,
    Message,
)

import agenthost
from sessions_app.models import Turn
from tests.adapters.agent_framework.building import CLIENTS, Wrapper, agent, last_exception, problems, serve
from tests.behaviour.steps import heard
from tests.support import model_server
from tests.support.client import items, text
from tests.support.database import content, rows
from tests.support.model_replies import USAGE, Call, CutShort, Raw, Think

both_apis = pytest.mark.parametrize("service", CLIENTS)


class Counting(ContextProvider):
    def __init__(self):
        super().__init__("counting")
        self.runs = []

    async def before_run(self, *, session, context, state, **_):
        state["turns"] = state.get("turns", 0) + 1
        self.runs.append((session.session_id, state["turns"], [one.text for one in context.input_messages]))


class Archive(HistoryProvider):
    def __init__(self, **settings):
        super().__init__("archive", **settings)
        self.saved = []

    async def get_messages(self, session_id, **_):
        return self.saved

    async def save_messages(self, session_id, messages, **_):
        self.saved += messages


def test_the_session_follows_its_branch_and_providers_see_only_new_input(alice, bob, model):
    serve(agent(model, context_providers=[counting := Counting()]))
    root = alice.say("root")
    alice.say("more", after=alice.say("left", after=root))
    alice.say("right", after=root)
    bob.say("his")

    ids, turns, inputs = zip(*counting.runs, strict=True)
    assert turns == (1, 2, 3, 2, 1)
    assert inputs == (["root"], ["left"], ["more"], ["right"], ["his"])
    assert len(set(ids[:4])) == 1
    assert ids[4] != ids[0]


@pytest.mark.parametrize("wrap", [lambda one: one, Wrapper])
@pytest.mark.parametrize("providers", [[], [InMemoryHistoryProvider("mine")]])
def test_history_is_supplied_once_and_the_session_keeps_no_copy(alice, model, wrap, providers):
    serve(wrap(agent(model, context_providers=providers)))

    assert heard(alice.say("two", after=alice.say("a-first-word"))) == ["a-first-word", "two"]
    states = [content(turn, "state") for turn in rows(Turn)]
    assert all(b"session_id" in state and b"a-first-word" not in state for state in states)


def test_the_hosts_history_replaces_a_loading_provider_and_spares_an_audit_trail(alice, model):
    own, trail = Archive(), Archive(load_messages=False)
    serve(agent(model, context_providers=[own, trail]))

    assert heard(alice.say("two", after=alice.say("one"))) == ["one", "two"]
    assert own.saved == []
    assert [message.text for message in trail.saved if message.role == "user"] == ["one", "two"]


def test_a_wrapped_agent_that_loads_its_own_history_is_refused(alice, model):
    serve(Wrapper(agent(model, context_providers=[Archive()])))
    assert "Archive" in problems(alice)


def test_a_message_that_was_posted_to_the_conversation_is_new_to_providers(alice, model):
    serve(agent(model, context_providers=[counting := Counting()]))
    alice.say("one", conversation="c")
    alice.http.post("/conversations/c/items", json={"items": [{"role": "user", "content": "posted"}]})
    alice.say("two", conversation="c")

    assert counting.runs[-1][2] == ["posted", "two"]


def test_a_probe_calls_no_model_and_runs_no_provider(api, alice, model):
    serve(agent(model, context_providers=[counting := Counting()]))

    assert alice.http.get(f"{api.url}/readiness").status_code == 200
    assert (model.requests, counting.runs) == ([], [])


@both_apis
def test_the_model_service_is_told_not_to_store_even_by_an_agent_used_as_a_tool(alice, model, service):
    serve(agent(model, service, tools=[agent(model, service, name="helper").as_tool()]))
    model.queue(Call("helper", {"task": "x"}))
    alice.say("two", after=alice.say("one"))

    assert [request.body["store"] for request in model.requests] == [False] * 4
    assert not any("previous_response_id" in request.body for request in model.requests)


def test_an_agent_that_stores_is_refused_unless_allowed(alice, model):
    storing = agent(model, "responses", default_options={"store": True})
    serve(storing)
    assert "allow_stored_output" in problems(alice)

    serve(storing, allow_stored_output=True)
    assert heard(alice.say("two", after=alice.say("one"))) == ["one", "two"]
    assert model.requests[-1].body["store"] is True
    assert "previous_response_id" not in model.requests[-1].body


def test_one_service_conversation_for_all_users_is_never_allowed(alice, model):
    serve(agent(model, "responses", default_options={"conversation_id": "conv_1"}), allow_stored_output=True)
    assert "conversation_id" in problems(alice)


SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}}
FORMAT = {"name": "n", "schema": SCHEMA, "strict": True}
SHARED = {"temperature": 0, "top_p": 0.5, "parallel_tool_calls": False, "prompt_cache_key": "k", "model": "m"}
SENT = {
    "chat": {
        "max_completion_tokens": 20,
        "presence_penalty": 1,
        "reasoning_effort": "low",
        "verbosity": "low",
        "response_format": {"type": "json_schema", "json_schema": FORMAT},
        "tool_choice": {"type": "function", "function": {"name": "f"}},
    },
    "responses": {
        "max_output_tokens": 20,
        "reasoning": {"effort": "low"},
        "truncation": "auto",
        "text": {"format": {"type": "json_schema", **FORMAT}, "verbosity": "low"},
        "tool_choice": {"type": "function", "name": "f"},
    },
}


@both_apis
@pytest.mark.parametrize("wrap", [lambda one: one, Wrapper])
def test_request_options_reach_the_model_for_that_turn_only(alice, model, service, wrap):
    serve(wrap(agent(model, service, instructions="Be brief.", default_options={"temperature": 1})))
    model.queue('{"n": 1}')
    first = alice.say(
        **SHARED | SENT["responses"] | {"model": "another"},
        presence_penalty=1,
        instructions="Use French.",
        metadata={"a": "b"},
        tools=[{"type": "function", "name": "f"}],
    )
    alice.say(after=first)

    asked, later = model.requests
    assert text(first) == '{"n": 1}'
    assert {key: asked.body.get(key) for key in SHARED | SENT[service]} == SHARED | SENT[service]
    assert "metadata" not in asked.body
    assert asked.instructions == "Be brief.\nUse French."
    assert (later.instructions, later.body["temperature"], later.tools) == ("Be brief.", 1, [])


@both_apis
def test_images_and_files_reach_the_model_in_later_turns_too(alice, model, service):
    serve(agent(model, service))
    notes = base64.b64encode(b"the notes").decode()
    parts = [
        {"type": "input_image", "image_url": "data:image/png;base64,AAAA", "detail": "low"},
        {"type": "input_image", "image_url": "https://example.invalid/a"},
        {"type": "input_file", "filename": "a.pdf", "file_data": "BBBB"},
        {"type": "input_file", "filename": "n.txt", "file_data": f"data:text/plain;base64,{notes}"},
        {"type": "input_file", "file_data": "data:nonsense"},
    ]
    alice.say(after=alice.say([{"role": "user", "content": parts}]))

    sent = json.dumps(model.requests[-1].body)
    for expected in (
        "png;base64,AAAA",
        '"low"',
        "example.invalid/a",
        "application/pdf;base64,BBBB",
        "the notes",
    ):
        assert expected in sent


def test_reasoning_and_text_are_streamed_once(alice, model):
    serve(agent(model, "responses"))
    model.queue([Think("H"), Think("m."), "Ye", "s.", Think("More."), "Yes. Again."])
    events = alice.stream()

    deltas = [event["delta"] for event in events if "delta" in event]
    assert deltas == ["H", "m.", "Ye", "s.", "More.", "Yes. Again."]
    assert [item["type"] for item in events[-1]["response"]["output"]] == ["reasoning", "message"] * 2


@both_apis
def test_tools_are_shown_and_usage_adds_up(alice, model, service):
    def double(n: int) -> int:
        return 2 * n

    def broken() -> str:
        raise OSError("a private path")

    serve(agent(model, service, tools=[double, broken]))
    model.queue([Call("double", {"n": 4}), Call("broken")])
    response = alice.say()
    alice.say(after=response)

    worked, failed = items(response, "mcp_call")
    assert (worked["name"], worked["arguments"], worked["output"]) == ("double", '{"n": 4}', "8")
    assert failed["status"] == "failed"
    assert "private" not in json.dumps(response)
    assert model.requests[-1].results == model.requests[-2].results
    usage = response["usage"]
    assert (usage["input_tokens"], usage["output_tokens"]) == (2 * USAGE["input"], 2 * USAGE["output"])
    assert usage["input_tokens_details"]["cached_tokens"] == 2 * USAGE["cached"]
    assert usage["output_tokens_details"]["reasoning_tokens"] == 2 * USAGE["reasoning"]


def test_tools_that_the_model_service_ran_are_shown(alice, model):
    serve(agent(model, "responses"))
    search = {"type": "web_search_call", "id": "ws_1", "action": {"type": "search", "query": "tea"}}
    remote = {
        "type": "mcp_call",
        "id": "mcp_1",
        "server_label": "docs",
        "name": "find",
        "arguments": '{"q":1}',
    }
    model.queue([Raw(search | {"status": "completed"}), Raw(remote | {"output": "found"}), "Done."])

    searched, found = items(alice.say(), "mcp_call")
    assert (searched["name"], json.loads(searched["arguments"])["query"]) == ("web_search", "tea")
    assert (found["server_label"], found["arguments"], found["output"]) == ("docs", '{"q": 1}', "found")


@both_apis
def test_a_reply_that_is_cut_short_is_incomplete(alice, model, service):
    serve(agent(model, service))
    model.queue(["Half", CutShort()])
    assert alice.say()["incomplete_details"] == {"reason": "max_output_tokens"}


def test_a_reply_that_the_model_service_gives_up_on_fails(alice, model, monkeypatch):
    def give_up(name, steps, send):
        response = {"id": "r", "model": name, "created_at": 1, "status": "failed", "error": {"code": "x"}}
        send(f"data: {json.dumps({'type': 'response.failed', 'response': response})}\n\n".encode())

    monkeypatch.setitem(model_server._WRITERS, "responses", give_up)
    serve(agent(model, "responses"))

    assert alice.say()["status"] == "failed"
    assert "The model service failed" in last_exception()


def test_an_agent_that_inherits_from_nothing_is_served(alice):
    class Parrot:
        def create_session(self):
            return AgentSession()

        async def run(self, messages: list[Message], *, stream, session, options):
            assert options["store"] is False
            session.state["turns"] = session.state.get("turns", 0) + 1
            for said in (f"{session.state['turns']}:", f"{session.state['turns']}:{len(messages)}"):
                yield AgentResponseUpdate(contents=[Content.from_text(said, merge_mode="replace")])

    serve(Parrot())
    assert text(alice.say(after=alice.say(), temperature=0)) == "2:3"


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"stream": True}, "no option 'stream'"), ({"checkpoint_types": ["a:B"]}, "list of classes")],
)
def test_a_bad_option_is_refused_at_start_up(model, options, cause):
    with pytest.raises(agenthost.RegistrationError, match=cause):
        serve(agent(model), **options)


def test_a_chat_client_is_no_agent(model):
    with pytest.raises(agenthost.RegistrationError, match="neither an agent nor a built workflow"):
        serve(agent(model).client)
