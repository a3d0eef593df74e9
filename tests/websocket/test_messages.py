"""The rules of WebSocket mode."""

import json

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import agenthost
from agenthost.api import answers
from sessions_app.models import Turn
from tests.support import agents
from tests.support.client import decide, text
from tests.support.database import rows
from tests.support.servers import wait_until
from tests.support.sockets import connected, refused_handshake

pytestmark = pytest.mark.sqlite_only


def test_the_sdk_holds_a_stored_chat_that_http_can_continue(alice):
    agents.recall()
    with alice.sdk.responses.connect() as connection:
        connection.response.create(model="recall", input="one")
        first = next(event for event in connection if event.type == "response.completed").response
        connection.response.create(model="recall", input="two", previous_response_id=first.id)
        second = next(event for event in connection if event.type == "response.completed").response

    assert json.loads(second.output_text) == {"heard": ["one"], "count": 2}
    assert json.loads(text(alice.say(previous_response_id=second.id)))["count"] == 3


@pytest.mark.parametrize("said", ["hi", "fail"])
def test_each_event_of_the_stream_is_one_message(alice, said):
    agents.recall()
    with connected(alice) as socket:
        socket.send(said)
        messages = socket.events()
        assert socket.say("again")["status"] == "completed"

    def outline(events):
        return [(event["type"], event["sequence_number"], sorted(event)) for event in events]

    assert outline(messages) == outline(alice.stream(said, metadata={"over": "http"}))


def test_further_messages_and_their_refusals_wait_for_the_running_turn(alice):
    gate, turns = agents.gated(), agents.recall()
    with connected(alice) as socket:
        socket.send(model="gated")
        socket.send(model="nobody")
        socket.send(model="recall")
        assert gate.entered.acquire(timeout=10)
        assert socket.raw.ping().wait(10), "the server has read all three"
        assert (turns, len(rows(Turn))) == ([], 1)
        gate.open.set()

        assert text(socket.response()) == "before after"
        assert socket.error() == (404, "model_not_found")
        assert socket.response()["model"] == "recall"


def test_a_refusal_names_its_cause_and_leaves_the_connection_open(alice):
    agents.recall()
    create = {"type": "response.create", "input": "hi"}
    refused = [
        ("{", "invalid_json", "body"),
        (b"\xff", "invalid_json", "body"),
        ("[]", "invalid_value", "body"),
        ("", "missing_required_parameter", "type"),
        ({"type": "response.steer"}, "invalid_value", "type"),
        ({"type": "response.create"}, "missing_required_parameter", "input"),
        (create | {"background": True}, "unsupported_parameter", "background"),
        (create | {"stream": False}, "unsupported_parameter", "stream"),
        (create | {"stream_id": "x" * 257}, "invalid_value", "stream_id"),
        (create | {"temperature": 9}, "invalid_value", "temperature"),
        (create | {"previous_response_id": "resp_1"}, "previous_response_not_found", "previous_response_id"),
    ]
    with connected(alice) as socket:
        for message, code, param in refused:
            socket.raw.send(json.dumps(message) if isinstance(message, dict) else message)
            event = socket.event()
            assert event["error"].pop("message")
            error = {"type": "invalid_request_error", "code": code, "param": param}
            assert event == {"type": "error", "status": 400, "error": error}

        assert socket.say(stream=True, stream_options={})["status"] == "completed", "as Codex sends it"


def test_events_and_refusals_repeat_the_stream_id_of_their_own_message(alice):
    agents.recall()
    with connected(alice) as socket:
        for fields in ({"stream_id": "a"}, {"stream_id": "b", "temperature": 9}, {}):
            socket.send(**fields)
            assert {event.get("stream_id") for event in socket.events()} == {fields.get("stream_id")}


def test_an_old_connection_is_ended_but_only_between_turns(alice, settings):
    settings.AGENTHOST_WEBSOCKET_SECONDS = 0.5
    gate = agents.gated(default=True)
    with connected(alice) as busy:
        busy.send()
        with connected(alice) as idle:
            assert (idle.error(), idle.close_code()) == ((400, "websocket_connection_limit_reached"), 1001)
        gate.open.set()

        assert text(busy.response()) == "before after"
        assert (busy.error(), busy.close_code()) == ((400, "websocket_connection_limit_reached"), 1001)


@pytest.mark.parametrize("politely", [True, False])
def test_a_closed_connection_cancels_its_turn_and_starts_no_other(alice, politely):
    gate = agents.gated(default=True)
    with connected(alice) as socket:
        socket.send("one")
        socket.send("two")
        assert gate.entered.acquire(timeout=10)
        socket.raw.close() if politely else socket.raw.close_socket()

    assert gate.cancelled.wait(10)
    wait_until(lambda: [turn.status for turn in rows(Turn)] == ["cancelled"])


def test_an_approval_is_answered_once(alice):
    seen = agents.payer(default=True)
    with connected(alice) as socket:
        asked = socket.say("5")
        assert text(socket.say(decide(asked), after=asked)) == "paid. "
        socket.send(decide(asked), after=asked)
        socket.events()
    assert seen.paid == [5]


@pytest.mark.parametrize("repeatable", [False, True])
def test_a_failure_after_a_tool_tells_the_client_not_to_retry_and_is_not_run_again(alice, repeatable):
    paid = []

    @agenthost.agent("careless", default=True, repeatable=["pay"] if repeatable else [])
    async def careless(turn):
        paid.append(turn.text)
        yield agenthost.ToolCall("pay", {}, "done")
        raise RuntimeError

    with connected(alice) as socket:
        socket.send("5", after=socket.say([], generate=False), store=False, client_metadata={"at": "1"})
        error = socket.events()[-2]
    with connected(alice) as socket:
        whole = [{"role": "user", "content": "5"}]
        again = socket.say(whole, model="careless", store=False, client_metadata={"at": "2"})

    assert (error["type"], again["status"]) == ("error", "failed")
    assert (error.get("status"), len(paid)) == ((None, 2) if repeatable else (400, 1))


def test_the_handshakes_headers_apply_to_each_turn_except_those_of_one_request(api, settings, monkeypatch):
    settings.AGENTHOST_CHAT_HEADER = "x-chat"
    turns, start, deliveries = agents.recall(), answers.start, []

    def watched(request, wanted):
        deliveries.append(wanted.delivery)
        return start(request, wanted)

    monkeypatch.setattr(answers, "start", watched)
    headers = {
        "x-chat": "c",
        "x-agent-pauses": "text",
        "idempotency-key": "k",
        "x-stainless-retry-count": "1",
    }
    with connected(api.user("alice", headers=headers)) as socket:
        assert len({socket.say(said)["id"] for said in ("same", "same", "other")}) == len(turns) == 3

    seen = {(one.chat_id, one.pauses_as_text, one.idempotency_key, one.is_retry) for one in deliveries}
    assert seen == {("c", True, None, False)}
    assert refused_handshake(api.user("alice", headers={"x-agent-pauses": "no"})) == (400, "invalid_value")


def test_only_the_responses_route_takes_a_websocket(api):
    agents.recall()
    url = api.url.replace("http", "ws")
    with connect(f"{url}/responses?api-version=1", proxy=None) as socket:
        socket.send('{"type": "response.create", "input": "hi"}')
        assert json.loads(socket.recv(10))["type"] == "response.created"
    for path in ("/v1/models", "/v1/responses/", "/admin/"):
        with pytest.raises(InvalidStatus) as refused:
            connect(url + path, proxy=None)
        reply = refused.value.response
        assert (reply.status_code, json.loads(reply.body)["error"]["code"]) == (404, "unknown_route")
