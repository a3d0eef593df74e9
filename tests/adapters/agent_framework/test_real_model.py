"""The example agent on a real model. For instance:

transformers serve HuggingFaceTB/SmolLM2-135M-Instruct --port 8000
AGENTHOST_TEST_MODEL_URL=http://127.0.0.1:8000/v1 pytest -m real_model -s

AGENTHOST_TEST_MODEL names another model. With -s the test prints what the model was sent.
"""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from tests.support.model_requests import Request

MODEL_URL = os.environ.get("AGENTHOST_TEST_MODEL_URL")
MODEL = os.environ.get("AGENTHOST_TEST_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
INTRODUCTIONS = {"alice": "My name is Alice and I live in Oslo.", "bob": "My name is Bob and I live in Lima."}
QUESTION = "Which city do I live in?"


class Recorder(BaseHTTPRequestHandler):
    """Passes each request on to the model, and keeps it."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(Request(self.path, {}, body))
        key = {"authorization": self.headers["authorization"]}
        with httpx.stream("POST", MODEL_URL + self.path, json=body, headers=key, timeout=240) as reply:
            self.send_response(reply.status_code)
            self.send_header("content-type", reply.headers["content-type"])
            self.end_headers()
            for piece in reply.iter_bytes():
                self.wfile.write(piece)

    def log_message(self, *_):
        pass


@pytest.fixture
def recorder():
    with ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.e2e
@pytest.mark.real_model
@pytest.mark.skipif(not MODEL_URL, reason="AGENTHOST_TEST_MODEL_URL is not set")
def test_two_users_of_one_conversation_id_keep_their_own_history_across_a_kill(deployment, recorder):
    deployment.env |= {"OPENAI_BASE_URL": f"http://127.0.0.1:{recorder.server_port}", "OPENAI_MODEL": MODEL}

    def say(host, name, words):
        stream = host.user(name).sdk.responses.create(
            model="support",
            conversation="same",
            input=words,
            stream=True,
            max_output_tokens=30,
            temperature=0,
        )
        *events, last = stream
        pieces = [event.delta for event in events if event.type == "response.output_text.delta"]
        assert last.type in ("response.completed", "response.incomplete"), host.log
        assert len(pieces) > 1
        print(f"{name}: {words}\n  model was sent: {recorder.requests[-1].entries}")
        print(f"  reply in {len(pieces)} pieces: {last.response.output_text!r}")
        return last.response.output_text

    host = deployment.serve("examples/agent_framework_agent.py")
    replies = {name: say(host, name, words) for name, words in INTRODUCTIONS.items()}
    host.kill()
    print("kill -9, and restart")
    host = deployment.serve("examples/agent_framework_agent.py")

    for name, words in INTRODUCTIONS.items():
        say(host, name, QUESTION)
        sent = recorder.requests[-1]
        assert sent.said("user", "assistant") == [words, replies[name], QUESTION]
        assert sent.body["store"] is False
