"""An end user's view of WebSocket mode, through the openai SDK."""

import json
from contextlib import contextmanager

import pytest
from openai.types.responses import ResponsesServerEvent
from pydantic import TypeAdapter
from websockets.exceptions import ConnectionClosed, InvalidStatus

# The SDK's strict mode does not reach a WebSocket's events, so they are checked here.
_SCHEMA = TypeAdapter(ResponsesServerEvent)
_LAST = ("response.completed", "response.incomplete", "response.failed")


class Socket:
    def __init__(self, connection):
        self.sdk, self.raw = connection, connection._connection

    def send(self, input="hi", *, after=None, **fields):
        if after:
            fields = {"model": after["model"], "previous_response_id": after["id"], **fields}
        self.sdk.send({"type": "response.create", "input": input, **fields})

    def event(self):
        message = self.raw.recv(30)
        assert isinstance(message, str)
        _SCHEMA.validate_json(message)
        return json.loads(message)

    def events(self):
        """Up to the end of a turn, or a refusal."""
        seen = [self.event()]
        while seen[-1]["type"] not in _LAST and "sequence_number" in seen[-1]:
            seen.append(self.event())
        return seen

    def response(self):
        last = self.events()[-1]
        assert "response" in last, last
        return last["response"]

    def error(self):
        """The status and code of the next event."""
        event = self.event()
        assert event["type"] == "error", event
        return event["status"], event["error"]["code"]

    def say(self, input="hi", **fields):
        self.send(input, **fields)
        return self.response()

    def refusal(self, input="hi", **fields):
        self.send(input, **fields)
        return self.error()

    def close_code(self):
        with pytest.raises(ConnectionClosed) as closed:
            self.raw.recv(30)
        return closed.value.rcvd and closed.value.rcvd.code


@contextmanager
def connected(caller, **options):
    options = {"proxy": None, "max_size": None, **options}
    with caller.sdk.responses.connect(websocket_connection_options=options) as connection:
        yield Socket(connection)


def refused_handshake(caller):
    """The status and code of the HTTP answer."""
    with pytest.raises(InvalidStatus) as refused, connected(caller):
        pass
    reply = refused.value.response
    assert reply.headers["content-type"] == "application/json"
    assert reply.headers["x-request-id"]
    return reply.status_code, json.loads(reply.body)["error"]["code"]
