"""The application's back end, which verifies each webhook as the manual shows."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import openai

from tests.chaos.record import Event


class Receiver(ThreadingHTTPServer):
    def __init__(self, record):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.record, self.address = record, f"127.0.0.1:{self.server_port}"
        self.webhooks, self.secret = openai.OpenAI(api_key="unused").webhooks, None
        # How many of the next events it refuses. Each only once, since later attempts are minutes apart.
        self.refusals_left, self.refused = 0, set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def receive(self, body, headers):
        event, is_signed = json.loads(body), False
        with suppress(ValueError, openai.InvalidWebhookSignatureError):
            self.webhooks.verify_signature(body, headers, secret=self.secret)
            is_signed = True
        if is_refused := self.refusals_left > 0 and event["id"] not in self.refused:
            self.refusals_left -= 1
            self.refused.add(event["id"])
        self.record.events.append(
            Event(event["id"], event["type"], event["data"]["id"], is_signed, not is_refused)
        )
        self.record.log(webhook=event, is_refused=is_refused)
        return 500 if is_refused else 200

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        length = int(self.headers.get("content-length", -1))
        with suppress(OSError):
            if length > 0 and len(body := self.rfile.read(length)) == length:  # Or its worker was killed.
                status = self.server.receive(body, dict(self.headers))
                self.wfile.write(b"HTTP/1.1 %d Done\r\ncontent-length: 0\r\n\r\n" % status)
