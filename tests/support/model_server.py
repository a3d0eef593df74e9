"""A scripted model on loopback: Chat Completions, Responses and Anthropic's Messages, streamed or not.

    with ModelServer() as model:              # model.url ends in /v1
        model.queue([Call("pay", {"amount": 5})], [Think("Hm."), "Pa", "id."])
        ...
        assert model.requests[-1].results == ["receipt 5"]

A reply is a list of steps. Queued replies come first, and then `script(request)` decides. A `strict` server
refuses what the real services do, and lists why in `faults`.
"""

import json
import threading
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import model_replies
from tests.support.model_replies import Call, Fail, Hold
from tests.support.model_requests import Request
from tests.support.model_rules import fault_in

_WRITERS = {
    "completions": model_replies.chat,
    "responses": model_replies.responses,
    "messages": model_replies.messages,
}


def assistant(request):
    """Calls `pay` for each number in "pay 5 7". Otherwise replies with JSON of what it was shown."""
    role, text = request.entries[-1] if request.entries else ("", "")
    if role == "user" and text.startswith("pay "):
        return [Call("pay", {"amount": int(word)}) for word in text.split()[1:]]
    reply = json.dumps({"heard": request.heard, "results": request.results})
    return [reply[:5], reply[5:]]


class ModelServer:
    def __init__(self, script=assistant, *, strict=False):
        self.strict, self.faults = strict, []
        self.script, self.requests, self._queued = script, [], deque()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.socket.listen(256)
        self._server.model, self.closed = self, False
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def queue(self, *replies):
        self._queued.extend(replies)

    def forget_queued(self):
        self._queued.clear()

    def reply_to(self, request):
        self.requests.append(request)
        unpaired = None if request.well_paired else "Each tool call needs exactly one result."
        if fault := unpaired or (self.strict and fault_in(request)):
            self.faults.append(fault)
            return [Fail(message=fault)]
        reply = self._queued.popleft() if self._queued else self.script(request)
        return reply if isinstance(reply, list) else [reply]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.closed = True
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        steps = self.server.model.reply_to(request := Request(self.path, headers, body))
        self.streaming = bool(body.get("stream"))
        with suppress(ConnectionError):
            if failure := next((step for step in steps if isinstance(step, Fail)), None):
                self._start(failure.status, "application/json")
                self.wfile.write(json.dumps({"error": {"message": failure.message}}).encode())
                return
            self._start(200, "text/event-stream" if self.streaming else "application/json")
            whole = _WRITERS[request.api](body["model"], self._paced(steps), self._send)
            if not self.streaming:
                self.wfile.write(json.dumps(whole).encode())

    def _start(self, status, content_type):
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.end_headers()

    def _send(self, frame):
        if self.streaming:
            self.wfile.write(frame)

    def _paced(self, steps):
        for step in steps:
            if not isinstance(step, Hold):
                yield step
                continue
            step.reached.set()
            try:
                while not step.release.wait(0.02) and not self.server.model.closed:
                    self._send(b": waiting\n\n")
            except ConnectionError:
                step.dropped.set()
                raise
