"""One try of a request, on any transport and either instance."""

import json
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

import httpx
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import connect

from tests.support.client import Caller, events

ENDED = ("completed", "failed", "cancelled")


@dataclass
class Answer:
    """As much as arrived."""

    id: str | None = None
    # A response that has ended, or the text of a chat completion.
    response: dict | None = None
    text: str | None = None
    frames: list = field(default_factory=list)
    # The status and the code.
    refusal: tuple | None = None
    # False if a client would try again.
    is_final: bool = False

    def take(self, response):
        self.id, error = response["id"], response["error"] or {}
        # This says only that the ending is not known yet.
        if error.get("cause") == "storage_unavailable":
            return
        self.is_final = response["background"] or response["status"] in ENDED
        if response["status"] in ENDED and not _has_advice(error):
            self.response = response

    def take_event(self, event):
        # The stored ending is then read by resuming the stream.
        if not _has_advice(event.get("response", event).get("error")):
            self.frames.append(event)
        if "response" in event:
            self.take(event["response"])

    def take_error(self, status, error):
        if error.get("response_id"):  # A chat completion's turn has failed.
            self.id, self.is_final = error["response_id"], error["code"] != "storage_unavailable"
        else:
            self.refusal, self.is_final = (status, error["code"]), status not in (429, 503)


def _has_advice(error):
    """A repeated failure is not the stored one: it has advice, and is `failed` for a cancelled turn."""
    return bool(error) and "A tool has run" in error["message"]


def parsed(body):
    """A body that is not JSON becomes an error whose code no check expects."""
    try:
        return json.loads(body)
    except ValueError:
        return {"error": {"code": f"not JSON: {bytes(body[:80])}"}}


class Connections(ExitStack):
    """One caller's, to both instances."""

    def __init__(self, urls, chance, user=None, key=None):
        super().__init__()
        self.chance, self.idle_sockets = chance, []
        self.callers = [Caller(url, user, key) for url in urls]
        self.instances = [self.enter_context(caller.http) for caller in self.callers]
        self.callback(self.close_sockets)

    @property
    def http(self):
        return self.chance.choice(self.instances)

    def responses(self, body, **options):
        return self.read_response("POST", "/responses", json=body, **options)

    def read_response(self, method, path, answer=None, **options):
        answer = answer or Answer()
        with suppress(httpx.TransportError), self.http.stream(method, path, **options) as reply:
            if reply.status_code != 200:
                answer.take_error(reply.status_code, parsed(reply.read())["error"])
            elif "event-stream" in reply.headers["content-type"]:
                for event in events(reply.iter_lines()):
                    answer.take_event(event)
            else:
                answer.take(json.loads(reply.read()))
        return answer

    def chat(self, body, **options):
        answer, text = Answer(), ""
        request = self.http.stream("POST", "/chat/completions", json=body, **options)
        with suppress(httpx.TransportError), request as reply:
            is_stream = "event-stream" in reply.headers.get("content-type", "")
            for chunk in events(reply.iter_lines()) if is_stream else [parsed(reply.read())]:
                if "error" in chunk:
                    if not is_stream or "response_id" in chunk["error"]:
                        answer.take_error(reply.status_code, chunk["error"])
                    continue
                answer.id, [choice] = chunk["id"], chunk["choices"]
                text += choice["delta" if is_stream else "message"].get("content", "")
                if choice["finish_reason"]:
                    answer.text, answer.is_final = text, True
        return answer

    def websocket(self, body):
        answer = Answer()
        try:
            with ExitStack() as on_failure:
                socket = on_failure.enter_context(self._socket())
                socket.send(json.dumps({"type": "response.create", **body}))
                while "sequence_number" in (event := json.loads(socket.recv(90))):
                    answer.take_event(event)
                    if event.get("response", {}).get("status") in ENDED:
                        break
                else:
                    answer.take_error(event["status"], event["error"])
                on_failure.pop_all()
                self.idle_sockets.append(socket)
        except InvalidStatus as refused:
            answer.take_error(refused.response.status_code, parsed(refused.response.body)["error"])
        except (WebSocketException, OSError):
            pass
        return answer

    def close_sockets(self):
        while self.idle_sockets:
            self.idle_sockets.pop().close()

    def _socket(self):
        with suppress(IndexError):
            return self.idle_sockets.pop()
        caller = self.chance.choice(self.callers)
        headers = caller.headers | {"authorization": f"Bearer {caller.key}"}
        url = f"{caller.url.replace('http', 'ws')}/v1/responses"
        return connect(url, additional_headers=headers, proxy=None, ping_interval=None, close_timeout=1)
