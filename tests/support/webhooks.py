"""A receiver of webhooks on loopback, and rows for tests that send nothing."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from agenthost.protocol.ids import new_id
from sessions_app import clock
from sessions_app.models import Delivery, Tenant
from sessions_app.scopes import across_users
from sessions_app.stores import webhooks
from tests.support.servers import wait_until


class Receiver(ThreadingHTTPServer):
    """Answers with `status`. If that is a function, it gets the connection's file and answers itself."""

    def __init__(self, status=200, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.status, self.requests, self.connections, self.closed = status, [], 0, threading.Event()
        self.port = self.server_address[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}/hook"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def verify_request(self, *_):
        self.connections += 1
        return True

    @property
    def events(self):
        return [(event["type"], event["data"]["id"]) for event in (json.loads(r.body) for r in self.requests)]

    def wait_for(self, count):
        wait_until(lambda: len(self.requests) >= count, what=f"{count} webhooks")
        return self.requests[count - 1]

    def stall(self, _):
        self.closed.wait()

    def __exit__(self, *_):
        self.closed.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, status = self.rfile.read(int(self.headers["content-length"])), self.server.status
        self.server.requests.append(SimpleNamespace(path=self.path, headers=dict(self.headers), body=body))
        with suppress(OSError):
            if callable(status):
                status(self.wfile)
            else:
                self.wfile.write(b"HTTP/1.1 %d Done\r\ncontent-length: 0\r\n\r\n" % status)


def past_delivery(owner, *, removed=True):
    """A delivery that no worker would send. Its webhook is removed, or it would get later events."""
    with across_users(write=True):
        tenant = Tenant.objects.get(id=owner.tenant_id)
        webhook = webhooks.create(tenant, new_id("wh"), url="http://127.0.0.1/hook", secret="whsec_AAAA")
        webhook.removed_at = clock.now() if removed else None
        webhook.save()
        about = {"public_id": new_id("evt"), "event": "response.completed", "object_id": new_id("resp")}
        return Delivery.objects.create(
            end_user_id=owner.id, tenant=tenant, webhook=webhook, status="delivered", result="200", **about
        )
