"""Stands in for your back end: it verifies the host's webhooks, and prints what it would tell a reviewer.

OPENAI_WEBHOOK_SECRET=whsec_... python receiver.py [PORT]
"""

import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

import openai

ADMIN = os.environ.get("ADMIN_URL", "http://127.0.0.1:8088/admin")
# Verifying calls no server, so the key is never used.
webhooks = openai.OpenAI(api_key="unused").webhooks
# A webhook may arrive twice. Keep these in your database.
seen = set()


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        try:
            event = webhooks.unwrap(body, self.headers)
        except ValueError as error:  # A wrong signature, or none.
            print(f"Refused a webhook: {error}", flush=True)
            return self.answer(400)
        if event.id not in seen:
            seen.add(event.id)
            todo = f" Review it at {ADMIN}/approvals/{event.data.id}/" * (event.type == "approval.requested")
            print(f"{event.type} {event.data.id}{todo}", flush=True)
        return self.answer(204)

    def answer(self, status):
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    if not os.environ.get("OPENAI_WEBHOOK_SECRET"):
        sys.exit("Set OPENAI_WEBHOOK_SECRET to what `agenthost webhooks add` printed.")
    HTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 9000), Receiver).serve_forever()
