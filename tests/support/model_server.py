"""A scripted OpenAI-compatible model on loopback: Chat Completions and Responses, streamed or not.

    with ModelServer() as model:              # model.url ends in /v1
        model.queue([Call("pay", {"amount": 5})], [Think("Hm."), "Pa", "id."])
        ...
        assert model.requests[-1].results == ["receipt 5"]

A reply is a list of steps. Queued replies come first, and then `script(request)` decides.
"""

import itertools
import json
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from agenthost.protocol import sse
from agenthost.protocol.events import EventWriter

# What every reply reports.
USAGE = {"input": 11, "output": 7, "cached": 3, "reasoning": 2}
_numbers = itertools.count(1)


@dataclass
class Think:
    text: str


@dataclass
class Call:
    name: str
    arguments: dict | str = field(default_factory=dict)
    call_id: str = field(default_factory=lambda: f"call_{next(_numbers)}")

    @property
    def function(self):
        text = self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)
        return {"name": self.name, "arguments": text}


@dataclass
class Raw:
    """An output item sent as it stands, such as a web_search_call. Responses only."""

    item: dict


@dataclass
class Fail:
    """Refuses the request. Clients do not retry a 400."""

    status: int = 400
    message: str = "a private detail"


@dataclass
class Hold:
    """Stops the reply until `release` is set. `dropped` is set if a streaming client hangs up first."""

    reached: threading.Event = field(default_factory=threading.Event)
    release: threading.Event = field(default_factory=threading.Event)
    dropped: threading.Event = field(default_factory=threading.Event)


class CutShort:
    """Makes the reply end at the token limit."""


@dataclass
class Request:
    path: str
    headers: dict
    body: dict

    @property
    def entries(self):
        """The conversation as (role, text), in either API. A call is ("call", name), a result ("tool", …)."""
        return [(role, text) for role, text, _ in self._entries()]

    def said(self, *roles):
        return [text for role, text in self.entries if role in roles]

    @property
    def heard(self):
        return self.said("user")

    @property
    def results(self):
        return self.said("tool")

    @property
    def instructions(self):
        return "\n".join([self.body.get("instructions") or "", *self.said("system", "developer")]).strip()

    @property
    def tools(self):
        return [tool.get("function", tool).get("name") for tool in self.body.get("tools") or []]

    @property
    def well_paired(self):
        """Real services refuse a history unless each call has exactly one result."""
        calls, results = ([i for role, _, i in self._entries() if role == kind] for kind in ("call", "tool"))
        return sorted(calls) == sorted(results) and len(set(calls)) == len(calls)

    def _entries(self):
        given = self.body.get("messages") or self.body.get("input") or []
        for item in [{"role": "user", "content": given}] if isinstance(given, str) else given:
            if item.get("type") == "function_call":
                yield "call", item["name"], item["call_id"]
            elif item.get("type") == "function_call_output":
                yield "tool", _text(item["output"]), item["call_id"]
            elif "role" in item:
                if item.get("content") or item["role"] != "assistant":
                    yield item["role"], _text(item.get("content")), item.get("tool_call_id")
                for call in item.get("tool_calls") or []:
                    yield "call", call["function"]["name"], call["id"]


def _text(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or [])


def assistant(request):
    """Calls `pay` for each number in "pay 5 7". Otherwise replies with JSON of what it was shown."""
    role, text = request.entries[-1] if request.entries else ("", "")
    if role == "user" and text.startswith("pay "):
        return [Call("pay", {"amount": int(word)}) for word in text.split()[1:]]
    reply = json.dumps({"heard": request.heard, "results": request.results})
    return [reply[:5], reply[5:]]


class ModelServer:
    def __init__(self, script=assistant):
        self.script, self.requests, self._queued = script, [], deque()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.socket.listen(256)
        self._server.model, self.closed = self, False
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def queue(self, *replies):
        self._queued.extend(replies)

    def reply_to(self, request):
        self.requests.append(request)
        if not request.well_paired:
            return [Fail(message="Each tool call needs exactly one result.")]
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
        steps = self.server.model.reply_to(Request(self.path, headers, body))
        self.streaming = bool(body.get("stream"))
        with suppress(ConnectionError):
            if failure := next((step for step in steps if isinstance(step, Fail)), None):
                self._start(failure.status, "application/json")
                self.wfile.write(json.dumps({"error": {"message": failure.message}}).encode())
                return
            self._start(200, "text/event-stream" if self.streaming else "application/json")
            write = _chat if self.path.endswith("/chat/completions") else _responses
            whole = write(body["model"], self._paced(steps), self._send)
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


def _chat(model, steps, send):
    head = {"id": f"chatcmpl-{next(_numbers)}", "created": 1, "model": model}

    def chunk(delta, finish=None, **rest):
        choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
        data = {**head, "object": "chat.completion.chunk", "choices": choices, **rest}
        send(f"data: {json.dumps(data)}\n\n".encode())

    message, finish = {"role": "assistant", "content": None}, "stop"
    chunk({"role": "assistant"})
    for step in steps:
        if isinstance(step, Call):
            call, finish = {"id": step.call_id, "type": "function", "function": step.function}, "tool_calls"
            message.setdefault("tool_calls", []).append(call)
            chunk({"tool_calls": [{"index": len(message["tool_calls"]) - 1, **call}]})
        elif isinstance(step, CutShort):
            finish = "length"
        else:
            key, text = ("reasoning_content", step.text) if isinstance(step, Think) else ("content", step)
            message[key] = (message.get(key) or "") + text
            chunk({key: text})
    usage = _usage("prompt", "completion")
    chunk({}, finish)
    chunk(None, usage=usage)
    send(b"data: [DONE]\n\n")
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}


def _responses(model, steps, send):
    response = {"id": f"resp_{next(_numbers)}", "object": "response", "created_at": 1, "model": model}
    response |= {"status": "in_progress", "output": [], "error": None, "incomplete_details": None}
    response |= {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True, "metadata": {}}
    writer, ending = EventWriter(lambda event: send(sse.frames([event]))), {"status": "completed"}
    writer.announce("created", response)
    writer.announce("in_progress", response)
    for step in steps:
        if isinstance(step, Call):
            call = {"type": "function_call", "id": f"fc_{next(_numbers)}", "call_id": step.call_id}
            writer.add_item({**call, **step.function, "status": "completed"})
        elif isinstance(step, Raw):
            writer.add_item(step.item)
        elif isinstance(step, CutShort):
            ending = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        else:
            writer.piece(*(("reasoning", step.text) if isinstance(step, Think) else ("message", step)))
    writer.close_item()
    response = {**response, **ending, "output": writer.output, "usage": _usage("input", "output")}
    send(sse.frames(writer.ending(response)))
    return response


def _usage(read, written):
    return {
        f"{read}_tokens": USAGE["input"],
        f"{written}_tokens": USAGE["output"],
        "total_tokens": USAGE["input"] + USAGE["output"],
        f"{read}_tokens_details": {"cached_tokens": USAGE["cached"], "cache_write_tokens": 0},
        f"{written}_tokens_details": {"reasoning_tokens": USAGE["reasoning"]},
    }
