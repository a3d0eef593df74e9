"""Runs the clients that `make clients` installs, away from the developer's files and from the network."""

import os
import socketserver
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from tests.support.processes import Process
from tests.support.servers import free_port, wait_until

INSTALLED = os.environ.get("AGENTHOST_TEST_CLIENTS")
heavy = pytest.mark.skipif(not INSTALLED, reason="`make clients` runs this")


class Program:
    def __init__(self, name, home, proxy):
        self.path, self.home = Path(INSTALLED, name, "bin", name), home
        self.env = {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8", "DO_NOT_TRACK": "1"}
        self.env |= {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": "127.0.0.1,localhost"}

    def write(self, name, text):
        (self.home / name).parent.mkdir(exist_ok=True)
        (self.home / name).write_text(text)

    def run(self, *arguments):
        command = [self.path, *arguments]
        return subprocess.run(
            command, env=self.env, cwd=self.home, input="", capture_output=True, encoding="utf-8", timeout=120
        )

    @contextmanager
    def serving(self, *arguments, health):
        port = free_port()
        command = [self.path, *arguments, "--host", "127.0.0.1", "--port", str(port)]
        server = Process(command, self.env, self.home / "log", self.home, port)

        def is_up():
            assert server.popen.poll() is None, server.log
            with suppress(httpx.TransportError):
                return httpx.get(server.url + health, trust_env=False).is_success

        try:
            wait_until(is_up, 240, self.path.name)
            yield server.url
        finally:
            server.kill()


@contextmanager
def program(name, home):
    """The block fails if the program asked its proxy, which forwards nothing, for any other host."""
    asked = []

    class Refuse(socketserver.StreamRequestHandler):
        def handle(self):
            asked.append(self.rfile.readline())
            self.wfile.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")

    with socketserver.TCPServer(("127.0.0.1", 0), Refuse) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield Program(name, home, f"http://127.0.0.1:{proxy.server_address[1]}")
        finally:
            proxy.shutdown()
    assert not asked, asked
