"""The real ASGI application on a loopback port, in a thread of the test process."""

import asyncio
import socket
import threading

import uvicorn

from agenthost.http_protocol import Protocol
from tests.support.client import Caller
from tests.support.servers import wait_until


class LiveServer:
    def __init__(self, application):
        listener = socket.create_server(("127.0.0.1", 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        config = uvicorn.Config(
            application,
            http=Protocol,
            ws="agenthost.websocket_protocol:Protocol",
            log_config=None,
            access_log=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=1,
        )
        self._server = uvicorn.Server(config)
        self.loop = asyncio.new_event_loop()
        serve = self._server.serve([listener])
        self._thread = threading.Thread(target=self.loop.run_until_complete, args=[serve], daemon=True)
        self._thread.start()
        wait_until(lambda: self._server.started)

    def user(self, user=None, **options):
        return Caller(self.url, user, **options)

    def call(self, coroutine):
        """Run a coroutine on the server's event loop."""
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result(120)

    def stop(self):
        self._server.should_exit = True
        self._thread.join(10)
